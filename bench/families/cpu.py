"""The CPU back end beside PyTorch with as many threads, in f32. Without PyTorch it gives no figures."""

from __future__ import annotations

import importlib.util
import os
import statistics
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from families.optimizers import LR, Step
from report import Goal, Row, WrongResult
from section import Case, Section, Setup
from shim import Handle, Inlay
from timing import Action, seconds

if TYPE_CHECKING:
    from torch import Tensor

    Sides = tuple[Callable[[], Tensor | Handle], Callable[[], Tensor]]

ROUNDS, CALLS = 15, 7


def borrow(inlay: Inlay, tensor: Tensor) -> Handle:
    return inlay.borrow(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())


class OnCpu(Case):
    @abstractmethod
    def sides(self, inlay: Inlay) -> Sides:
        """inlay's call and PyTorch's, each of which gives its result."""

    def measure(self, setup: Setup) -> list[Row]:
        if setup.device != "cpu" or not importlib.util.find_spec("torch"):
            return []
        import torch

        torch.set_num_threads(len(os.sched_getaffinity(0)))
        ours, theirs = self.sides(setup.inlay)
        result, expected = ours(), theirs()
        if isinstance(result, Handle):
            result = torch.tensor(setup.inlay.read(result, expected.numel())).view_as(expected)
        if not torch.allclose(result, expected, atol=1e-4):
            raise WrongResult("the results differ")

        def rested(action: Action) -> float:
            time.sleep(0.3)  # Until the other side's threads have stopped spinning.
            return statistics.median(seconds(action) for _ in range(CALLS))

        samples = [(rested(ours), rested(theirs)) for _ in range(ROUNDS)]
        rates = [1 / statistics.median(column) for column in zip(*samples, strict=True)]
        return [Row(str(self), rates[0], "calls/s", rates[1], f"{torch.get_num_threads()} threads")]


@dataclass(frozen=True)
class Attention(OnCpu):
    """Of 8 heads and 2048 tokens. Each side has its own layout."""

    size: int
    causal: bool

    def __str__(self) -> str:
        return f"d{self.size}" + ("-causal" if self.causal else "")

    def sides(self, inlay: Inlay) -> Sides:
        import torch

        q, k, v, out = (torch.randn(1, 8, 2048, self.size) for _ in range(4))
        views = [borrow(inlay, tensor.transpose(1, 2)) for tensor in (q, k, v, out)]

        def ours() -> Tensor:
            inlay.call("attention", *views, self.causal, None)
            return out

        return ours, lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)


@dataclass(frozen=True)
class LayerNorm(OnCpu):
    """Both sides allocate their results."""

    rows: int
    width: int

    def __str__(self) -> str:
        return f"layer_norm-{self.rows}x{self.width}"

    def sides(self, inlay: Inlay) -> Sides:
        import torch

        x, weight = torch.randn(self.rows, self.width), torch.randn(self.width)
        views = [borrow(inlay, tensor) for tensor in (x, weight)]
        return lambda: inlay.make("tensor", "new_layer_norm", *views), lambda: torch.nn.functional.layer_norm(
            x, (self.width,), weight, weight
        )


@dataclass(frozen=True)
class Adam(OnCpu):
    """The peer is PyTorch's fused step."""

    side: int

    def __str__(self) -> str:
        return f"adam-{self.side}^2"

    def sides(self, inlay: Inlay) -> Sides:
        import torch

        own, gradient = torch.randn(self.side, self.side), torch.randn(self.side, self.side)
        peers = own.clone()
        peers.grad = gradient
        step = Step("Adam", ()).bind(inlay, [borrow(inlay, own)], [borrow(inlay, gradient)])
        optimizer = torch.optim.Adam([peers], LR, fused=True)
        return lambda: (step(), own)[1], lambda: (optimizer.step(), peers)[1]


SECTIONS = {
    "cpu_attention": Section(
        "attention, over PyTorch",
        Goal(0.7, 1.2),
        [],
        [Attention(size, causal) for size in (64, 128) for causal in (False, True)],
    ),
    "cpu_streams": Section(
        "LayerNorm and Adam, over PyTorch",
        Goal(1.0, 1.5),
        [],
        [LayerNorm(2048, 768), LayerNorm(8192, 1024), LayerNorm(4096, 4096), Adam(1024), Adam(4096)],
    ),
}
