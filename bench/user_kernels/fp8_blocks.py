"""Products of 8-bit floats with scales by blocks, at DeepSeek-V3's sizes."""

import torch

from .job import Job, Kernels, Result, noise, offer

# Rows, columns, warps.
DECODE = [(64, 64, 4), (128, 64, 8), (64, 128, 4)]
PREFILL = [(128, 128, 8), (128, 64, 4), (64, 128, 4)]


def job(kernels: Kernels, device: str, m: int, n: int, k: int) -> Job:
    x, w = (noise(device, rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    x_scales = (torch.rand(k // 128, m, device=device) + 0.5).t()  # By columns, as cuBLAS wants them.
    w_scales = (torch.rand(n // 128, k // 128, device=device) + 0.5) * k**-0.5

    def reference() -> Result:
        wide = w.float().view(-1, 128, k // 128, 128).mul_(w_scales[:, None, :, None]).view(n, k)
        return x.float().view(m, -1, 128).mul_(x_scales[:, :, None]).view(m, k) @ wide.t()

    def ours(*setting: int) -> Result:
        y = torch.empty(m, n, dtype=torch.bfloat16, device=device)
        kernels.fp8_blocks(x, w, x_scales, w_scales, y, *setting)
        return y

    return Job(
        reference,
        offer(ours, DECODE if m <= 128 else PREFILL),
        lambda twin: twin.calls(x, w, x_scales, w_scales),
        {"scaled_mm": lambda: torch._scaled_mm(x, w.t(), x_scales, w_scales.t(), out_dtype=torch.bfloat16)},
    )
