"""Running sums along long rows."""

from functools import partial

import torch

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(2048, 4, 0), (8192, 16, 0), (4096, 8, 3)]  # Chunk, warps, stages.


def job(kernels: Kernels, device: str, rows: int, length: int) -> Job:
    x = torch.randn(rows, length, device=device)
    library = partial(x.cumsum, 1)

    def call(launch: Launch, *setting: int) -> Result:
        y = torch.empty_like(x)
        launch(x, y, *setting)
        return y

    return Job(
        library,
        offer(call, SETTINGS, kernels.cumsum),
        lambda twin: offer(call, SETTINGS, twin.launch),
        {"cumsum": library},
        tolerance=1e-4,
    )
