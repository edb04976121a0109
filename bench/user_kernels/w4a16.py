"""Products with 4-bit weights, in decoding and in prefill."""

from functools import cache

import torch

from .job import Calls, Job, Kernels, Result, noise, offer

# Rows, columns, depth, whether the weights are the left operand, warps.
DECODE = [(16, 64, 128, True, 4), (16, 128, 128, True, 8), (16, 64, 128, False, 4)]
PREFILL = [(256, 128, 64, True, 8), (128, 128, 128, True, 8), (128, 128, 64, False, 8)]


def job(kernels: Kernels, device: str, m: int, n: int, k: int, variant: str = "") -> Job:
    x, scales = noise(device, m, k), noise(device, n, k // 128, scale=0.01).abs()
    packed = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    levels = torch.stack([packed & 15, packed >> 4], 2).view(n, -1, 128).to(torch.int8) - 8
    w = (levels * scales[:, :, None]).view(n, k)

    def ours(*setting: int) -> Result:
        y = x.new_empty(m, n)
        kernels.w4a16(x, packed, scales, y, variant == "halved", *setting)
        return y

    @cache
    def repacked() -> tuple[torch.Tensor, int, torch.Tensor]:
        scales_and_zeros = torch.stack([scales.t(), torch.zeros_like(scales.t())], 2).contiguous()
        return torch._convert_weight_to_int4pack(packed << 4 | packed >> 4, 8), 128, scales_and_zeros

    library: Calls = {"cuBLAS in bf16": lambda: x @ w.t()}
    if m <= 16:
        library["int4pack_mm"] = lambda: torch._weight_int4pack_mm(x, *repacked())
    return Job(
        lambda: x.float() @ w.float().t(),
        offer(ours, DECODE if m <= 16 else PREFILL),
        lambda twin: twin.calls(x, packed, scales),
        library,
    )
