"""Optimizers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from alone import Rows
from report import Goal, Row
from section import Action, Section, Streaming
from shim import F32, Inlay

if TYPE_CHECKING:
    from race import Race


@dataclass(frozen=True)
class AdamW(Streaming):
    rows: int
    width: int
    lr = 0.1
    weight_decay = 0.1

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"

    @property
    def traffic(self) -> int:
        """The parameter and both averages are read and written, and the gradient is read."""
        return self.rows * self.width * 28

    def alone(self, inlay: Inlay) -> Action:
        parameter, gradient = (Rows(inlay, F32, self.rows, self.width) for _ in range(2))
        optimizer, before = (
            inlay.make("optimizer", "adamw", parameter.tensor, self.lr, self.weight_decay),
            parameter.values,
        )

        def run() -> None:
            inlay.call("step", optimizer, gradient.tensor, inlay.stream)

        def after_one_step(row: int) -> list[float]:
            """The corrected averages of a first step are g and its square."""
            pairs = enumerate(gradient[row], row * self.width)
            return [before[i] * (1 - self.lr * self.weight_decay) - self.lr * g / (abs(g) + 1e-8) for i, g in pairs]

        run()
        parameter.check(after_one_step, 1e-5)
        return run

    def race(self, race: Race) -> Row:
        import torch

        start, gradient = (race.noise(self.rows, self.width, dtype=torch.float32) for _ in range(2))
        parameter, expected, gradient_view = start.clone(), start.clone(), race.borrow(gradient)
        optimizer = race.inlay.make("optimizer", "adamw", race.borrow(parameter), self.lr, self.weight_decay)
        reference = torch.optim.AdamW([expected], lr=self.lr, weight_decay=self.weight_decay)
        expected.grad = gradient
        for _ in range(3):
            gradient.normal_()
            race.inlay.call("step", optimizer, gradient_view, race.inlay.stream)
            reference.step()
        race.check(parameter - start, expected - start, 1e-4)
        return race.compare(
            self,
            lambda: race.inlay.call("step", optimizer, gradient_view, race.inlay.stream),
            lambda: race.copy(self.traffic),
        )


SECTIONS = {
    "adamw": Section("AdamW, over a copy of as many bytes", Goal(0.93, 1.0), [AdamW(4096, 4096)], [AdamW(1024, 1024)]),
}
