"""The twin of moe.cpp."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import banded


@triton.jit
def moe(
    x: tl.tensor,
    w: tl.tensor,
    tokens: tl.tensor,
    table: tl.tensor,
    y: tl.tensor,
    blocks: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    block, column = banded(blocks, tl.cdiv(n, COLUMNS))
    expert, begin, end = tl.load(table + block * 3), tl.load(table + block * 3 + 1), tl.load(table + block * 3 + 2)
    rows, columns = begin + tl.arange(0, ROWS), column * COLUMNS + tl.arange(0, COLUMNS)
    x += tl.load(tokens + rows, rows < end, 0)[:, None] * depth + tl.arange(0, DEPTH)
    w += (expert.to(tl.int64) * n + columns % n)[:, None] * depth + tl.arange(0, DEPTH)
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, depth, DEPTH):
        acc = tl.dot(tl.load(x + k, (rows < end)[:, None], 0), tl.load(w + k).T, acc)
    tl.store(y + rows[:, None] * n + columns, acc, (rows < end)[:, None] & (columns < n))


def calls(
    x: torch.Tensor, w: torch.Tensor, tokens: torch.Tensor, table: Callable[[int], torch.Tensor], is_decode: bool
) -> Calls:
    def call(rows: int, columns: int, depth: int, warps: int, stages: int) -> Result:
        y, blocks = x.new_empty(len(tokens), w.shape[1]), len(table(rows))
        moe[(blocks * triton.cdiv(w.shape[1], columns),)](
            x, w, tokens, table(rows), y, blocks, *w.shape[1:], rows, columns, depth, num_warps=warps, num_stages=stages
        )
        return y

    if is_decode:
        return offer(call, [(32, 128, 128, 4, 3), (32, 64, 128, 4, 4), (64, 128, 64, 4, 4)])
    return offer(call, [(128, 256, 64, 8, 4), (128, 128, 64, 8, 3), (64, 256, 64, 4, 4)])
