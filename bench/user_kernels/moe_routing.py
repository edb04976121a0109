"""The router of a mixture of experts, by `topk` and by rounds of `argmax`."""

import torch

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(8, 4), (16, 4), (32, 8)]  # Rows, warps.
EXPERTS, K = 256, 8


def job(kernels: Kernels, device: str, tokens: int, variant: str) -> Job:
    ranks = torch.rand(tokens, EXPERTS, device=device).argsort(1)  # So that there are no ties.
    logits = ranks * (0.01 + 0.1 * torch.rand(tokens, 1, device=device))
    by_rounds = int(variant == "argmax")

    def reference() -> Result:
        weights, ids = logits.softmax(1).topk(K)
        return weights / weights.sum(1, keepdim=True), ids, ids.float().histc(EXPERTS, 0, EXPERTS)

    def call(launch: Launch, *setting: int) -> Result:
        weights, ids = logits.new_empty(tokens, K), logits.new_empty(tokens, K, dtype=torch.int32)
        counts = ids.new_zeros(EXPERTS)
        launch(logits, weights, ids, counts, by_rounds, *setting)
        return weights, ids, counts

    return Job(
        reference,
        offer(call, SETTINGS, kernels.moe_routing),
        lambda twin: offer(call, SETTINGS, twin.launch),
        {"softmax + topk + histc": reference},
        tolerance=1e-4,
    )
