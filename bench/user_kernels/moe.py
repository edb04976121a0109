"""The first product of a mixture of experts. The routing is done beforehand, for every side."""

from functools import cache
from itertools import pairwise

import torch

from .job import Job, Kernels, Result, noise, offer

# Rows, columns, depth, warps.
DECODE = [(32, 128, 128, 4), (32, 64, 128, 4), (64, 128, 64, 4)]
PREFILL = [(128, 256, 64, 8), (128, 128, 64, 8), (64, 256, 64, 4)]


def job(kernels: Kernels, device: str, count: int, experts: int, chosen: int, n: int, k: int) -> Job:
    """Each of `count` tokens goes to `chosen` experts."""
    x, w = noise(device, count, k), noise(device, experts, n, k, scale=k**-0.5)
    choices = torch.rand(count, experts, device=device).topk(chosen).indices.flatten()
    tokens = (choices.argsort(stable=True) // chosen).int()
    ends = choices.bincount(minlength=experts).cumsum(0).int()
    spans = list(enumerate(pairwise([0, *ends.tolist()])))
    is_decode = len(tokens) <= 32 * experts

    @cache
    def table(rows: int) -> torch.Tensor:
        entries = [(e, first, end) for e, (begin, end) in spans for first in range(begin, end, rows)]
        return torch.tensor(entries, dtype=torch.int32, device=device)

    def ours(rows: int, *setting: int) -> Result:
        y = x.new_empty(len(tokens), n)
        kernels.moe(x, w, tokens, table(rows), y, rows, *setting)
        return y

    return Job(
        lambda: torch.cat([x[tokens[begin:end]].float() @ w[e].float().t() for e, (begin, end) in spans]),
        offer(ours, DECODE if is_decode else PREFILL),
        lambda twin: twin.calls(x, w, tokens, table, is_decode),
        {"gather + grouped_mm": lambda: torch._grouped_mm(x.index_select(0, tokens), w.transpose(1, 2), ends)},
    )
