"""Normalization."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

from alone import Rows
from report import Goal, Row
from section import Action, Section, Streaming
from shim import BF16, Inlay

if TYPE_CHECKING:
    from race import Race


@dataclass(frozen=True)
class LayerNorm(Streaming):
    rows: int
    width: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"

    @property
    def traffic(self) -> int:
        """A bf16 in and one out."""
        return self.rows * self.width * 4

    def alone(self, inlay: Inlay) -> Action:
        x, out = Rows(inlay, BF16, self.rows, self.width), Rows(inlay, BF16, self.rows, self.width, poison=True)
        weight, bias = Rows(inlay, BF16, self.width), Rows(inlay, BF16, self.width)

        def run() -> None:
            inlay.call("layer_norm", x.tensor, weight.tensor, bias.tensor, out.tensor, inlay.stream)

        def expected(row: int) -> list[float]:
            mean, deviation = statistics.fmean(x[row]), math.sqrt(statistics.pvariance(x[row]) + 1e-5)
            return [(value - mean) / deviation * w + b for value, w, b in zip(x[row], weight[0], bias[0], strict=True)]

        run()
        out.check(expected, 1e-2)
        return run

    def race(self, race: Race) -> Row:
        import torch

        x, out = race.noise(self.rows, self.width), race.noise(self.rows, self.width)
        weight, bias = race.noise(self.width), race.noise(self.width)
        views = [race.borrow(tensor) for tensor in (x, weight, bias, out)]
        expected = torch.nn.functional.layer_norm(x, [self.width], weight, bias)
        ours = race.checked(lambda: race.inlay.call("layer_norm", *views, race.inlay.stream), out, expected)
        return race.compare(self, ours, lambda: race.copy(self.traffic))


SECTIONS = {
    "layer_norm": Section(
        "ops::layer_norm, over a copy of as many bytes",
        Goal(0.93, 1.0),
        [LayerNorm(32768, width) for width in (768, 1024, 4096, 16384)],
        [LayerNorm(2048, 768), LayerNorm(512, 4096)],
    ),
}
