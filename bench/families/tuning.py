"""Tuning a matrix product among 16 candidates, with empty caches.

Run as a module, this file is a new process that does so, and prints its seconds and those of the winner's product.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from report import Goal, Row
from section import Case, Section, Setup, in_new_process, with_caches_in
from shim import Inlay, integers
from timing import seconds

SIZE = 4096

# Rows, columns, depth, warps and stages.
CANDIDATES = [
    (rows, columns, depth, warps, stages)
    for (rows, columns, warps), depth, stages in product(
        ((64, 128, 4), (128, 64, 4), (128, 128, 8), (128, 256, 8)), (32, 64), (3, 4)
    )
]


def tune(who: str, inlay: Inlay) -> tuple[float, float]:
    from race import Race

    race = Race(inlay, with_triton=True)
    a, b, c = (race.noise(SIZE, SIZE) for _ in range(3))
    expected, views = a @ b.T, [race.borrow(tensor) for tensor in (a, b, c)]
    if who == "inlay":
        table = integers([number for candidate in CANDIDATES for number in candidate])

        def run() -> None:
            inlay.call("tuned_matmul", *views, table, len(CANDIDATES))
    else:
        from peers.triton_matmul import tuned

        run = tuned(a, b, c, CANDIDATES)

    inlay.synchronize()
    time = seconds(run) + seconds(inlay.synchronize)
    race.check(c, expected, 1e-2)
    return time, race.median_seconds({"winner": run})["winner"]


class Tuning(Case):
    def __str__(self) -> str:
        return f"{len(CANDIDATES)}-candidates"

    def measure(self, setup: Setup) -> list[Row]:
        def times(who: str) -> list[float]:
            with TemporaryDirectory() as folder:
                line = in_new_process(
                    "families.tuning", [who, str(setup.library), setup.device], with_caches_in(folder)
                )
            return [float(word) for word in line.split()]

        ours, peer = times("inlay"), times("triton") if setup.with_triton else None
        return [
            Row(str(self), ours[0], "s", peer[0] if peer else None),
            Row("the winner's product", 1e3 * ours[1], "ms", 1e3 * peer[1] if peer else None, has_goal=False),
        ]


SECTIONS = {"tuning": Section("tuning matmul, over Triton", Goal(0.25, 0.1), [Tuning()], [])}

if __name__ == "__main__":
    print(*tune(sys.argv[1], Inlay(Path(sys.argv[2]), sys.argv[3])))
