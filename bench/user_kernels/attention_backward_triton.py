"""The twin of attention_backward.cpp, for lengths that are multiples of 128.

Blocks on the diagonal have a loop of their own, so that the others need no mask.
"""

import math

import torch
import triton
import triton.language as tl

from .job import Calls, Result, offer
from .products_triton import boxes

SCALE, SCALE2 = tl.constexpr(128**-0.5), tl.constexpr(128**-0.5 / math.log(2))


@triton.jit
def row_sums(out: tl.tensor, dout: tl.tensor, delta: tl.tensor) -> None:
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    at = rows[:, None] * 128 + tl.arange(0, 128)
    tl.store(delta + rows, tl.sum(tl.load(out + at).to(tl.float32) * tl.load(dout + at), 1))


@triton.jit
def dk_dv(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    dout: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    dq: tl.tensor_descriptor,
    dk: tl.tensor_descriptor,
    dv: tl.tensor_descriptor,
    length: tl.tensor,
    OWN: tl.constexpr,
    STEP: tl.constexpr,
    ATOMIC: tl.constexpr,
) -> None:
    j, end = tl.program_id(1) * length + tl.program_id(0) * OWN, (tl.program_id(1) + 1) * length
    key, value = k.load([j, 0]), v.load([j, 0])
    key_sum, value_sum = tl.zeros((OWN, 128), tl.float32), tl.zeros((OWN, 128), tl.float32)
    for part in tl.static_range(2):
        for i in range(j if part == 0 else j + OWN, j + OWN if part == 0 else end, STEP):
            query, d, rows = q.load([i, 0]), dout.load([i, 0]), i + tl.arange(0, STEP)
            p = tl.exp2(tl.dot(key, query.T) * SCALE2 - tl.load(lse + rows)[None, :])
            if part == 0:
                p = tl.where(j + tl.arange(0, OWN)[:, None] <= rows[None, :], p, 0)
            value_sum = tl.dot(p.to(tl.bfloat16), d, value_sum)
            ds = (p * (tl.dot(value, d.T) - tl.load(delta + rows)[None, :])).to(tl.bfloat16)
            key_sum = tl.dot(ds, query, key_sum)
            if ATOMIC:
                dq.atomic_add([i, 0], tl.dot(ds.T, key) * SCALE)
    dk.store([j, 0], (key_sum * SCALE).to(tl.bfloat16))
    dv.store([j, 0], value_sum.to(tl.bfloat16))


@triton.jit
def dq_alone(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    dout: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    dq: tl.tensor_descriptor,
    length: tl.tensor,
    OWN: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    begin = tl.program_id(1) * length
    i = begin + tl.program_id(0) * OWN
    query, d, rows = q.load([i, 0]), dout.load([i, 0]), i + tl.arange(0, OWN)
    top, mean = tl.load(lse + rows)[:, None], tl.load(delta + rows)[:, None]
    total = tl.zeros((OWN, 128), tl.float32)
    for part in tl.static_range(2):
        for j in range(begin if part == 0 else i, i if part == 0 else i + OWN, STEP):
            key = k.load([j, 0])
            p = tl.exp2(tl.dot(query, key.T) * SCALE2 - top)
            if part == 1:
                p = tl.where(j + tl.arange(0, STEP)[None, :] <= rows[:, None], p, 0)
            total = tl.dot((p * (tl.dot(d, v.load([j, 0]).T) - mean)).to(tl.bfloat16), key, total)
    dq.store([i, 0], (total * SCALE).to(tl.bfloat16))


def calls(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    dout: torch.Tensor,
    lse: torch.Tensor,
    atomic: bool,
) -> Calls:
    heads, length = lse.shape

    def call(own: int, step: int, warps: int, stages: int) -> Result:
        dq = torch.zeros(q.shape, device=q.device) if atomic else torch.empty_like(q)
        dk, dv, delta = torch.empty_like(k), torch.empty_like(v), torch.empty_like(lse)
        owned, visited = (lambda t: boxes(t.view(-1, 128), own, 128)), (lambda t: boxes(t.view(-1, 128), step, 128))
        grid, options = (length // own, heads), {"num_warps": warps, "num_stages": stages}
        row_sums[(heads * length // 64,)](out, dout, delta)
        dk_dv[grid](
            visited(q),
            owned(k),
            owned(v),
            visited(dout),
            lse,
            delta,
            visited(dq),
            owned(dk),
            owned(dv),
            length,
            own,
            step,
            atomic,
            **options,
        )
        if not atomic:
            dq_alone[grid](
                owned(q), visited(k), visited(v), owned(dout), lse, delta, owned(dq), length, own, step, **options
            )
        return dq.to(q.dtype), dk, dv

    if atomic:
        return offer(call, [(128, 64, 8, 2), (64, 64, 4, 2)])
    return offer(call, [(128, 64, 8, 3), (128, 32, 8, 4), (64, 64, 4, 2)])
