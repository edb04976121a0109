"""A gated activation, quantized to 8-bit floats."""

import torch
import torch.nn.functional as F

from .job import Job, Kernels, Launch, Result, offer

SETTINGS = [(16, 1, 4), (1, 8, 4), (4, 8, 8)]  # Rows, groups of 128 columns, warps.


def job(kernels: Kernels, device: str, tokens: int, width: int) -> Job:
    x = torch.randn(tokens, 2 * width, device=device, dtype=torch.bfloat16)

    def reference() -> Result:
        y = (F.silu(x[:, :width].float()) * x[:, width:]).view(tokens, -1, 128)
        scales = y.abs().amax(2, keepdim=True).clamp(min=1e-10) / 448
        return (y / scales).to(torch.float8_e4m3fn), scales

    def call(launch: Launch, *setting: int) -> Result:
        out = x.new_empty(tokens, width, dtype=torch.float8_e4m3fn)
        scales = x.new_empty(tokens, width // 128, dtype=torch.float32)
        launch(x, out, scales, *setting)
        return out, scales

    return Job(reference, offer(call, SETTINGS, kernels.silu_mul_fp8), lambda twin: offer(call, SETTINGS, twin.launch))
