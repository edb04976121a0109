"""Many small products, by a `dot` of rank 3, and by one of rank 2 in each program."""

from .job import Job, Kernels, Result, noise, offer

# The matrices of a program, and warps.
SETTINGS = {
    ("rank3", 16): [(8, 4), (16, 8), (4, 4)],
    ("rank3", 64): [(1, 4), (2, 4), (4, 8)],
    ("rank2", 64): [(0, 4), (0, 2), (0, 8)],
}


def job(kernels: Kernels, device: str, batch: int, size: int, variant: str) -> Job:
    a, b = noise(device, batch, size, size), noise(device, batch, size, size)
    settings = SETTINGS[variant, size]

    def ours(*setting: int) -> Result:
        c = a.new_empty(a.shape)
        kernels.batched(a, b, c, *setting)
        return c

    return Job(
        lambda: a.float() @ b.float(),
        offer(ours, settings),
        lambda twin: twin.calls(a, b, settings),
        {"bmm": lambda: a.bmm(b)},
    )
