"""Prints the values that the references are checked against: python torch_values.py | clang-format > torch_values.h"""

import math

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def wave(shape, phase):
    i = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return (2 * torch.sin(0.7 * i * i + phase)).reshape(shape)


def show(name, tensor):
    values = ", ".join(f"{x:.13g}" for x in tensor.flatten().tolist())
    print(f"inline constexpr double {name}[] = {{{values}}};")


def layer_norm():
    results = torch.native_layer_norm(wave([2, 5], 0), [5], wave([5], 1), wave([5], 2), 0.01)
    for name, tensor in zip(["out", "mean", "rstd"], results, strict=True):
        show(f"layer_norm_{name}", tensor)


def adamw(name, **options):
    parameter = wave([6], 0)
    optimizer = torch.optim.AdamW([parameter], **options)
    for step in range(1, 21):
        parameter.grad = wave([6], step)
        optimizer.step()
    show(f"adamw_{name}", parameter)


def attention():
    q, k, v = (wave(shape, i).transpose(1, 2) for i, shape in enumerate([[1, 3, 4, 2], [1, 5, 2, 2], [1, 5, 2, 2]]))
    out = scaled_dot_product_attention(q, k, v, causal_lower_right(3, 5), scale=0.6, enable_gqa=True)
    show("attention_out", out.transpose(1, 2))
    scores = 0.6 * q @ k.repeat_interleave(2, dim=1).mT
    show("attention_lse", scores.masked_fill(torch.ones(3, 5).tril(2) == 0, -math.inf).logsumexp(-1))


print(f"// Made by torch_values.py with PyTorch {torch.__version__}.\n#pragma once\n\nnamespace torch {{\n")
layer_norm()
adamw("defaults")
adamw("options", lr=0.1, betas=(0.8, 0.7), eps=0.01, weight_decay=0.3, amsgrad=True, maximize=True)
attention()
print("\n}  // namespace torch")
