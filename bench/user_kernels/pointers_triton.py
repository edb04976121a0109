"""The twin of pointers.cpp."""

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import corner, tiles


@triton.jit
def pointers(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    length: tl.tensor,
    a_down: tl.tensor,
    a_right: tl.tensor,
    b_down: tl.tensor,
    b_right: tl.tensor,
    WRAP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    i, j = corner(m, n, ROWS, COLUMNS)
    row, column, along = i + tl.arange(0, ROWS), j + tl.arange(0, COLUMNS), tl.arange(0, DEPTH)
    a += (row % m if WRAP else row)[:, None] * a_down + along[None, :] * a_right
    b += along[:, None] * b_down + (column % n if WRAP else column)[None, :] * b_right
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, length, DEPTH):
        in_a, in_b = along[None, :] < length - k, along[:, None] < length - k
        left = tl.load(a, in_a if WRAP else in_a & (row < m)[:, None], 0)
        acc = tl.dot(left, tl.load(b, in_b if WRAP else in_b & (column < n)[None, :], 0), acc)
        a += DEPTH * a_right
        b += DEPTH * b_down
    tl.store(c + row[:, None] * n + column, acc, (row < m)[:, None] & (column < n))


def calls(a: torch.Tensor, b: torch.Tensor, wrap: bool) -> Calls:
    def call(rows: int, columns: int, depth: int, warps: int, stages: int) -> Result:
        c = a.new_empty(len(a), b.shape[1])
        pointers[(tiles(c, rows, columns),)](
            a,
            b,
            c,
            *c.shape,
            len(b),
            *a.stride(),
            *b.stride(),
            wrap,
            rows,
            columns,
            depth,
            num_warps=warps,
            num_stages=stages,
        )
        return c

    return offer(call, [(128, 256, 64, 8, 3), (128, 128, 64, 8, 3), (128, 128, 32, 4, 4)])
