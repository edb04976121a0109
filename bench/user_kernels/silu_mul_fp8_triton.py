"""The twin of silu_mul_fp8.cpp."""

import torch
import triton
import triton.language as tl


@triton.jit
def activate(
    x: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    GROUPS: tl.constexpr,
) -> None:
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * GROUPS * 128 + tl.arange(0, GROUPS * 128)
    inside = (row < tokens) & (column < width)
    gate = tl.load(x + row * 2 * width + column, inside).to(tl.float32)
    up = tl.load(x + row * 2 * width + width + column, inside)
    y = (gate * tl.sigmoid(gate) * up).reshape(ROWS, GROUPS, 128)
    scale = tl.maximum(tl.max(tl.abs(y), 2), 1e-10) / 448
    tl.store(out + row * width + column, (y * (1 / scale)[:, :, None]).reshape(ROWS, GROUPS * 128), inside)
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    tl.store(scales + row * (width // 128) + group, scale, (row < tokens) & (group < width // 128))


def launch(x: torch.Tensor, out: torch.Tensor, scales: torch.Tensor, rows: int, groups: int, warps: int) -> None:
    grid = triton.cdiv(scales.shape[1], groups), triton.cdiv(len(x), rows)
    activate[grid](x, out, scales, *out.shape, rows, groups, num_warps=warps)
