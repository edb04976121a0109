"""Checks inlay without peers, on any device: sampled results against plain Python."""

import math
import random
from collections.abc import Callable, Sequence

from report import WrongResult
from shim import Handle, Inlay


class Rows:
    """A tensor of random values or of NaN, and a copy on the host, indexed by row of the last axis."""

    def __init__(self, inlay: Inlay, dtype: int, *shape: int, poison: bool = False) -> None:
        self.inlay, self.elements, self.width = inlay, math.prod(shape), shape[-1]
        # Multiples of 1/64 below 2 are exact in bf16.
        levels = [math.nan] if poison else [step / 64 for step in range(-127, 128)]
        self.values = random.choices(levels, k=self.elements)
        self.tensor: Handle = inlay.upload(self.values, dtype, shape)

    def __getitem__(self, row: int) -> list[float]:
        return self.values[row * self.width : (row + 1) * self.width]

    def check(self, expected: Callable[[int], Sequence[float]], tolerance: float) -> None:
        self.values = self.inlay.read(self.tensor, self.elements)
        if not all(map(math.isfinite, self.values)):
            raise WrongResult("some of the output is unwritten or not finite")
        count = self.elements // self.width
        for row in (0, count - 1, *random.choices(range(count), k=6)):
            wanted = expected(row)
            if (error := math.dist(self[row], wanted) / math.hypot(*wanted)) > tolerance:
                raise WrongResult(f"row {row} has a relative error of {error:.2g}")


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))
