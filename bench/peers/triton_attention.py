"""Attention as a Triton expert writes it: on tensor descriptors, with the masked blocks in a loop of their own."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from timing import seconds


class Configuration(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


CONFIGURATIONS = [
    Configuration(128, 128, 8, 3),
    Configuration(128, 128, 8, 2),
    Configuration(128, 64, 8, 3),
    Configuration(128, 64, 8, 2),
    Configuration(128, 64, 4, 3),
    Configuration(64, 64, 4, 3),
]


@triton.jit
def attend(
    state: tl.tuple,
    query: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    head_start: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    positions: tl.tensor,
    scale: tl.tensor,
    masked: tl.constexpr,
) -> tl.tuple:
    keys: tl.constexpr = k.block_shape[0]
    weighted, row_max, row_sum = state
    for key in range(begin, end, keys):
        scores = tl.dot(query, tl.trans(k.load([head_start + key, 0])))
        if masked:
            scores = tl.where(positions[:, None] >= key + tl.arange(0, keys)[None, :], scores, float("-inf"))
        next_max = tl.maximum(row_max, tl.max(scores, axis=1) * scale)
        weights = tl.exp2(scores * scale - next_max[:, None])
        decay = tl.exp2(row_max - next_max)
        row_sum = row_sum * decay + tl.sum(weights, axis=1)
        weighted = tl.dot(weights.to(tl.bfloat16), v.load([head_start + key, 0]), weighted * decay[:, None])
        row_max = next_max
    return weighted, row_max, row_sum


@triton.jit
def attention(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    length: tl.tensor,
    scale: tl.tensor,
    causal: tl.constexpr,
) -> None:
    rows: tl.constexpr = q.block_shape[0]
    size: tl.constexpr = q.block_shape[1]
    # The longest tiles of a causal mask start first.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * rows
    head_start = tl.program_id(1) * length
    query, positions = q.load([head_start + first, 0]), first + tl.arange(0, rows)
    state = tl.zeros([rows, size], tl.float32), tl.full([rows], float("-inf"), tl.float32), tl.zeros([rows], tl.float32)
    state = attend(state, query, k, v, head_start, 0, first if causal else length, positions, scale, False)
    if causal:
        state = attend(state, query, k, v, head_start, first, first + rows, positions, scale, True)
    weighted, _, row_sum = state
    out.store([head_start + first, 0], (weighted / row_sum[:, None]).to(tl.bfloat16))


@triton.jit
def add_one(x: tl.tensor, width: tl.constexpr) -> None:
    at = x + tl.program_id(0) * width + tl.arange(0, width)
    tl.store(at, tl.load(at) + 1)


def bind(tensors: list[torch.Tensor], causal: bool, configuration: Configuration) -> Callable[..., object]:
    """`tensors` are q, k, v and out, contiguous in [batch, head, length, size]. `warmup=True` only compiles."""
    batch, heads, length, size = tensors[0].shape
    rows, keys, warps, stages = configuration
    descriptors = [
        TensorDescriptor.from_tensor(tensor.view(-1, size), [box, size])
        for tensor, box in zip(tensors, (rows, keys, keys, rows), strict=True)
    ]
    arguments = *descriptors, length, math.log2(math.e) / math.sqrt(size), causal
    grid = length // rows, batch * heads
    return partial(attention.run, *arguments, grid=grid, warmup=False, num_warps=warps, num_stages=stages)


def attention_launches(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor, causal: bool
) -> dict[str, Callable[[], object]]:
    """A launch for each configuration that fits the device."""
    launches = {str(configuration): bind([q, k, v, out], causal, configuration) for configuration in CONFIGURATIONS}
    with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
        for launch in launches.values():
            launch(warmup=True)
    for name, launch in list(launches.items()):
        try:
            launch()
        except triton.OutOfResources:
            del launches[name]
    return launches


def first_calls(device: str, length: int, size: int) -> dict[str, float]:
    """Seconds from the first call of each kernel in this process to its result."""
    torch.cuda.set_device(device)
    x = torch.randn(1024, device=device)
    tensors = [torch.randn(1, 1, length, size, dtype=torch.bfloat16, device=device) for _ in range(4)]
    torch.cuda.synchronize()

    def timed(launch: Callable[[], object]) -> float:
        return seconds(lambda: (launch(), torch.cuda.synchronize()))

    return {
        "elementwise": timed(lambda: add_one[(4,)](x, 256)),
        "attention": timed(bind(tensors, True, Configuration(128, 128, 8, 2))),
    }
