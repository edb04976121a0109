"""An embedding's lookup, and its gradient."""

from functools import partial

import torch

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(1, 1024, 4), (8, 512, 4), (32, 128, 4)]  # Rows, columns, warps.


def job(kernels: Kernels, device: str, tokens: int, vocabulary: int, width: int, variant: str) -> Job:
    table = torch.randn(vocabulary, width, device=device, dtype=torch.bfloat16)
    gradient = torch.randn(tokens, width, device=device, dtype=torch.bfloat16)
    ids = torch.randint(vocabulary, (tokens,), device=device)

    def forward(launch: Launch, *setting: int) -> Result:
        out = torch.empty_like(gradient)
        launch(table, ids, out, *setting)
        return out

    def backward(launch: Launch, *setting: int) -> Result:
        out = torch.zeros_like(table)
        launch(out, ids, gradient, *setting)
        return out

    def index_add(dtype: torch.dtype) -> Result:
        return torch.zeros_like(table, dtype=dtype).index_add_(0, ids, gradient.to(dtype))

    if variant == "forward":
        look_up = partial(torch.embedding, table, ids)
        return Job(
            look_up,
            offer(forward, SETTINGS, kernels.embedding),
            lambda twin: offer(forward, SETTINGS, partial(twin.launch, False)),
            {"embedding": look_up},
            tolerance=0,
        )
    by_sorting = partial(torch.ops.aten.embedding_dense_backward, gradient, ids, vocabulary, -1, False)
    return Job(
        partial(index_add, torch.float32),
        offer(backward, SETTINGS, kernels.embedding_backward),
        lambda twin: offer(backward, SETTINGS, partial(twin.launch, True)),
        {"index_add": partial(index_add, table.dtype), "embedding_dense_backward": by_sorting},
    )
