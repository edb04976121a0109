"""The kernels of the lessons, line for line in Triton. Each function gives its launches, by name."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import triton
import triton.language as tl

Launches = dict[str, Callable[..., object]]


def at_each_num_warps(
    kernel: triton.JITFunction, grid: tuple[int, ...], *arguments: object, note: str = ""
) -> Launches:
    return {
        f"{note}num_warps={warps}": partial(kernel.run, *arguments, grid=grid, warmup=False, num_warps=warps)
        for warps in (1, 2, 4, 8, 16)
    }


def compiled(launches: Launches) -> Launches:
    with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool):
        for launch in launches.values():
            launch(warmup=True)
    return launches


@triton.jit
def softmax_kernel(x: tl.tensor, y: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr) -> None:
    columns = tl.arange(0, PADDED)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH + columns
    v = tl.load(x + at, columns < WIDTH, -float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 1, keep_dims=True))
    tl.store(y + at, e * (1 / tl.sum(e, 1, keep_dims=True)), columns < WIDTH)


def softmax(x: torch.Tensor, y: torch.Tensor) -> Launches:
    """With the lesson's rows for each program, and with the one row of Triton's own tutorial."""
    height, width = x.shape
    launches: Launches = {}
    for rows in (1, 4) if width <= 1536 else (1,):
        arguments = x, y, rows, width, triton.next_power_of_2(width)
        launches |= at_each_num_warps(softmax_kernel, (height // rows,), *arguments, note=f"rows={rows}, ")
    return launches


@triton.jit
def cross_entropy_kernel(
    logits: tl.tensor, labels: tl.tensor, losses: tl.tensor, vocabulary: tl.tensor, CHUNK: tl.constexpr
) -> None:
    row = tl.program_id(0)
    label = tl.load(labels + row)
    scores = logits + row.to(tl.int64) * vocabulary
    if label == -100:
        tl.store(losses + row, 0.0)
        return
    top = tl.full([], -3.0e38, tl.float32)
    total = tl.full([], 0.0, tl.float32)
    for j in range(0, vocabulary, CHUNK):
        at = j + tl.arange(0, CHUNK)
        v = tl.load(scores + at, at < vocabulary, -float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(v, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top), 0)
        top = new_top
    tl.store(losses + row, top + tl.log(total) - tl.load(scores + label).to(tl.float32))


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor, losses: torch.Tensor) -> Launches:
    rows, vocabulary = logits.shape
    return at_each_num_warps(cross_entropy_kernel, (rows,), logits, labels, losses, vocabulary, 8192)


@triton.jit
def rope_kernel(
    x: tl.tensor, cosines: tl.tensor, sines: tl.tensor, y: tl.tensor, HEADS: tl.constexpr, HALF: tl.constexpr
) -> None:
    position = tl.program_id(0)
    token = tl.program_id(1) * tl.num_programs(0) + position
    pairs = tl.arange(0, HALF)[None, :]
    at = (token * HEADS + tl.arange(0, HEADS))[:, None] * (2 * HALF) + pairs
    a = tl.load(x + at)
    b = tl.load(x + at + HALF)
    c = tl.load(cosines + position * HALF + pairs)
    s = tl.load(sines + position * HALF + pairs)
    tl.store(y + at, a * c - b * s)
    tl.store(y + at + HALF, a * s + b * c)


def rope(x: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor, y: torch.Tensor) -> Launches:
    batch, length, heads, size = x.shape
    return at_each_num_warps(rope_kernel, (length, batch), x, cosines, sines, y, heads, size // 2)


@triton.jit
def dropout_kernel(
    x: tl.tensor, y: tl.tensor, elements: tl.tensor, seed: tl.tensor, probability: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < elements).to(tl.float32)
    scale = 1 / (1 - probability)
    a, b, c, d = tl.randint4x(seed, tl.program_id(0) * (BLOCK // 4) + tl.arange(0, BLOCK // 4))
    bits = tl.interleave(tl.interleave(a, c), tl.interleave(b, d)).to(tl.uint32, bitcast=True)
    keep = (bits >> 8).to(tl.float32) * (1.0 / 16777216) >= probability
    tl.store(y + at, tl.where(keep, v * scale, 0.0), at < elements)


def dropout(x: torch.Tensor, seed: int, probability: float, y: torch.Tensor) -> Launches:
    return at_each_num_warps(dropout_kernel, (triton.cdiv(len(x), 2048),), x, y, len(x), seed, probability, 2048)
