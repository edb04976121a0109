"""The twin of split_k.cpp."""

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import boxes


@triton.jit
def split_k(
    x: tl.tensor_descriptor,
    w: tl.tensor_descriptor,
    y: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ATOMIC: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    i, j = tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS
    share = tl.cdiv(depth, tl.num_programs(2) * DEPTH) * DEPTH
    begin = tl.program_id(2) * share
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(begin, tl.minimum(begin + share, depth), DEPTH):
        acc = tl.dot(x.load([i, k]), w.load([j, k]).T, acc)
    rows, columns = i + tl.arange(0, ROWS)[:, None], j + tl.arange(0, COLUMNS)
    if ATOMIC:
        tl.atomic_add(y + rows * n + columns, acc, (rows < m) & (columns < n), sem="relaxed")
    else:
        tl.store(y + (tl.program_id(2) * m + rows) * n + columns, acc, (rows < m) & (columns < n))


def calls(x: torch.Tensor, w: torch.Tensor) -> Calls:
    (m, k), n = x.shape, len(w)

    def call(atomic: bool, splits: int, rows: int, columns: int, depth: int, warps: int, stages: int) -> Result:
        y = torch.zeros(m, n, device=x.device) if atomic else torch.empty(splits, m, n, device=x.device)
        grid = triton.cdiv(m, rows), triton.cdiv(n, columns), splits
        split_k[grid](
            boxes(x, rows, depth),
            boxes(w, columns, depth),
            y,
            m,
            n,
            k,
            atomic,
            rows,
            columns,
            depth,
            num_warps=warps,
            num_stages=stages,
        )
        return y if atomic else y.sum(0)

    if m <= 16:
        return offer(call, [(True, 4, 16, 64, 128, 4, 5), (True, 8, 16, 128, 128, 4, 3), (False, 4, 16, 64, 256, 4, 3)])
    return offer(call, [(True, 8, 128, 128, 64, 8, 5), (True, 16, 128, 256, 64, 8, 4), (False, 8, 128, 128, 64, 4, 5)])
