"""The twin of fp8_blocks.cpp."""

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import boxes, corner, tiles


@triton.jit
def fp8_blocks(
    x: tl.tensor_descriptor,
    w: tl.tensor_descriptor,
    x_scales: tl.tensor,
    w_scales: tl.tensor,
    y: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    groups: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, j = corner(m, n, ROWS, COLUMNS)
    x_scales += (i + tl.arange(0, ROWS)) % m
    w_scales += j // 128 * groups
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for g in range(groups):
        scale = tl.load(x_scales + g * m) * tl.load(w_scales + g)
        acc += tl.dot(x.load([i, g * 128]), w.load([j, g * 128]).T) * scale[:, None]
    y.store([i, j], acc.to(tl.bfloat16))


def calls(x: torch.Tensor, w: torch.Tensor, x_scales: torch.Tensor, w_scales: torch.Tensor) -> Calls:
    def call(rows: int, columns: int, warps: int, stages: int) -> Result:
        y = x.new_empty(len(x), len(w), dtype=torch.bfloat16)
        fp8_blocks[(tiles(y, rows, columns),)](
            boxes(x, rows, 128),
            boxes(w, columns, 128),
            x_scales,
            w_scales,
            boxes(y, rows, columns),
            *y.shape,
            w_scales.shape[1],
            rows,
            columns,
            num_warps=warps,
            num_stages=stages,
        )
        return y

    if len(x) <= 128:
        return offer(call, [(64, 64, 4, 6), (128, 64, 8, 6), (64, 128, 4, 6)])
    return offer(call, [(128, 128, 8, 4), (64, 128, 4, 4), (64, 128, 4, 3)])
