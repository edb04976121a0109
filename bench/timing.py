"""Timing by the host's clock."""

import statistics
import time
from collections.abc import Callable, Sequence

Action = Callable[[], object]


def seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(actions: Sequence[Action], rounds: int = 9) -> list[float]:
    """The actions alternate, after one round of warming up."""
    samples = [[seconds(action) for action in actions] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]
