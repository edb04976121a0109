"""The twin of stencil.cpp."""

import torch
import triton
import triton.language as tl


@triton.jit
def diffuse(
    x: tl.tensor,
    y: tl.tensor,
    rate: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, j = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None], tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    at, inside = i * width + j, (i < height) & (j < width)
    center = tl.load(x + at, inside)
    around = tl.load(x + at - width, inside & (i > 0), 0.0) + tl.load(x + at + width, inside & (i < height - 1), 0.0)
    around += tl.load(x + at - 1, inside & (j > 0), 0.0) + tl.load(x + at + 1, inside & (j < width - 1), 0.0)
    tl.store(y + at, center + rate * (around - 4 * center), inside)


def launch(x: torch.Tensor, y: torch.Tensor, rate: float, rows: int, columns: int, warps: int) -> None:
    height, width = x.shape
    grid = triton.cdiv(width, columns), triton.cdiv(height, rows)
    diffuse[grid](x, y, rate, height, width, rows, columns, num_warps=warps)
