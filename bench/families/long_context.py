"""A KV cache under a budget: 32 heads on 8, of size 128. Times are the host's, up to the result."""

from __future__ import annotations

from ctypes import byref, c_int
from dataclasses import dataclass

from report import Goal, Row
from section import Case, Section, Setup
from timing import Action, median_seconds

HEADS, KEY_HEADS, SIZE = 32, 8, 128


@dataclass(frozen=True)
class Step(Case):
    """Appends the last `queries` keys, and attends. A decoding step's peer only copies the host's keys to the GPU."""

    length: int
    queries: int
    mebibytes: int

    def __str__(self) -> str:
        return f"{self.length >> 10}k-in-{self.mebibytes}M"

    def measure(self, setup: Setup) -> list[Row]:
        import torch

        from race import Race

        race, inlay = Race(setup.inlay, setup.with_triton), setup.inlay
        q, out, expected = (race.noise(1, self.length, HEADS, SIZE) for _ in range(3))
        k, v = (race.noise(1, self.length, KEY_HEADS, SIZE) for _ in range(2))
        on_device = c_int()
        cache = inlay.make("kv_cache", "kv_cache", race.borrow(k), self.mebibytes, byref(on_device))
        inlay.call("kv_step", cache, *map(race.borrow, (q[:, -1:], k, v, out[:, -1:])))
        last = [race.borrow(tensor[:, -self.queries :]) for tensor in (q, k, v, out, expected)]
        keys = [race.borrow(tensor) for tensor in (k, v)]

        def resident() -> None:
            inlay.call("attention", last[0], *keys, last[4], True, None)

        resident()
        step = race.checked(
            lambda: inlay.call("kv_step", cache, *last[:4]), out[:, -self.queries :], expected[:, -self.queries :]
        )
        spilled = torch.empty(2, self.length - on_device.value, KEY_HEADS, SIZE, dtype=k.dtype, pin_memory=True)
        landing = torch.empty_like(spilled, device=inlay.device)

        def awaited(action: Action) -> Action:
            def run() -> None:
                action()
                inlay.synchronize()

            return run

        peer = resident if self.queries > 1 else lambda: landing.copy_(spilled, non_blocking=True)
        ours, theirs = median_seconds([awaited(step), awaited(peer)], rounds=9)
        note = f"{ours * 1e3:.2f} / {theirs * 1e3:.2f} ms; {1 - on_device.value / self.length:.1%} on the host"
        return [Row(str(self), self.queries / ours, "tok/s", self.queries / theirs, note)]


SECTIONS = {
    "kv_decode": Section(
        "decoding, over copying the host's keys", Goal(1.0, 2.0), [Step(1 << 18, 1, 308), Step(1 << 16, 1, 102)], []
    ),
    "kv_prefill": Section(
        "prefill, over ops::attention on resident keys",
        Goal(0.8, 1.0),
        [Step(1 << 16, 1 << 16, 256), Step(1 << 16, 1 << 16, 102)],
        [],
    ),
}
