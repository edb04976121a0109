"""Kernels as users write them, beside their twins in Triton and the library's call. They are in user_kernels/."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from report import Goal, Row, format_mean, format_summary, verdict
from section import Section, Setup, SlowToCompile
from timing import median_seconds

if TYPE_CHECKING:
    from user_kernels.job import Calls, Job

EACH_GOAL, PRODUCTS_GOAL, OTHERS_GOAL, LIBRARY_GOAL = Goal(0.9, 1.0), Goal(1.15, 1.4), Goal(1.05, 1.2), Goal(0.85, 1.0)
WITHOUT_PRODUCT = {"cumsum", "embedding", "group_norm", "moe_routing", "silu_mul_fp8", "stencil"}


@dataclass(frozen=True)
class Times(Row):
    """inlay's time and Triton's. The ratios are of speeds, as in the other sections."""

    over_library: float | None = None
    settings: dict[str, dict[str, float]] = field(default_factory=dict)  # Every call's time, by side.

    @property
    def ratio(self) -> float | None:
        return self.peer / self.value if self.peer else None


class ThroughHost:
    """Runs exported kernels on a device that PyTorch lacks, by copying their tensors there and back."""

    def __init__(self, kernels: Any, device: str) -> None:
        self.kernels, self.device = kernels, device

    def __getattr__(self, name: str) -> Callable[..., None]:
        return partial(self.call, getattr(self.kernels, name))

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        import torch

        import inlay

        copies = {i: inlay.from_dlpack(a).to(self.device) for i, a in enumerate(arguments) if torch.is_tensor(a)}
        function(*(copies.get(i, argument) for i, argument in enumerate(arguments)))
        for i, copy in copies.items():
            arguments[i].copy_(torch.from_dlpack(copy.to("cpu")))


@dataclass(frozen=True)
class UserKernel(SlowToCompile):
    kernel: str
    sizes: tuple[int, ...]
    variant: str = ""
    rivals_library: bool = False  # Whether it has a goal over the library too.

    def __str__(self) -> str:
        return "-".join(filter(None, [self.kernel, "x".join(map(str, self.sizes)), self.variant]))

    def job(self, setup: Setup) -> Job:
        setup.find_package()
        import torch

        import inlay

        kernels: Any = inlay.load(setup.library)
        device = setup.device
        if device.startswith("cuda") and torch.cuda.is_available():
            torch.cuda.set_device(device)
        elif device != "cpu":
            kernels, device = ThroughHost(kernels, device), "cpu"
        torch.manual_seed(0)
        module = importlib.import_module(f"user_kernels.{self.kernel}")
        return module.job(kernels, device, *self.sizes, *filter(None, [self.variant]))

    def twins(self, job: Job, setup: Setup) -> Calls:
        return job.triton(importlib.import_module(f"user_kernels.{self.kernel}_triton")) if setup.with_triton else {}

    def compile(self, setup: Setup) -> None:
        job = self.job(setup)
        for call in [*job.inlay.values(), *self.twins(job, setup).values()]:
            call()
        setup.inlay.synchronize()

    def measure(self, setup: Setup) -> list[Row]:
        if setup.with_peers:
            return [self.race(setup)]
        return [self.alone(setup)] if importlib.util.find_spec("torch") else []

    def alone(self, setup: Setup) -> Row:
        from user_kernels.contest import Contest, poisoned

        job = self.job(setup)
        contest = Contest(job)
        for setting, call in job.inlay.items():
            contest.check(f"inlay {setting}", poisoned(call))

        def sample(call: Callable[[], object]) -> None:
            call()
            setup.inlay.synchronize()

        return Row(str(self), 1e6 * min(median_seconds([partial(sample, c) for c in job.inlay.values()], 1)), "us")

    def race(self, setup: Setup) -> Row:
        from race import Race
        from user_kernels.contest import Contest

        job = self.job(setup)
        contest = Contest(job)
        contest.enter("inlay", job.inlay)
        if not contest.entries:
            raise RuntimeError("; ".join(contest.failures))
        contest.enter("Triton", self.twins(job, setup))
        contest.enter("library", job.library, lambda call: call())  # Poisoning would choose slower algorithms.
        times = contest.microseconds(Race(setup.inlay, setup.with_triton))

        best = {side: min(settings.values()) for side, settings in times.items()}
        notes, over_library = contest.failures, None
        if library := times.get("library"):
            over_library = best["library"] / best["inlay"]
            goal = f" ({verdict(over_library, LIBRARY_GOAL)})" if self.rivals_library else ""
            notes.insert(0, f"{over_library:.2f}x {min(library, key=library.__getitem__)}{goal}")
        return Times(
            str(self),
            best["inlay"],
            "us",
            best.get("Triton"),
            "; ".join(notes),
            over_library=over_library,
            settings=times,
        )


def summarize(rows: Sequence[Row]) -> Iterator[str]:
    ratios = {row.case: row.ratio for row in rows if row.ratio}
    for label, has_product, goal in ("with a product", True, PRODUCTS_GOAL), ("of the others", False, OTHERS_GOAL):
        names = [str(case) for case in CASES if (case.kernel not in WITHOUT_PRODUCT) == has_product]
        if found := [ratios[name] for name in names if name in ratios]:
            yield format_mean(found, len(names), goal, f"geometric mean {label}")
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        yield format_summary("the worst case", ratios[worst], f"{verdict(ratios[worst], EACH_GOAL)}; {worst}")


# Each module's `job` names its sizes.
CASES = [
    UserKernel("attention_backward", (32, 4096), "passes"),
    UserKernel("attention_backward", (32, 4096), "atomics"),
    UserKernel("batched", (131072, 16), "rank3"),
    UserKernel("batched", (8192, 64), "rank3"),
    UserKernel("batched", (8192, 64), "rank2"),
    UserKernel("fp8_blocks", (4096, 4096, 7168)),
    UserKernel("fp8_blocks", (128, 7168, 16384)),
    UserKernel("linear_attention", (4, 4096, 16, 128)),
    UserKernel("linear_attention", (8, 2048, 32, 64)),
    UserKernel("linear_cross_entropy", (4096, 4096, 32000)),
    UserKernel("linear_cross_entropy", (4096, 768, 50257)),
    UserKernel("moe", (4096, 8, 2, 4096, 4096), rivals_library=True),
    UserKernel("moe", (4096, 64, 6, 1536, 2048), rivals_library=True),
    UserKernel("moe", (128, 64, 8, 1536, 2048)),
    UserKernel("pointers", (4096, 4096, 4096), "wrapped", rivals_library=True),
    UserKernel("pointers", (4096, 4096, 4096), "masked", rivals_library=True),
    UserKernel("split_k", (16, 4096, 14336)),
    UserKernel("split_k", (512, 512, 65536)),
    UserKernel("views", (4001, 4099, 4104)),
    UserKernel("views", (4001, 4104, 4099)),
    UserKernel("views", (4032, 4096, 4096), "rows96", rivals_library=True),
    UserKernel("w4a16", (16, 28672, 4096)),
    UserKernel("w4a16", (16, 28672, 4096), "halved"),
    UserKernel("w4a16", (2048, 8192, 4096)),
    UserKernel("cumsum", (256, 128256)),
    UserKernel("cumsum", (512, 50257)),
    UserKernel("embedding", (32768, 32000, 1024), "forward"),
    UserKernel("embedding", (32768, 32000, 1024), "backward"),
    UserKernel("group_norm", (16, 64, 320)),
    UserKernel("group_norm", (4, 128, 512)),
    UserKernel("moe_routing", (32768,), "topk"),
    UserKernel("moe_routing", (32768,), "argmax"),
    UserKernel("silu_mul_fp8", (4096, 7168)),
    UserKernel("stencil", (4096, 8192)),
    UserKernel("stencil", (4097, 4097)),
]

SMALL_CASES = [
    UserKernel("attention_backward", (2, 256), "passes"),
    UserKernel("attention_backward", (2, 256), "atomics"),
    UserKernel("batched", (32, 16), "rank3"),
    UserKernel("batched", (32, 64), "rank3"),
    UserKernel("batched", (32, 64), "rank2"),
    UserKernel("fp8_blocks", (272, 256, 512)),
    UserKernel("fp8_blocks", (64, 256, 512)),
    UserKernel("linear_attention", (1, 200, 2, 128)),
    UserKernel("linear_attention", (2, 130, 2, 64)),
    UserKernel("linear_cross_entropy", (136, 128, 1301)),
    UserKernel("moe", (300, 4, 2, 320, 256)),
    UserKernel("moe", (20, 4, 2, 320, 256)),
    UserKernel("pointers", (200, 272, 144), "wrapped"),
    UserKernel("pointers", (200, 272, 144), "masked"),
    UserKernel("split_k", (16, 192, 1088)),
    UserKernel("split_k", (144, 192, 1088)),
    UserKernel("views", (161, 259, 264)),
    UserKernel("views", (161, 264, 259)),
    UserKernel("views", (192, 256, 256), "rows96"),
    UserKernel("w4a16", (16, 192, 1024)),
    UserKernel("w4a16", (16, 192, 1024), "halved"),
    UserKernel("w4a16", (300, 192, 1024)),
    UserKernel("cumsum", (3, 20000)),
    UserKernel("cumsum", (2, 9001)),
    UserKernel("embedding", (45, 50, 1040), "forward"),
    UserKernel("embedding", (45, 50, 1040), "backward"),
    UserKernel("group_norm", (2, 24, 320)),
    UserKernel("moe_routing", (37,), "topk"),
    UserKernel("moe_routing", (37,), "argmax"),
    UserKernel("silu_mul_fp8", (19, 1536)),
    UserKernel("stencil", (20, 528)),
    UserKernel("stencil", (19, 131)),
]

SECTIONS = {
    "user_kernels": Section(
        "kernels as users write them, over Triton", EACH_GOAL, CASES, SMALL_CASES, summarize=summarize
    )
}
