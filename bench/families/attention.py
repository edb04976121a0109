"""Attention, forward: the textbook kernel of examples/first_program.cpp, and ops::attention."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from alone import Rows, dot
from report import Goal, Row
from section import Action, Section, Throughput
from shim import BF16, Handle, Inlay

if TYPE_CHECKING:
    from race import Race


@dataclass(frozen=True)
class Attention(Throughput):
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

    def run(self, inlay: Inlay, *tensors: Handle) -> None:
        inlay.call("textbook_attention" if self.textbook else "attention", *tensors, self.causal, inlay.stream)

    def alone(self, inlay: Inlay) -> Action:
        problem = AttentionProblem(inlay, self)
        problem.run()
        problem.check()
        return problem.run

    def race(self, race: Race) -> Row:
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.nn.functional import scaled_dot_product_attention

        q, k, v, out = (race.noise(self.batch, self.heads, self.length, self.size) for _ in range(4))
        views = [race.borrow(tensor.transpose(1, 2)) for tensor in (q, k, v, out)]
        expected = scaled_dot_product_attention(q, k, v, is_causal=self.causal)

        def cudnn() -> None:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                scaled_dot_product_attention(q, k, v, is_causal=self.causal)

        def peers() -> dict[str, Action]:
            if not self.textbook:
                return {"cuDNN": cudnn}
            if not race.with_triton:
                return {}
            from peers.triton_attention import attention_launches

            launches = attention_launches(q, k, v, out, self.causal)
            return {name: race.checked(launch, out, expected) for name, launch in launches.items()}

        return race.compare(self, race.checked(lambda: self.run(race.inlay, *views), out, expected), peers)


class AttentionProblem:
    def __init__(self, inlay: Inlay, case: Attention) -> None:
        self.inlay, self.case = inlay, case
        shape = case.batch, case.length, case.heads, case.size
        self.q, self.k, self.v = (Rows(inlay, BF16, *shape) for _ in range(3))
        self.out = Rows(inlay, BF16, *shape, poison=True)

    def run(self) -> None:
        self.case.run(self.inlay, self.q.tensor, self.k.tensor, self.v.tensor, self.out.tensor)

    def expected(self, row: int) -> list[float]:
        case = self.case
        position = row // case.heads % case.length
        keys = [row + (j - position) * case.heads for j in range(position + 1 if case.causal else case.length)]
        weights = [math.exp(dot(self.q[row], self.k[key]) / math.sqrt(case.size)) for key in keys]
        return [dot(weights, column) / sum(weights) for column in zip(*(self.v[key] for key in keys), strict=True)]

    def check(self) -> None:
        self.out.check(self.expected, 1e-2)


def attention_cases(sizes: list[int], lengths: list[int], textbook: bool) -> list[Attention]:
    """16k tokens with a hidden size of 2048."""
    shapes = product(sizes, (False, True), lengths)
    return [Attention(16384 // length, length, 2048 // size, size, causal, textbook) for size, causal, length in shapes]


def small_attention_cases(sizes: list[int], textbook: bool) -> list[Attention]:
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
}
