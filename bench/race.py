"""Checks inlay against PyTorch on a CUDA device, and times it alternately with its peers on the same memory."""

import ctypes
import statistics
from collections.abc import Callable
from typing import Protocol

import torch

from report import Row, WrongResult
from shim import Handle, Inlay
from timing import Action

Peers = Callable[[], dict[str, Action]]

ROUNDS = 15
SHORT_SECONDS, SHORT_ROUNDS = 30e-6, 105  # One launch's time varies by about a microsecond.
FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 2_000_000


class Rated(Protocol):
    """A case that turns its time and its peer's into a row of the report."""

    def row(self, seconds: float, peer_seconds: float | None = None, note: str = "") -> Row: ...


class Race:
    def __init__(self, inlay: Inlay, with_triton: bool) -> None:
        self.inlay, self.with_triton = inlay, with_triton
        torch.cuda.set_device(inlay.device)
        inlay.stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.flush = torch.empty(FLUSH_BYTES, dtype=torch.int8, device=inlay.device)

    def noise(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=self.inlay.device)

    def borrow(self, tensor: torch.Tensor) -> Handle:
        return self.inlay.borrow(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())

    def check(self, result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
        """The norm catches an error that is everywhere, and the maximum one in a few elements. NaN fails both."""
        expected = expected.float()
        difference = result.float() - expected
        overall, worst = (
            float(difference.norm() / expected.norm()),
            float(difference.abs().max() / expected.abs().max()),
        )
        if not (overall < tolerance and worst < 3 * tolerance):
            raise WrongResult(f"the relative error is {overall:.2g} overall and {worst:.2g} at worst")

    def checked(self, action: Action, result: torch.Tensor, expected: torch.Tensor) -> Action:
        result.fill_(float("nan"))
        action()
        self.check(result, expected, 1e-2)
        return action

    def median_seconds(self, actions: dict[str, Action]) -> dict[str, float]:
        """The actions alternate, so that a drifting clock slows all alike."""
        for action in 2 * list(actions.values()):
            action()
        medians = self.medians_of(actions, ROUNDS)
        return self.medians_of(actions, SHORT_ROUNDS) if min(medians.values()) < SHORT_SECONDS else medians

    def medians_of(self, actions: dict[str, Action], rounds: int) -> dict[str, float]:
        events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in actions}
        for _ in range(rounds):
            for name, action in actions.items():
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                # Reading empties the L2 without leaving dirty lines. The sleep lets the host enqueue all that is timed.
                self.flush.sum(dtype=torch.int8)
                torch.cuda._sleep(HEAD_START_CYCLES)
                start.record()
                action()
                end.record()
                events[name].append((start, end))
        torch.cuda.synchronize()
        return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) / 1e3 for name, pairs in events.items()}

    def compare(self, case: Rated, ours: Action, make_peers: Peers) -> Row:
        """The peer's figure is that of its best configuration. If the peer fails, inlay is still timed."""
        note = ""
        try:
            peers = make_peers()
            for peer in peers.values():
                peer()
        except Exception as error:
            peers, note = {}, f"THE PEER FAILED: {error!r}"
        seconds = self.median_seconds({"inlay": ours, **peers})
        best = min(peers, key=lambda name: seconds[name], default="")
        return case.row(seconds["inlay"], seconds.get(best), best if len(peers) > 1 else note)

    def copy(self, traffic: int) -> dict[str, Action]:
        """A peer that reads and writes `traffic` bytes in all."""
        source, target = (self.noise(traffic // 8, dtype=torch.float32) for _ in range(2))
        return {"copy": lambda: target.copy_(source)}
