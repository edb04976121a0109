"""A plain product through tiles of pointers."""

from .job import Job, Kernels, Result, noise, offer

SETTINGS = [(128, 256, 64, 8), (128, 128, 64, 8), (128, 128, 32, 4)]  # Rows, columns, depth, warps.


def job(kernels: Kernels, device: str, m: int, n: int, k: int, variant: str) -> Job:
    a, b = noise(device, m, k), noise(device, k, n, scale=k**-0.5)
    wrap = variant == "wrapped"

    def ours(*setting: int) -> Result:
        c = a.new_empty(m, n)
        kernels.pointers(a, b, c, wrap, *setting)
        return c

    return Job(
        lambda: a.float() @ b.float(),
        offer(ours, SETTINGS),
        lambda twin: twin.calls(a, b, wrap),
        {"cuBLAS": lambda: a @ b},
    )
