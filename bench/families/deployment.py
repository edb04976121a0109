"""First calls from a bundle, and lookups among many kernels.

Run as a module, this file is a new process that makes one first call, and prints its time.
"""

import math
import os
import secrets
import statistics
import subprocess
import sys
from ctypes import byref, c_double
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from alone import Rows
from families.attention import Attention, AttentionProblem
from report import Goal, Row, WrongResult
from section import Case, Section, Setup, in_new_process, with_caches_in
from shim import BF16, F32, Inlay
from timing import seconds

PROCESSES = 7
OPS = {
    "layer_norm": ["--rows", "1024", "--width", "768"],
    "attention": ["--batch", "1", "--length", "1024", "--heads", "1", "--size", "128", "--causal"],
}


def first_call(inlay: Inlay, op: str, bundle: str) -> float:
    """Of the process's first kernel, from before the bundle is opened to the result."""
    if op == "attention":
        problem = AttentionProblem(inlay, Attention(1, 1024, 1, 128, causal=True))
    else:
        x, weight, out = Rows(inlay, BF16, 1024, 768), Rows(inlay, BF16, 768), Rows(inlay, BF16, 1024, 768, poison=True)

    def call() -> None:
        if bundle:
            inlay.call("load_bundle", os.fsencode(bundle))
        if op == "attention":
            problem.run()
        else:
            inlay.call("layer_norm", x.tensor, weight.tensor, out.tensor)
        inlay.synchronize()

    def normalized(row: int) -> list[float]:
        mean, spread = statistics.fmean(x[row]), math.sqrt(statistics.pvariance(x[row]) + 1e-5)
        return [(value - mean) / spread * w + w for value, w in zip(x[row], weight[0], strict=True)]

    inlay.synchronize()
    time = seconds(call)
    if op == "attention":
        problem.check()
    else:
        out.check(normalized, 1e-2)
    return time


def first_call_milliseconds(setup: Setup, op: str, bundle: str, variables: dict[str, str]) -> float:
    arguments = [str(setup.library), setup.device, op, bundle]
    return 1e3 * float(in_new_process("families.deployment", arguments, variables))


@dataclass(frozen=True)
class FromBundle(Case):
    op: str

    def __str__(self) -> str:
        return self.op

    def measure(self, setup: Setup) -> list[Row]:
        with TemporaryDirectory() as folder:
            bundle, command = f"{folder}/ops.bundle", setup.library.parents[1] / "bin" / "inlay"
            words = [word for op, options in OPS.items() for word in (op, *options)]
            subprocess.run(
                [str(command), "bundle", "--target", "sm_80,sm_90a,spirv", "--out", bundle, *words],
                check=True,
                capture_output=True,
            )
            no_cache = {"INLAY_CACHE_SIZE": "0", "CUDA_CACHE_DISABLE": "1"}
            times = [first_call_milliseconds(setup, self.op, bundle, no_cache) for _ in range(PROCESSES)]
        return [Row(self.op, statistics.median(times), "ms")]


@dataclass(frozen=True)
class AmongEntries(Case):
    """A first call from a disk cache of so many entries. The peer is one of 10."""

    count: int
    processes: int

    def __str__(self) -> str:
        return f"{self.count}-entries"

    def measure(self, setup: Setup) -> list[Row]:
        with TemporaryDirectory() as many, TemporaryDirectory() as few:

            def call(folder: str) -> float:
                return first_call_milliseconds(setup, "layer_norm", "", with_caches_in(folder))

            for folder, count in ((many, self.count), (few, 10)):
                call(folder)
                (entry,) = Path(folder, "kernels").iterdir()
                for _ in range(count - 1):
                    entry.with_stem(secrets.token_hex(16)).write_bytes(entry.read_bytes())
            times = zip(*((call(many), call(few)) for _ in range(self.processes)), strict=True)
        ours, peer = map(statistics.median, times)
        return [Row(str(self), ours, "ms", peer)]


@dataclass(frozen=True)
class AmongSpecializations(Case):
    """A warm launch of a kernel that has so many. The peer has 10."""

    count: int
    launches = 5000

    def __str__(self) -> str:
        return f"{self.count}-specializations"

    def measure(self, setup: Setup) -> list[Row]:
        def microseconds(count: int) -> float:
            x, time = setup.inlay.upload([0], F32, [1]), c_double()
            setup.inlay.call("specializations", x, count, self.launches, byref(time))
            if setup.inlay.read(x, 1) != [count + self.launches]:
                raise WrongResult("not every launch added 1")
            return 1e6 * time.value / self.launches

        times = zip(*((microseconds(self.count), microseconds(10)) for _ in range(7)), strict=True)
        ours, peer = map(statistics.median, times)
        return [Row(str(self), ours, "us", peer)]


SECTIONS = {
    "bundled": Section("first call from a bundle", Goal(1.5, 0.3, absolute=True), [FromBundle(op) for op in OPS], []),
    "lookups": Section(
        "among 10,000, over among 10",
        Goal(1.1, 1.0),
        [AmongEntries(10_000, PROCESSES), AmongSpecializations(10_000)],
        [AmongSpecializations(1000)],
    ),
}

if __name__ == "__main__":
    print(first_call(Inlay(Path(sys.argv[1]), sys.argv[2]), *sys.argv[3:]))
