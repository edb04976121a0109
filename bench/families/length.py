"""How a kernel's first call grows with its length: tracing, compiling, `ptxas` and loading."""

import os
import uuid
from dataclasses import dataclass
from unittest import mock

from report import Goal, Row, WrongResult
from section import Case, Section, Setup
from shim import BF16, F32, Inlay
from timing import seconds

SIDE, ROWS = 64, 8
FACTOR = 10


def first_call_milliseconds(inlay: Inlay, kind: str, steps: int) -> float:
    ones = inlay.upload([1] * (steps + SIDE) * SIDE, BF16, [steps + SIDE, SIDE])
    out = inlay.upload([0] * SIDE * SIDE, F32, [SIDE, SIDE])
    with mock.patch.dict(os.environ, INLAY_CACHE_SIZE="0"):
        time = seconds(lambda: inlay.call("long_kernel", uuid.uuid4().hex.encode(), kind.encode(), steps, ones, out))
    if set(inlay.read(out, SIDE * SIDE)[: ROWS * SIDE]) != {1 + steps}:
        raise WrongResult(f"not all of {steps} steps added 1")
    return 1e3 * time


@dataclass(frozen=True)
class Longer(Case):
    kind: str
    steps: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.steps}"

    def measure(self, setup: Setup) -> list[Row]:
        # The lesser of two leaves out what a process pays only once.
        short = min(first_call_milliseconds(setup.inlay, self.kind, self.steps) for _ in range(2))
        long = first_call_milliseconds(setup.inlay, self.kind, FACTOR * self.steps)
        return [Row(str(self), long, "ms", short)]


STEPS = {"elementwise": 100, "accesses": 30, "reductions": 20, "products": 5, "loops": 20, "branches": 30}

SECTIONS = {
    "length": Section(
        "first call of a kernel ten times as long, over that of the short one",
        Goal(15, 10),
        [Longer(kind, steps) for kind, steps in STEPS.items()],
        [Longer(kind, 2) for kind in STEPS],
    )
}
