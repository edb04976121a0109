"""Skinny and deep products. Both sides leave the zeroing, or the second pass, to PyTorch."""

import torch

from .job import Job, Kernels, Result, noise, offer

# Whether by atomics, splits, rows, columns, depth, warps.
SKINNY = [(True, 4, 16, 64, 128, 4), (True, 8, 16, 128, 128, 4), (False, 4, 16, 64, 256, 4)]
DEEP = [(True, 8, 128, 128, 64, 8), (True, 16, 128, 256, 64, 8), (False, 8, 128, 128, 64, 8)]


def job(kernels: Kernels, device: str, m: int, n: int, k: int) -> Job:
    x, w = noise(device, m, k), noise(device, n, k, scale=k**-0.5)

    def ours(atomic: bool, splits: int, *setting: int) -> Result:
        y = torch.zeros(m, n, device=device) if atomic else torch.empty(splits, m, n, device=device)
        kernels.split_k(x, w, y, splits, *setting)
        return y if atomic else y.sum(0)

    return Job(
        lambda: x.float() @ w.float().t(),
        offer(ours, SKINNY if m <= 16 else DEEP),
        lambda twin: twin.calls(x, w),
        {"cuBLAS": lambda: torch.mm(x, w.t(), out_dtype=torch.float32)},
    )
