"""The twin of linear_cross_entropy.cpp."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SETTINGS = [(4, 128, 256, 8, 4), (8, 128, 128, 8, 3), (8, 128, 128, 4, 3)]  # Splits, rows, columns, warps, stages.


@triton.jit
def partial_losses(
    x: tl.tensor_descriptor,
    w: tl.tensor_descriptor,
    labels: tl.tensor,
    parts: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    vocabulary: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, split, splits = tl.program_id(0) * ROWS, tl.program_id(1), tl.num_programs(1)
    row = i + tl.arange(0, ROWS)
    label = tl.load(labels + row, row < tokens, 0).to(tl.int32)
    top = tl.full((ROWS,), float("-inf"), tl.float32)
    total, chosen = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for j in range(split * COLUMNS, vocabulary, splits * COLUMNS):
        logits, word = tl.zeros((ROWS, COLUMNS), tl.float32), j + tl.arange(0, COLUMNS)
        for k in range(0, width, 64):
            logits = tl.dot(x.load([i, k]), w.load([j, k]).T, logits)
        logits = tl.where(word[None, :] < vocabulary, logits, float("-inf"))
        chosen += tl.sum(tl.where(word == label[:, None], logits, 0.0), 1)
        new_top = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), 1)
        top = new_top
    tl.store(parts + split * tokens + row, top + tl.log(total), row < tokens)
    tl.store(parts + (splits + split) * tokens + row, chosen, row < tokens)


@triton.jit
def merge_losses(parts: tl.tensor, losses: tl.tensor, tokens: tl.tensor, SPLITS: tl.constexpr) -> None:
    row = tl.program_id(0) * 128 + tl.arange(0, 128)
    parts += tl.arange(0, SPLITS)[:, None] * tokens + row
    lse, chosen = tl.load(parts, row[None, :] < tokens), tl.load(parts + SPLITS * tokens, row[None, :] < tokens)
    top = tl.max(lse, 0)
    tl.store(losses + row, top + tl.log(tl.sum(tl.exp(lse - top), 0)) - tl.sum(chosen, 0), row < tokens)


def launch(
    x: torch.Tensor,
    w: torch.Tensor,
    labels: torch.Tensor,
    parts: torch.Tensor,
    losses: torch.Tensor,
    rows: int,
    columns: int,
    warps: int,
    stages: int,
) -> None:
    (tokens, width), splits = x.shape, parts.shape[1]
    boxes = TensorDescriptor.from_tensor(x, [rows, 64]), TensorDescriptor.from_tensor(w, [columns, 64])
    partial_losses[triton.cdiv(tokens, rows), splits](
        *boxes, labels, parts, tokens, width, len(w), rows, columns, num_warps=warps, num_stages=stages
    )
    merge_losses[(triton.cdiv(tokens, 128),)](parts, losses, tokens, splits)
