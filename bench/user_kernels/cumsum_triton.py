"""The twin of cumsum.cpp."""

import torch
import triton
import triton.language as tl


@triton.jit
def accumulate(x: tl.tensor, y: tl.tensor, length: tl.tensor, CHUNK: tl.constexpr, STAGES: tl.constexpr) -> None:
    start, carry = tl.program_id(0) * length, 0.0
    for first in tl.range(0, length, CHUNK, num_stages=STAGES):
        j = first + tl.arange(0, CHUNK)
        v = tl.load(x + start + j, j < length, 0.0)
        tl.store(y + start + j, carry + tl.cumsum(v, 0), j < length)
        carry += tl.sum(v)


def launch(x: torch.Tensor, y: torch.Tensor, chunk: int, warps: int, stages: int) -> None:
    accumulate[(len(x),)](x, y, x.shape[1], chunk, max(stages, 1), num_warps=warps)
