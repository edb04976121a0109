"""A small GPT learns the text of examples/ for 200 steps, through the Python package. Times are the host's."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from report import Goal, Row, WrongResult
from section import Case, Section, Setup

ROUNDS, STEPS = 20, 10


@dataclass(frozen=True)
class Training(Case):
    compiled: bool

    def __str__(self) -> str:
        return "compiled" if self.compiled else "eager"

    def measure(self, setup: Setup) -> list[Row]:
        if self.compiled and not setup.with_triton:
            return []
        setup.find_package()
        import torch

        import inlay.torch
        from peers.torch_gpt import BACKENDS, BATCH, LENGTH, Trainer

        sources = sorted((Path(__file__).resolve().parents[2] / "examples").glob("*.cpp"))
        text = torch.tensor(list(b"".join(map(Path.read_bytes, sources))), device=setup.device).unfold(0, LENGTH + 1, 1)
        trainers = {"inlay": Trainer(inlay.torch, setup.device, self.compiled)}
        trainers |= {
            name: Trainer(None, setup.device, self.compiled, name) for name in list(BACKENDS)[: 2 - self.compiled]
        }
        times: dict[str, list[float]] = {name: [] for name in trainers}
        for _ in range(ROUNDS):
            batches = text[torch.randint(len(text), (STEPS, BATCH))]
            for name, trainer in trainers.items():
                torch.cuda.synchronize()
                start = time.perf_counter()
                for batch in batches:
                    trainer.step(batch)
                torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) / STEPS)

        seconds = {name: statistics.median(samples) for name, samples in times.items()}
        best = min(seconds.keys() - {"inlay"}, key=seconds.__getitem__)
        ours, theirs = (torch.stack(trainers[name].losses) for name in ("inlay", best))
        apart = float((ours / theirs - 1).abs().max())
        note = (
            f"{best}; the loss goes from {ours[0]:.3f} to {ours[-1]:.3f} / {theirs[-1]:.3f}, at most {apart:.2%} apart"
        )
        if not (apart < 0.02 and ours[-1] < 0.6 * ours[0]):
            raise WrongResult(note)
        return [Row(str(self), 1 / seconds["inlay"], "steps/s", 1 / seconds[best], note, has_goal=not self.compiled)]


SECTIONS = {"training": Section("a small GPT, over PyTorch", Goal(1.0, 1.15), [Training(False), Training(True)], [])}
