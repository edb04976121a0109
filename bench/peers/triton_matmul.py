"""The product of families/tuning.cpp in Triton, under its own tuner with that one's defaults."""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.tensor, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
) -> None:
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    acc = tl.zeros((M, N), tl.float32)
    for k in range(0, size, K):
        along = k + tl.arange(0, K)[None, :]
        acc = tl.dot(tl.load(a + rows[:, None] * size + along), tl.load(b + columns[:, None] * size + along).T, acc)
    tl.store(c + rows[:, None] * size + columns[None, :], acc)


def tuned(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, candidates: Sequence[Sequence[int]]) -> Callable[[], None]:
    """For square matrices that the tiles divide."""
    configurations = [
        triton.Config({"M": rows, "N": columns, "K": depth}, num_warps=warps, num_stages=stages)
        for rows, columns, depth, warps, stages in candidates
    ]
    kernel, size = triton.autotune(configurations, key=["size"])(matmul_kernel), len(c)

    def run() -> None:
        kernel[lambda tiles: (size // tiles["M"], size // tiles["N"])](a, b, c, size)

    return run
