"""The twin of linear_attention.cpp."""

import torch
import triton
import triton.language as tl

SETTINGS = [(64, 64, 4, 3), (64, 64, 8, 3), (64, 32, 4, 2)]  # Chunk, columns of the state, warps, stages.


@triton.jit
def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    gate: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    CHUNK: tl.constexpr,
    PART: tl.constexpr,
) -> None:
    i, d = tl.arange(0, CHUNK), tl.arange(0, SIZE)
    e = tl.program_id(0) * PART + tl.arange(0, PART)
    state = tl.zeros((SIZE, PART), tl.float32)
    for t in range(0, length, CHUNK):
        row, inside = (tl.program_id(2) * length + t + i) * HEADS + tl.program_id(1), t + i < length
        queries = tl.load(q + row[:, None] * SIZE + d, inside[:, None], 0.0)
        keys = tl.load(k + row[:, None] * SIZE + d, inside[:, None], 0.0)
        values = tl.load(v + row[:, None] * SIZE + e, inside[:, None], 0.0)
        g = tl.load(gate + row, inside, 0.0)
        decay, total = tl.cumsum(g, 0), tl.sum(g, 0)

        scores = tl.where(i[:, None] >= i, tl.dot(queries, keys.T) * tl.exp(decay[:, None] - decay), 0.0)
        o = tl.dot(queries, state.to(queries.dtype)) * tl.exp(decay)[:, None]
        o = tl.dot(scores.to(values.dtype), values, o)
        tl.store(out + row[:, None] * SIZE + e, o * SIZE**-0.5, inside[:, None])
        state = tl.dot(keys.T, (values * tl.exp(total - decay)[:, None]).to(keys.dtype), state * tl.exp(total))


def launch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    gate: torch.Tensor,
    out: torch.Tensor,
    chunk: int,
    part: int,
    warps: int,
    stages: int,
) -> None:
    batch, length, heads, size = q.shape
    attend[size // part, heads, batch](
        q, k, v, gate, out, length, heads, size, chunk, part, num_warps=warps, num_stages=stages
    )
