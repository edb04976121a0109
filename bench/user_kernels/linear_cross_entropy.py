"""A language model's last product and its loss, fused."""

import torch
import torch.nn.functional as F

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(4, 128, 256, 8), (4, 128, 128, 8), (8, 256, 128, 8)]  # Splits, rows, columns, warps.


def job(kernels: Kernels, device: str, tokens: int, width: int, vocabulary: int) -> Job:
    x = torch.randn(tokens, width, device=device, dtype=torch.bfloat16)
    w = torch.randn(vocabulary, width, device=device, dtype=torch.bfloat16).mul_(3 * width**-0.5)
    labels = torch.randint(vocabulary, (tokens,), device=device)

    def reference() -> Result:
        logits = (x.float() @ part.float().T for part in w.split(4096))
        return torch.stack([p.logsumexp(1) for p in logits]).logsumexp(0) - (x.float() * w[labels].float()).sum(1)

    def call(launch: Launch, splits: int, *setting: int) -> Result:
        parts, losses = torch.empty(2, splits, tokens, device=device), torch.empty(tokens, device=device)
        launch(x, w, labels, parts, losses, *setting)
        return losses

    return Job(
        reference,
        offer(call, SETTINGS, kernels.linear_cross_entropy),
        lambda twin: offer(call, twin.SETTINGS, twin.launch),
        {"linear + cross_entropy": lambda: F.cross_entropy(F.linear(x, w), labels, reduction="none")},
        tolerance=5e-3,
    )
