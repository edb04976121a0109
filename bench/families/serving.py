"""Attention as models are served: packed sequences, windows and softcaps, and decoding over a paged cache."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from report import Goal, Row
from section import Case, Section, Setup
from timing import Action

if TYPE_CHECKING:
    from race import Race


def start_race(setup: Setup) -> Race:
    from race import Race

    return Race(setup.inlay, setup.with_triton)


def speeds(race: Race, name: str, work: float, unit: str, ours: Action, peers: dict[str, Action]) -> list[Row]:
    """A row for each peer. The goal is for the first."""
    seconds = race.median_seconds({"inlay": ours, **peers})
    rows = [
        Row(
            name,
            work / seconds["inlay"],
            unit,
            work / seconds[peer],
            f"{1e6 * seconds['inlay']:.0f} us; {peer} {1e6 * seconds[peer]:.0f} us",
        )
        for peer in peers
    ]
    return [replace(row, has_goal=i == 0) for i, row in enumerate(rows)] or [Row(name, work / seconds["inlay"], unit)]


@dataclass(frozen=True)
class Packed(Case):
    """Sequences of 0.2 to 1.0 times `longest`, in one fused QKV tensor."""

    sequences: int
    longest: int
    heads: int
    size: int

    def __str__(self) -> str:
        return f"{self.sequences}x{self.longest}-d{self.size}"

    def measure(self, setup: Setup) -> list[Row]:
        import torch

        race = start_race(setup)
        lengths = torch.linspace(0.2 * self.longest, self.longest, self.sequences).int().to(setup.device)
        starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
        q, k, v = race.noise(int(starts[-1]), 3, self.heads, self.size).unbind(1)
        out = race.noise(*q.shape)
        views = [race.borrow(tensor) for tensor in (q, k, v, out, starts)]
        padded = race.noise(self.sequences, self.longest, 3, self.heads, self.size).permute(2, 0, 3, 1, 4)
        is_token = torch.arange(self.longest, device=q.device) < lengths[:, None]
        padding = torch.where(is_token, 0.0, -1e4).to(q.dtype)[:, None, None]

        def flash() -> torch.Tensor:
            limits = self.longest, self.longest
            result: torch.Tensor = torch.ops.aten._flash_attention_forward(
                q, k, v, starts, starts, *limits, 0.0, False, False
            )[0]
            return result

        def unfused() -> torch.Tensor:
            scores = padded[0] @ padded[1].mT / self.size**0.5 + padding
            return (scores.softmax(-1) @ padded[2]).transpose(1, 2).flatten(2)

        ours = race.checked(lambda: race.inlay.call("packed_attention", *views, race.inlay.stream), out, flash())
        work = 4 * self.heads * self.size * int((lengths.long() ** 2).sum()) / 1e12
        return speeds(race, str(self), work, "TFLOP/s", ours, {"FlashAttention 2": flash, "padded PyTorch": unfused})


@dataclass(frozen=True)
class Variant(Case):
    """One sequence, with 16 heads of 128."""

    length: int
    window: int = 0  # The keys that a query sees, up to its own.
    softcap: float = 0.0

    def __str__(self) -> str:
        return f"s{self.length}-" + (f"window{self.window}" if self.window else f"softcap{self.softcap:g}")

    def measure(self, setup: Setup) -> list[Row]:
        import torch
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        race = start_race(setup)
        q, k, v, out = (race.noise(1, 16, self.length, 128) for _ in range(4))
        views = [race.borrow(tensor.transpose(1, 2)) for tensor in (q, k, v, out)]
        window, softcap = self.window, self.softcap

        def sees(_batch: object, _head: object, i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
            return (j <= i) & (i - j < window)

        def capped(score: torch.Tensor, _batch: object, _head: object, _i: object, _j: object) -> torch.Tensor:
            return softcap * torch.tanh(score / softcap)

        def ours() -> None:
            race.inlay.call("variant_attention", *views, window, softcap, race.inlay.stream)

        positions = torch.arange(self.length, device=q.device)
        scores = q[0, -1].float() @ k[0, -1].float().T / 128**0.5
        scores = (
            scores.masked_fill(~sees(0, 0, positions[:, None], positions), -torch.inf)
            if window
            else capped(scores, 0, 0, 0, 0)
        )
        race.checked(ours, out[0, -1], scores.softmax(-1) @ v[0, -1].float())

        peers: dict[str, Action] = {}
        if race.with_triton:
            mask = create_block_mask(sees, None, None, self.length, self.length, device=q.device) if window else None
            flex = torch.compile(flex_attention, dynamic=False)
            peers["FlexAttention"] = lambda: flex(q, k, v, None if window else capped, mask)
        pairs = window * (self.length - (window - 1) / 2) if window else self.length**2
        return speeds(race, str(self), 4 * 16 * 128 * pairs / 1e12, "TFLOP/s", ours, peers)


@dataclass(frozen=True)
class Decode(Case):
    """One query of 32 heads on 8, of size 128. The pages of 16 keys lie in random order."""

    batch: int
    keys: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.keys}"

    def measure(self, setup: Setup) -> list[Row]:
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.nn.functional import scaled_dot_product_attention

        race = start_race(setup)
        q, out = (race.noise(self.batch, 1, 32, 128) for _ in range(2))
        table = torch.randperm(self.batch * self.keys // 16, device=q.device).int().view(self.batch, -1)
        lengths = torch.full((self.batch,), self.keys, dtype=torch.int32, device=q.device)
        pages = [race.noise(table.numel(), 16, 8, 128) for _ in range(2)]
        k, v = (cache[table.long()].flatten(1, 2).transpose(1, 2).contiguous() for cache in pages)
        heads = q.view(self.batch, 32, 1, 128)
        views = [race.borrow(tensor) for tensor in (q, *pages, out, lengths, table)]

        def cudnn() -> torch.Tensor:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return scaled_dot_product_attention(heads, k, v, enable_gqa=True)

        ours = race.checked(lambda: race.inlay.call("decode", *views, race.inlay.stream), out, cudnn().transpose(1, 2))
        return speeds(race, str(self), 2 * k.nbytes / 1e9, "GB/s", ours, {"cuDNN": cudnn})


SECTIONS = {
    "packed": Section("packed ops::attention, over FlashAttention 2", Goal(1.25, 1.6), [Packed(16, 1024, 12, 64)], []),
    "variants": Section(
        "ops::attention, over compiled FlexAttention",
        Goal(1.1, 1.4),
        [Variant(16384, window=1024), Variant(16384, softcap=50.0)],
        [],
    ),
    "decode": Section(
        "paged ops::attention_decode, over cuDNN's contiguous",
        Goal(0.92, 1.05),
        [Decode(1, 32768), Decode(16, 8192), Decode(64, 2048)],
        [],
    ),
}
