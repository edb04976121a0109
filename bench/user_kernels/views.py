"""A plain product with unaligned rows in the result, with unaligned rows in the operands, and in tiles of 96 rows."""

from .job import Job, Kernels, Result, noise, offer

# Rows, columns, depth, warps.
SETTINGS = {
    "": [(128, 256, 64, 8), (128, 128, 64, 8), (128, 128, 32, 4)],
    "rows96": [(96, 256, 64, 8), (96, 192, 64, 12), (96, 128, 64, 4)],
}


def job(kernels: Kernels, device: str, m: int, n: int, k: int, variant: str = "") -> Job:
    x, w = noise(device, m, k), noise(device, n, k, scale=k**-0.5)

    def ours(*setting: int) -> Result:
        y = x.new_empty(m, n)
        kernels.views(x, w, y, *setting)
        return y

    return Job(
        lambda: x.float() @ w.float().t(),
        offer(ours, SETTINGS[variant]),
        lambda twin: twin.calls(x, w),
        {"cuBLAS": lambda: x @ w.t()},
    )
