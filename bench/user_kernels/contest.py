"""Checks the calls of a job, and times those that are right."""

import math
from collections.abc import Callable

import torch

from race import Race
from report import WrongResult

from .job import Call, Calls, Job, Result

PIECE = 1 << 22  # Results are compared in pieces, so that their copies in f64 stay small.


def relative_error(result: Result, expected: Result) -> float:
    if isinstance(expected, tuple):
        return max(relative_error(*pair) for pair in zip(result, expected, strict=True))
    assert isinstance(result, torch.Tensor)
    pieces = zip(result.reshape(-1).split(PIECE), expected.reshape(-1).split(PIECE), strict=True)
    norms = [(float((got.double() - want.double()).norm()), float(want.double().norm())) for got, want in pieces]
    difference, whole = (math.hypot(*column) for column in zip(*norms, strict=True))
    return math.inf if math.isnan(difference) else difference / whole


def poisoned(call: Call) -> Result:
    """Makes `torch.empty` give NaNs meanwhile. It would otherwise hand out the last call's right answer."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        return call()
    finally:
        torch._C._set_deterministic_algorithms(False)


class Contest:
    def __init__(self, job: Job) -> None:
        self.expected, self.tolerance = job.reference(), job.tolerance
        self.entries: dict[tuple[str, str], Call] = {}
        self.failures: list[str] = []

    def check(self, name: str, result: Result) -> None:
        if (error := relative_error(result, self.expected)) > self.tolerance:
            raise WrongResult(f"{name} has a relative error of {error:.2g}")

    def enter(self, side: str, calls: Calls, first_call: Callable[[Call], Result] = poisoned) -> None:
        """Leaves out a call that fails, as one may whose tiles do not fit this GPU. inlay must never be wrong."""
        for name, call in calls.items():
            try:
                self.check(f"{side} {name}", first_call(call))
            except Exception as error:
                if side == "inlay" and isinstance(error, WrongResult):
                    raise
                self.failures.append(f"{side} {name} FAILED: {repr(error)[:200]}")
            else:
                self.entries[side, name] = call

    def microseconds(self, race: Race) -> dict[str, dict[str, float]]:
        """Gives the times by side, and then by setting."""
        seconds = race.median_seconds({str(key): call for key, call in self.entries.items()})
        times: dict[str, dict[str, float]] = {}
        for side, name in self.entries:
            times.setdefault(side, {})[name] = 1e6 * seconds[str((side, name))]
        return times
