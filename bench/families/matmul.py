"""A matrix product in the language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from alone import Rows, dot
from report import Goal, Row
from section import Section, Throughput
from shim import BF16, Inlay
from timing import Action

if TYPE_CHECKING:
    from race import Race


@dataclass(frozen=True)
class Matmul(Throughput):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def rate(self, seconds: float) -> tuple[float, str]:
        return 2 * self.m * self.n * self.k / seconds / 1e12, "TFLOP/s"

    def alone(self, inlay: Inlay) -> Action:
        a, b = Rows(inlay, BF16, self.m, self.k), Rows(inlay, BF16, self.n, self.k)
        c = Rows(inlay, BF16, self.m, self.n, poison=True)

        def run() -> None:
            inlay.call("matmul", a.tensor, b.tensor, c.tensor, inlay.stream)

        run()
        c.check(lambda i: [dot(a[i], b[j]) for j in range(self.n)], 1e-2)
        return run

    def race(self, race: Race) -> Row:
        import torch

        a, b, c = race.noise(self.m, self.k), race.noise(self.n, self.k), race.noise(self.m, self.n)
        views = [race.borrow(tensor) for tensor in (a, b, c)]
        ours = race.checked(lambda: race.inlay.call("matmul", *views, race.inlay.stream), c, a @ b.T)
        return race.compare(self, ours, lambda: {"cuBLAS": lambda: torch.mm(a, b.T, out=c)})


@dataclass(frozen=True)
class EightBitMatmul(Matmul):
    """f8e4m3 to bf16. cuBLAS also moves its sums to f32 as it goes, which is its default."""

    def race(self, race: Race) -> Row:
        import torch

        a, b = (race.noise(rows, self.k).to(torch.float8_e4m3fn) for rows in (self.m, self.n))
        c, one = race.noise(self.m, self.n), torch.ones((), device=a.device)
        views = [race.borrow(tensor) for tensor in (a, b, c)]
        expected = a.bfloat16() @ b.bfloat16().T
        ours = race.checked(lambda: race.inlay.call("matmul", *views, race.inlay.stream), c, expected)
        return race.compare(
            self, ours, lambda: {"cuBLAS": lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype)}
        )


SECTIONS = {
    "matmul": Section(
        "matmul.cpp, over cuBLAS",
        Goal(0.90, 1.0),
        [Matmul(4096, 4096, 4096), Matmul(8192, 8192, 8192)],
        [Matmul(1024, 1024, 1024), Matmul(1100, 520, 200)],
    ),
    "matmul_f8": Section("the same in f8e4m3, over cuBLAS", Goal(0.8, 1.0), [EightBitMatmul(8192, 8192, 8192)], []),
}
