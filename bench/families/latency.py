"""The host's costs: a kernel's first call in a new process, and a warm launch.

Run as a module, this file is such a new process, and prints its times as JSON.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from families.attention import Attention, AttentionProblem
from report import Goal, Row, WrongResult
from section import Case, Section, Setup, in_new_process, with_caches_in
from shim import F32, Inlay
from timing import median_seconds, seconds

LENGTH, SIZE = 1024, 128
ELEMENTS = 1024
# Triton's processes take seconds each, so it has one for each state of the cache.
PROCESSES = {"inlay": 3, "triton": 1}


def first_calls(inlay: Inlay) -> dict[str, float]:
    """An elementwise kernel goes first, as it does for Triton, and bears what a process pays only once."""
    x = inlay.upload([0] * ELEMENTS, F32, [ELEMENTS])
    problems = {
        name: AttentionProblem(inlay, Attention(1, LENGTH, 1, SIZE, causal=True, textbook=name == "textbook"))
        for name in ("textbook", "ops::attention")
    }
    inlay.synchronize()
    times = {"elementwise": seconds(lambda: inlay.call("increment", x, 1, False))}
    for name, problem in problems.items():
        times[name] = seconds(problem.run) + seconds(inlay.synchronize)
    for problem in problems.values():
        problem.check()
    return times


@cache
def first_call_milliseconds(who: str, library: Path, device: str) -> dict[bool, dict[str, float]]:
    """Medians for each kernel, keyed by whether an earlier process had filled the cache."""
    samples: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    for _ in range(PROCESSES[who]):
        with tempfile.TemporaryDirectory() as folder:
            for cached in (False, True):
                line = in_new_process("families.latency", [who, str(library), device], with_caches_in(folder))
                samples[cached].append(json.loads(line))
    return {
        cached: {kernel: 1e3 * statistics.median(run[kernel] for run in runs) for kernel in runs[0]}
        for cached, runs in samples.items()
    }


@dataclass(frozen=True)
class FirstCall(Case):
    cached: bool

    def __str__(self) -> str:
        return "disk-cache" if self.cached else "cold"

    def measure(self, setup: Setup) -> list[Row]:
        ours, note = first_call_milliseconds("inlay", setup.library, setup.device)[self.cached], ""
        try:
            peer = (
                first_call_milliseconds("triton", setup.library, setup.device)[self.cached] if setup.with_triton else {}
            )
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            peer, note = {}, f"THE PEER FAILED: {error}"
        opening = Row(
            "elementwise", ours["elementwise"], "ms", peer.get("elementwise"), note or "first in its process", False
        )
        return [opening] + [
            Row(name, ours[name], "ms", peer.get("attention")) for name in ("textbook", "ops::attention")
        ]


@dataclass(frozen=True)
class WarmLaunch(Case):
    launches: int

    def __str__(self) -> str:
        return "elementwise"

    def measure(self, setup: Setup) -> list[Row]:
        inlay = setup.inlay
        x, rounds = inlay.upload([0] * ELEMENTS, F32, [ELEMENTS]), 9
        loops = [
            partial(inlay.call, "increment", x, self.launches, bare)
            for bare in ([False, True] if inlay.is_cuda else [False])
        ]
        microseconds = [1e6 * total / self.launches for total in median_seconds(loops, rounds)]
        if set(inlay.read(x, ELEMENTS)) != {(1 + rounds) * len(loops) * self.launches}:
            raise WrongResult("not every launch added 1 to every element")
        return [Row(str(self), microseconds[0], "us", microseconds[1] if inlay.is_cuda else None)]


@dataclass(frozen=True)
class WarmAttention(Case):
    """The GPU takes longer than the host, so only the launches are timed, in bursts that its queue has room for."""

    launches = 200

    def __str__(self) -> str:
        return "ops::attention"

    def measure(self, setup: Setup) -> list[Row]:
        inlay = setup.inlay
        problem = AttentionProblem(inlay, Attention(1, 128, 1, SIZE, causal=True))
        x, tensors = inlay.upload([0] * ELEMENTS, F32, [ELEMENTS]), (problem.q, problem.k, problem.v, problem.out)

        def microseconds(name: str, *arguments: object) -> float:
            time = seconds(lambda: inlay.call(name, *arguments, self.launches))
            inlay.synchronize()
            return 1e6 * time / self.launches

        samples = [
            (microseconds("enqueue_attention", *(rows.tensor for rows in tensors)), microseconds("enqueue_bare", x))
            for _ in range(51)
        ]
        problem.check()
        ours, bare = map(statistics.median, zip(*samples, strict=True))
        return [Row(str(self), ours, "us", bare)]


SECTIONS = {
    "compile": Section(
        "first call with empty caches, over Triton", Goal(0.75, 0.4), [FirstCall(False)], [FirstCall(False)]
    ),
    "cached": Section(
        "first call from the disk cache", Goal(2, 0.5, absolute=True), [FirstCall(True)], [FirstCall(True)]
    ),
    "launch": Section("warm launch, over cuLaunchKernel", Goal(1.15, 1.0), [WarmLaunch(5000)], [WarmLaunch(500)]),
    "launch_attention": Section("warm call, over cuLaunchKernel", Goal(1.8, 1.2), [WarmAttention()], []),
}


def main(who: str, library: str, device: str) -> None:
    if who == "inlay":
        print(json.dumps(first_calls(Inlay(Path(library), device))))
    else:
        from peers import triton_attention

        print(json.dumps(triton_attention.first_calls(device, LENGTH, SIZE)))


if __name__ == "__main__":
    main(*sys.argv[1:])
