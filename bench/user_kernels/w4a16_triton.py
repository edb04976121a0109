"""The twin of w4a16.cpp."""

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import corner, tiles


@triton.jit
def w4a16(
    x: tl.tensor,
    packed: tl.tensor,
    scales: tl.tensor,
    y: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    WEIGHTS_LEFT: tl.constexpr,
) -> None:
    i, j = corner(m, n, ROWS, COLUMNS)
    rows, columns = i + tl.arange(0, ROWS), j + tl.arange(0, COLUMNS)
    x += (rows % m)[:, None] * depth + tl.arange(0, DEPTH)
    packed += tl.multiple_of((columns % n) * (depth // 2), 16)[:, None] + tl.arange(0, DEPTH // 2)
    scales += (columns % n) * (depth // 128)
    acc = tl.zeros((COLUMNS, ROWS) if WEIGHTS_LEFT else (ROWS, COLUMNS), tl.float32)
    for step in range(depth // DEPTH):
        pairs = tl.load(packed + step * (DEPTH // 2))
        levels = tl.interleave(pairs & 15, pairs >> 4).to(tl.int8) - 8
        w = levels.to(tl.bfloat16) * tl.load(scales + step * DEPTH // 128)[:, None]
        a = tl.load(x + step * DEPTH)
        acc = tl.dot(w, a.T, acc) if WEIGHTS_LEFT else tl.dot(a, w.T, acc)
    out = acc.T if WEIGHTS_LEFT else acc
    tl.store(y + rows[:, None] * n + columns, out, (rows < m)[:, None] & (columns < n))


def calls(x: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> Calls:
    def call(rows: int, columns: int, depth: int, weights_left: bool, warps: int, stages: int) -> Result:
        y = x.new_empty(len(x), len(packed))
        w4a16[(tiles(y, rows, columns),)](
            x,
            packed,
            scales,
            y,
            *y.shape,
            x.shape[1],
            rows,
            columns,
            depth,
            weights_left,
            num_warps=warps,
            num_stages=stages,
        )
        return y

    if len(x) <= 16:
        return offer(call, [(16, 64, 128, True, 4, 4), (16, 32, 128, False, 2, 4), (16, 64, 128, False, 4, 4)])
    return offer(call, [(256, 128, 64, True, 8, 4), (128, 128, 128, True, 8, 3), (256, 128, 64, False, 8, 3)])
