"""The twin of group_norm.cpp."""

import torch
import triton
import triton.language as tl

CHANNELS, SPAN = tl.constexpr(64), tl.constexpr(512)  # A program's share of an image. CHANNELS divides the width.


@triton.jit
def add_up(
    x: tl.tensor,
    sums: tl.tensor,
    area: tl.tensor,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    PIXELS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    c, n = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS), tl.program_id(2)
    total, squares = tl.zeros((PIXELS, CHANNELS), tl.float32), tl.zeros((PIXELS, CHANNELS), tl.float32)
    for offset in tl.range(0, SPAN, PIXELS, num_stages=STAGES):
        p = tl.program_id(1) * SPAN + offset + tl.arange(0, PIXELS)[:, None]
        v = tl.load(x + (n * area + p) * WIDTH + c, p < area, 0.0).to(tl.float32)
        total += v
        squares += v * v
    sums += (n * WIDTH + c) // GROUP * 2
    tl.atomic_add(sums, tl.sum(total, 0), sem="relaxed")
    tl.atomic_add(sums + 1, tl.sum(squares, 0), sem="relaxed")


@triton.jit
def normalize(
    x: tl.tensor,
    sums: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    area: tl.tensor,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    PIXELS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    c, n = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS), tl.program_id(2)
    sums += (n * WIDTH + c) // GROUP * 2
    mean = tl.load(sums) / (area * GROUP)
    scale = tl.load(gain + c) * tl.rsqrt(tl.load(sums + 1) / (area * GROUP) - mean * mean + 1e-5)
    shift = tl.load(bias + c) - mean * scale
    for offset in tl.range(0, SPAN, PIXELS, num_stages=STAGES):
        p = tl.program_id(1) * SPAN + offset + tl.arange(0, PIXELS)[:, None]
        v = tl.load(x + (n * area + p) * WIDTH + c, p < area) * scale + shift
        tl.store(y + (n * area + p) * WIDTH + c, v * tl.sigmoid(v), p < area)


def launch(
    x: torch.Tensor,
    sums: torch.Tensor,
    gain: torch.Tensor,
    bias: torch.Tensor,
    y: torch.Tensor,
    pixels: int,
    warps: int,
    stages: int,
) -> None:
    images, area, width = x.shape
    grid = width // CHANNELS.value, triton.cdiv(area, SPAN.value), images
    sizes = area, width, width // sums.shape[1], pixels, max(stages, 1)
    add_up[grid](x, sums, *sizes, num_warps=warps)
    normalize[grid](x, sums, gain, bias, y, *sizes, num_warps=warps)
