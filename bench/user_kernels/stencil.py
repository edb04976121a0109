"""One step of the heat equation."""

from functools import partial

import torch
import torch.nn.functional as F

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(8, 128, 4), (16, 128, 8), (4, 512, 4)]  # Rows, columns, warps.
RATE = 0.125


def job(kernels: Kernels, device: str, height: int, width: int) -> Job:
    x = torch.randn(height, width, device=device)
    weights = torch.tensor([[[[0, RATE, 0], [RATE, 1 - 4 * RATE, RATE], [0, RATE, 0]]]], device=device)

    def reference() -> Result:
        p = F.pad(x, (1, 1, 1, 1))
        return x + RATE * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * x)

    def call(launch: Launch, *setting: int) -> Result:
        y = torch.empty_like(x)
        launch(x, y, RATE, *setting)
        return y

    return Job(
        reference,
        offer(call, SETTINGS, kernels.stencil),
        lambda twin: offer(call, SETTINGS, twin.launch),
        {"conv2d": partial(F.conv2d, x[None, None], weights, padding=1)},
        tolerance=1e-3,  # cuDNN may round to tf32.
    )
