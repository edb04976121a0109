"""The twin of views.cpp."""

import torch
import triton
import triton.language as tl

from . import pointers_triton
from .job import Calls, Result, offer
from .products_triton import boxes, corner, tiles


@triton.jit
def views(
    x: tl.tensor_descriptor,
    w: tl.tensor_descriptor,
    y: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    i, j = corner(m, n, ROWS, COLUMNS)
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, depth, DEPTH):
        acc = tl.dot(x.load([i, k]), w.load([j, k]).T, acc)
    rows, columns = i + tl.arange(0, ROWS)[:, None], j + tl.arange(0, COLUMNS)
    tl.store(y + rows * n + columns, acc, (rows < m) & (columns < n))


def calls(x: torch.Tensor, w: torch.Tensor) -> Calls:
    if x.shape[1] % 8:  # A descriptor needs aligned rows.
        return pointers_triton.calls(x, w.t(), True)

    def call(rows: int, columns: int, depth: int, warps: int, stages: int) -> Result:
        y = x.new_empty(len(x), len(w))
        views[(tiles(y, rows, columns),)](
            boxes(x, rows, depth),
            boxes(w, columns, depth),
            y,
            *y.shape,
            x.shape[1],
            rows,
            columns,
            depth,
            num_warps=warps,
            num_stages=stages,
        )
        return y

    return offer(call, [(128, 256, 64, 8, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 3)])
