"""A group norm and SiLU of square images, with channels last."""

from functools import partial

import torch
import torch.nn.functional as F

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(64, 4, 0), (128, 8, 0), (32, 4, 3)]  # Pixels, warps, stages.
GROUPS = 32


def job(kernels: Kernels, device: str, images: int, side: int, width: int) -> Job:
    x = torch.randn(images, side * side, width, device=device, dtype=torch.float16)
    x = x * x.new_empty(images, 1, width).uniform_(0.5, 2) + x.new_empty(images, 1, width).normal_()
    gain, bias = x.new_empty(2, width).normal_()

    def library(dtype: torch.dtype) -> Result:
        nchw = x.to(dtype).view(images, side, side, width).permute(0, 3, 1, 2)
        return F.silu(F.group_norm(nchw, GROUPS, gain.to(dtype), bias.to(dtype))).permute(0, 2, 3, 1)

    def call(launch: Launch, *setting: int) -> Result:
        sums, y = torch.zeros(images, GROUPS, 2, device=device), torch.empty_like(x)
        launch(x, sums, gain, bias, y, *setting)
        return y

    return Job(
        partial(library, torch.float32),
        offer(call, SETTINGS, kernels.group_norm),
        lambda twin: offer(call, SETTINGS, twin.launch),
        {"group_norm + silu": partial(library, x.dtype)},
        tolerance=2e-3,
    )
