"""The twin of moe_routing.cpp."""

import torch
import triton
import triton.language as tl


@triton.jit
def route(
    logits: tl.tensor,
    weights: tl.tensor,
    ids: tl.tensor,
    counts: tl.tensor,
    tokens: tl.tensor,
    EXPERTS: tl.constexpr,
    K: tl.constexpr,
    BY_ROUNDS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert, slot = tl.arange(0, EXPERTS), tl.arange(0, K)
    x = tl.load(logits + row * EXPERTS + expert, row < tokens, 0.0)
    e = tl.exp(x - tl.max(x, 1, keep_dims=True))
    p = e * (1 / tl.sum(e, 1, keep_dims=True))
    if BY_ROUNDS:
        chosen, weight = tl.zeros((ROWS, K), tl.int32), tl.zeros((ROWS, K), tl.float32)
        for rank in tl.static_range(K):
            top, best = tl.max(p, 1, return_indices=True, keep_dims=True)
            chosen, weight = tl.where(slot == rank, best, chosen), tl.where(slot == rank, top, weight)
            p = tl.where(expert == best, -1.0, p)
    else:  # Positive floats sort as their bits do, and the position rides below them.
        keys = tl.topk(p.to(tl.int32, bitcast=True).to(tl.int64) << 32 | expert, K)
        chosen, weight = keys.to(tl.int32), (keys >> 32).to(tl.int32).to(tl.float32, bitcast=True)
    tl.store(weights + row * K + slot, weight / tl.sum(weight, 1, keep_dims=True), row < tokens)
    tl.store(ids + row * K + slot, chosen, row < tokens)
    count = tl.histogram(tl.ravel(chosen), EXPERTS, tl.ravel(tl.broadcast_to(row < tokens, ROWS, K)))
    tl.atomic_add(counts + expert, count, count > 0, sem="relaxed")


def launch(
    logits: torch.Tensor,
    weights: torch.Tensor,
    ids: torch.Tensor,
    counts: torch.Tensor,
    by_rounds: int,
    rows: int,
    warps: int,
) -> None:
    tokens, experts = logits.shape
    route[(triton.cdiv(tokens, rows),)](
        logits, weights, ids, counts, tokens, experts, ids.shape[1], by_rounds, rows, num_warps=warps
    )
