"""The twin of embedding.cpp."""

import torch
import triton
import triton.language as tl


@triton.jit
def embed(
    table: tl.tensor,
    ids: tl.tensor,
    x: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    BACKWARD: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, j = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None], tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    entries, inside = table + tl.load(ids + i, i < tokens) * width + j, (i < tokens) & (j < width)
    if BACKWARD:
        tl.atomic_add(entries, tl.load(x + i * width + j, inside), inside, sem="relaxed")
    else:
        tl.store(x + i * width + j, tl.load(entries, inside), inside)


def launch(
    backward: bool, table: torch.Tensor, ids: torch.Tensor, x: torch.Tensor, rows: int, columns: int, warps: int
) -> None:
    tokens, width = x.shape
    grid = triton.cdiv(width, columns), triton.cdiv(tokens, rows)
    embed[grid](table, ids, x, tokens, width, backward, rows, columns, num_warps=warps)
