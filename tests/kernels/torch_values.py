"""Prints the values that the references are checked against: python torch_values.py | clang-format > torch_values.h

The rules that `torch.optim` lacks come from timm and bitsandbytes.
"""

import math
from functools import partial

import torch
from bitsandbytes.optim.ademamix import _ReferenceAdEMAMix
from timm.optim import Lamb, Lars, Lion
from torch import optim
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def wave(shape: list[int], phase: int) -> torch.Tensor:
    i = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return (2 * torch.sin(0.7 * i * i + phase)).reshape(shape)


def listed(tensor: torch.Tensor) -> str:
    return "{" + ", ".join(f"{x:.13g}" for x in tensor.flatten().tolist()) + "}"


def show(name: str, tensor: torch.Tensor) -> None:
    print(f"inline constexpr double {name}[] = {listed(tensor)};")


def norms() -> None:
    """All of a fused norm's results in a row, and then all its gradients."""
    for name in ("layer_norm", "rms_norm"):
        shapes = [[2, 3], [3], [3], [3], [2, 3]]
        x, weight, bias, input_bias, residual = (wave(shape, i).requires_grad_() for i, shape in enumerate(shapes))
        total = (x + input_bias) * (wave([2, 3], 5) > 0) * 2 + residual
        if name == "layer_norm":
            results = list(torch.native_layer_norm(total, [3], weight, bias, 0.01))
        else:
            results = [torch.rms_norm(total, [3], weight, 0.01) + bias]
        torch.autograd.backward([results[0], total], [wave([2, 3], 6), wave([2, 3], 7)])
        results += [total, x.grad, weight.grad, bias.grad, input_bias.grad, residual.grad]
        show(name, torch.cat([result.flatten() for result in results]))


def optimizers() -> None:
    """A parameter after 20 steps, for each of `rule_cases` in optimizer_reference.cpp."""
    some = {"lr": 0.1, "weight_decay": 0.3}
    betas = {**some, "betas": (0.8, 0.7)}
    cases = {
        "SGD": partial(optim.SGD),
        "SGD_dampened": partial(optim.SGD, **some, momentum=0.8, dampening=0.4, maximize=True),
        "SGD_nesterov": partial(optim.SGD, **some, momentum=0.8, nesterov=True),
        "Adam": partial(optim.Adam),
        "Adam_options": partial(optim.Adam, **betas, eps=0.01, amsgrad=True, maximize=True),
        "AdamW": partial(optim.AdamW),
        "AdamW_options": partial(optim.AdamW, **betas, eps=0.01, amsgrad=True, maximize=True),
        "RMSprop": partial(optim.RMSprop),
        "RMSprop_momentum": partial(optim.RMSprop, lr=0.01, momentum=0.5),
        "RMSprop_options": partial(
            optim.RMSprop, **some, alpha=0.9, eps=0.1, momentum=0.5, centered=True, maximize=True
        ),
        "Adagrad": partial(optim.Adagrad),
        "Adagrad_options": partial(
            optim.Adagrad, **some, lr_decay=0.05, eps=0.01, initial_accumulator_value=0.5, maximize=True
        ),
        "Lion": partial(Lion),
        "Lion_options": partial(Lion, **betas, maximize=True),
        "AdEMAMix": partial(_ReferenceAdEMAMix, weight_decay=0),
        "AdEMAMix_options": partial(
            _ReferenceAdEMAMix, **some, betas=(0.8, 0.7, 0.95), alpha=2, t_alpha=8, t_beta3=12, eps=0.01
        ),
        "LAMB": partial(Lamb, weight_decay=0, max_grad_norm=None, always_adapt=True),
        "LAMB_options": partial(Lamb, **betas, eps=0.01, max_grad_norm=None),
        "LARS": partial(Lars, lr=1e-3, momentum=0.9, eps=0, always_adapt=True),
        "LARS_options": partial(Lars, **some, momentum=0, trust_coeff=0.5, eps=0),
    }
    print("inline const std::map<std::string, std::vector<double>> optimizers = {")
    for name, make in cases.items():
        parameter = wave([4], 0)
        optimizer = make([parameter])
        for step in range(1, 21):
            parameter.grad = wave([4], step)
            optimizer.step()
        print(f'{{"{name}", {listed(parameter)}}},')
    print("};")


def attention() -> None:
    """Causal within a window of 3, with a softcap, ALiBi, a bias, a score function and a given dropout."""
    shapes = [[3, 4, 2], [5, 2, 2], [5, 2, 3]]
    inputs = [wave(shape, i).requires_grad_() for i, shape in enumerate(shapes)]
    q, k, v = (tensor.transpose(0, 1) for tensor in inputs)
    plain = scaled_dot_product_attention(
        q[None], k[None], v[None], causal_lower_right(3, 5), scale=0.6, enable_gqa=True
    )
    show("attention_plain", plain[0].transpose(0, 1))

    head, i, j = torch.arange(4)[:, None, None], torch.arange(3)[:, None], torch.arange(5)
    scores = 1.5 * torch.tanh(0.6 * q @ k.repeat_interleave(2, dim=0).mT / 1.5)
    scores = scores - 0.1 * head * (i + 2 - j).abs() + 0.2 * i * j
    scores = (scores + scores.sin()).masked_fill((j > i + 2) | (j < i - 1), -math.inf)
    out = (scores.softmax(-1) * ((head + i + j) % 4 != 0) / 0.75) @ v.repeat_interleave(2, dim=0)
    show("attention_out", out.transpose(0, 1))
    show("attention_lse", scores.logsumexp(-1))
    for name, grad in zip("qkv", torch.autograd.grad(out.transpose(0, 1), inputs, wave([3, 4, 3], 3)), strict=True):
        show(f"attention_d{name}", grad)


torch.set_default_dtype(torch.float64)
print(f"// Made by torch_values.py with PyTorch {torch.__version__}.\n#pragma once\n")
print("#include <map>\n#include <string>\n#include <vector>\n\nnamespace torch {\n")
norms()
optimizers()
attention()
print("\n}  // namespace torch")
