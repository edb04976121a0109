"""What is measured: the shapes, how their work is counted, and the goals on an H100."""

from dataclasses import dataclass
from itertools import product


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Attention:
    batch: int
    length: int
    heads: int
    size: int
    causal: bool
    textbook: bool = False  # The kernel of examples/first_program.cpp, in place of ops::attention.

    def __str__(self) -> str:
        return f"d{self.size}-s{self.length}-{'causal' if self.causal else 'full'}"

    def rate(self, seconds: float) -> tuple[float, str]:
        flops = 4 * self.batch * self.heads * self.length**2 * self.size / (2 if self.causal else 1)
        return flops / seconds / 1e12, "TFLOP/s"


@dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def rate(self, seconds: float) -> tuple[float, str]:
        return 2 * self.m * self.n * self.k / seconds / 1e12, "TFLOP/s"


@dataclass(frozen=True)
class Streaming:
    """Work that is bound by the bytes it reads and writes."""

    rows: int
    width: int

    bytes_per_element = 0

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"

    @property
    def traffic(self) -> int:
        return self.rows * self.width * self.bytes_per_element

    def rate(self, seconds: float) -> tuple[float, str]:
        return self.traffic / seconds / 1e9, "GB/s"


class LayerNorm(Streaming):
    bytes_per_element = 4  # A bf16 in and one out.


class AdamW(Streaming):
    bytes_per_element = 28  # The parameter and both averages are read and written, and the gradient is read.
    # Large enough for a checked update to stand well above the parameter's rounding.
    lr = 0.1
    weight_decay = 0.1


@dataclass(frozen=True)
class FirstCall:
    cached: bool

    def __str__(self) -> str:
        return "disk-cache" if self.cached else "cold"


@dataclass(frozen=True)
class WarmLaunch:
    launches: int

    def __str__(self) -> str:
        return "elementwise"


Throughput = Attention | Matmul | Streaming
Case = Throughput | FirstCall | WarmLaunch


@dataclass(frozen=True)
class Goal:
    """Bounds on inlay's figure over its peer's, or on the figure itself. An aim below the must means less is better."""

    must: float
    aim: float
    absolute: bool = False
    of_mean: bool = False  # The goal is for the geometric mean of the section's ratios.


@dataclass(frozen=True)
class Section:
    title: str
    goal: Goal
    cases: list[Case]
    small_cases: list[Case]  # For a run without peers, on any device.


def attention_cases(sizes: list[int], lengths: list[int], textbook: bool) -> list[Case]:
    """16k tokens with a hidden size of 2048."""
    shapes = product(sizes, (False, True), lengths)
    return [Attention(16384 // length, length, 2048 // size, size, causal, textbook) for size, causal, length in shapes]


def small_attention_cases(sizes: list[int], textbook: bool) -> list[Case]:
    return [Attention(1, 512, 4, size, causal, textbook) for size, causal in product(sizes, (False, True))]


SECTIONS = {
    "textbook": Section(
        "attention of first_program.cpp, over Triton",
        Goal(1.05, 1.25),
        attention_cases([128], [4096, 16384], textbook=True),
        small_attention_cases([128], textbook=True),
    ),
    "attention": Section(
        "ops::attention, over cuDNN",
        Goal(0.95, 1.05, of_mean=True),
        attention_cases([64, 128], [1024, 4096, 16384], textbook=False),
        small_attention_cases([64, 128], textbook=False),
    ),
    "matmul": Section(
        "matmul.cpp, over cuBLAS",
        Goal(0.90, 1.0),
        [Matmul(4096, 4096, 4096), Matmul(8192, 8192, 8192)],
        [Matmul(1024, 1024, 1024), Matmul(1100, 520, 200)],
    ),
    "layer_norm": Section(
        "ops::layer_norm, over a copy of as many bytes",
        Goal(0.93, 1.0),
        [LayerNorm(32768, width) for width in (768, 1024, 4096, 16384)],
        [LayerNorm(2048, 768), LayerNorm(512, 4096)],
    ),
    "adamw": Section("AdamW, over a copy of as many bytes", Goal(0.93, 1.0), [AdamW(4096, 4096)], [AdamW(1024, 1024)]),
    "compile": Section(
        "first call with empty caches, over Triton", Goal(0.75, 0.4), [FirstCall(False)], [FirstCall(False)]
    ),
    "cached": Section(
        "first call from the disk cache", Goal(2, 0.5, absolute=True), [FirstCall(True)], [FirstCall(True)]
    ),
    "launch": Section("warm launch, over cuLaunchKernel", Goal(1.3, 1.05), [WarmLaunch(5000)], [WarmLaunch(500)]),
}
