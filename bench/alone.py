"""Checks and times inlay without peers, on any device. Sampled results are checked against plain Python."""

import math
import random
import statistics
from collections.abc import Callable, Sequence

from cases import AdamW, Attention, LayerNorm, Matmul, Throughput, WrongResult
from report import Row, rate_row
from shim import BF16, F32, Handle, Inlay
from timing import median_seconds

CALLS_PER_SAMPLE = 3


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
        for row in (0, count - 1, *random.sample(range(count), 6)):
            wanted = expected(row)
            if (error := math.dist(self[row], wanted) / math.hypot(*wanted)) > tolerance:
                raise WrongResult(f"row {row} has a relative error of {error:.2g}")


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


class AttentionProblem:
    def __init__(self, inlay: Inlay, case: Attention) -> None:
        self.inlay, self.case = inlay, case
        shape = case.batch, case.length, case.heads, case.size
        self.q, self.k, self.v = (Rows(inlay, BF16, *shape) for _ in range(3))
        self.out = Rows(inlay, BF16, *shape, poison=True)

    def run(self) -> None:
        self.inlay.attention(
            self.q.tensor, self.k.tensor, self.v.tensor, self.out.tensor, self.case.causal, self.case.textbook
        )

    def expected(self, row: int) -> list[float]:
        case = self.case
        position = row // case.heads % case.length
        keys = [row + (j - position) * case.heads for j in range(position + 1 if case.causal else case.length)]
        weights = [math.exp(dot(self.q[row], self.k[key]) / math.sqrt(case.size)) for key in keys]
        return [dot(weights, column) / sum(weights) for column in zip(*(self.v[key] for key in keys), strict=True)]

    def check(self) -> None:
        self.out.check(self.expected, 1e-2)


def attention(inlay: Inlay, case: Attention) -> Callable[[], None]:
    problem = AttentionProblem(inlay, case)
    problem.run()
    problem.check()
    return problem.run


def matmul(inlay: Inlay, case: Matmul) -> Callable[[], None]:
    a, b = Rows(inlay, BF16, case.m, case.k), Rows(inlay, BF16, case.n, case.k)
    c = Rows(inlay, BF16, case.m, case.n, poison=True)

    def run() -> None:
        inlay.matmul(a.tensor, b.tensor, c.tensor)

    run()
    c.check(lambda i: [dot(a[i], b[j]) for j in range(case.n)], 1e-2)
    return run


def layer_norm(inlay: Inlay, case: LayerNorm) -> Callable[[], None]:
    x, out = Rows(inlay, BF16, case.rows, case.width), Rows(inlay, BF16, case.rows, case.width, poison=True)
    weight, bias = Rows(inlay, BF16, case.width), Rows(inlay, BF16, case.width)

    def run() -> None:
        inlay.layer_norm(x.tensor, weight.tensor, bias.tensor, out.tensor)

    def expected(row: int) -> list[float]:
        mean, deviation = statistics.fmean(x[row]), math.sqrt(statistics.pvariance(x[row]) + 1e-5)
        return [(value - mean) / deviation * w + b for value, w, b in zip(x[row], weight[0], bias[0], strict=True)]

    run()
    out.check(expected, 1e-2)
    return run


def adamw(inlay: Inlay, case: AdamW) -> Callable[[], None]:
    parameter, gradient = (Rows(inlay, F32, case.rows, case.width) for _ in range(2))
    optimizer, before = inlay.adamw(parameter.tensor, case.lr, case.weight_decay), parameter.values

    def run() -> None:
        inlay.step(optimizer, gradient.tensor)

    def after_one_step(row: int) -> list[float]:
        """The corrected averages of a first step are g and its square."""
        pairs = enumerate(gradient[row], row * case.width)
        return [before[i] * (1 - case.lr * case.weight_decay) - case.lr * g / (abs(g) + 1e-8) for i, g in pairs]

    run()
    parameter.check(after_one_step, 1e-5)
    return run


def checked(inlay: Inlay, case: Throughput) -> Callable[[], None]:
    match case:
        case Attention():
            return attention(inlay, case)
        case Matmul():
            return matmul(inlay, case)
        case LayerNorm():
            return layer_norm(inlay, case)
        case AdamW():
            return adamw(inlay, case)
    raise TypeError(case)


def measure(inlay: Inlay, case: Throughput) -> Row:
    run = checked(inlay, case)

    def sample() -> None:
        for _ in range(CALLS_PER_SAMPLE):
            run()
        inlay.synchronize()

    return rate_row(case, median_seconds([sample], rounds=5)[0] / CALLS_PER_SAMPLE)
