"""The twin of batched.cpp."""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl

from .job import Calls, Result, Setting, offer


@triton.jit
def batched(a: tl.tensor, b: tl.tensor, c: tl.tensor, COUNT: tl.constexpr, SIZE: tl.constexpr) -> None:
    matrix = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    if COUNT == 0:
        at = tl.program_id(0) * SIZE * SIZE + matrix
    else:
        at = (tl.program_id(0) * COUNT + tl.arange(0, COUNT))[:, None, None] * SIZE * SIZE + matrix
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def calls(a: torch.Tensor, b: torch.Tensor, settings: Iterable[Setting]) -> Calls:
    def call(count: int, warps: int) -> Result:
        c = a.new_empty(a.shape)
        batched[(len(a) // max(count, 1),)](a, b, c, count, a.shape[1], num_warps=warps)
        return c

    return offer(call, settings)
