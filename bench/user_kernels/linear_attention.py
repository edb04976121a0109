"""Chunked linear attention with gates."""

import torch
import torch.nn.functional as F

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(64, 64, 4, 0), (64, 64, 8, 0), (64, 32, 4, 2)]  # Chunk, columns of the state, warps, stages.


def job(kernels: Kernels, device: str, batch: int, length: int, heads: int, size: int) -> Job:
    q, k, v = torch.randn(3, batch, length, heads, size, device=device, dtype=torch.bfloat16)
    gate = F.logsigmoid(torch.randn(batch, length, heads, device=device) + 4)

    def reference() -> Result:
        state, out = torch.zeros(batch, heads, size, size, device=device), []
        for parts in zip(*(x.split(100, 1) for x in (q, k, v, gate[..., None])), strict=True):
            qs, ks, vs, gs = (x.transpose(1, 2).float() for x in parts)
            decay = gs.cumsum(2)
            out.append((qs @ ks.mT * (decay - decay.mT).exp()).tril() @ vs + qs @ state * decay.exp())
            state = state * decay[:, :, -1:].exp() + ks.mT @ (vs * (decay[:, :, -1:] - decay).exp())
        return torch.cat(out, 2).transpose(1, 2) * size**-0.5

    def call(launch: Launch, *setting: int) -> Result:
        out = torch.empty_like(v)
        launch(q, k, v, gate, out, *setting)
        return out

    return Job(
        reference, offer(call, SETTINGS, kernels.linear_attention), lambda twin: offer(call, twin.SETTINGS, twin.launch)
    )
