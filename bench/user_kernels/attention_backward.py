"""The backward pass of causal attention with heads of 128: in two passes, and in one with atomics for dq."""

import math
from functools import cache, partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .job import Job, Kernels, Result, noise, offer

# The rows that a program owns, the rows of a step, and warps.
SETTINGS = {"passes": [(128, 64, 8), (128, 32, 8), (64, 64, 4)], "atomics": [(128, 64, 8), (64, 64, 4)]}
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}


def scores(q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    future = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).triu(1)
    return (q.float() @ k.float().t() * 128**-0.5).masked_fill(future, -math.inf)


def gradients(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, dout: torch.Tensor) -> Result:
    leaves = [t.float().requires_grad_() for t in (q, k, v)]
    return torch.autograd.grad(scores(*leaves[:2]).softmax(1) @ leaves[2], leaves, dout.float())


def job(kernels: Kernels, device: str, heads: int, length: int, variant: str) -> Job:
    atomic = variant == "atomics"
    q, k, v, dout = (noise(device, heads, length, 128) for _ in range(4))
    out = torch.stack([(scores(q[h], k[h]).softmax(1) @ v[h].float()).to(q.dtype) for h in range(heads)])
    lse = torch.stack([scores(q[h], k[h]).logsumexp(1) / math.log(2) for h in range(heads)])

    def ours(*setting: int) -> Result:
        dq = torch.zeros(q.shape, device=device) if atomic else torch.empty_like(q)
        dk, dv = torch.empty_like(k), torch.empty_like(v)
        kernels.attention_backward(q, k, v, out, dout, lse, torch.empty_like(lse), dq, dk, dv, *setting)
        return dq.to(q.dtype), dk, dv

    @cache
    def forward(backend: SDPBackend) -> tuple[torch.Tensor, list[torch.Tensor]]:
        leaves = [t[None].requires_grad_() for t in (q, k, v)]
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True), leaves

    def library(backend: SDPBackend) -> Result:
        return torch.autograd.grad(*forward(backend), dout[None], retain_graph=True)

    return Job(
        lambda: tuple(map(torch.stack, zip(*map(gradients, q, k, v, dout), strict=True))),
        offer(ours, SETTINGS[variant]),
        lambda twin: twin.calls(q, k, v, out, dout, lse, atomic),
        {name: partial(library, backend) for name, backend in BACKENDS.items()},
    )
