"""One piece of work, and the calls that do it: inlay's, Triton's and a library's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch

Result: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
Call = Callable[[], Result]  # Does the whole job, and allocates its result.
Calls = dict[str, Call]  # By the name of the setting, or of the library.
Launch = Callable[..., None]
Setting = Sequence[int]
Kernels = Any  # What `inlay.load` gives.


@dataclass(frozen=True)
class Job:
    reference: Call
    inlay: Calls
    triton: Callable[[Any], Calls]  # Takes the twin's module, which can be imported only where there is Triton.
    library: Calls = field(default_factory=dict)
    tolerance: float = 1e-2  # For the error's norm over the reference's.


def offer(function: Callable[..., Result], settings: Iterable[Setting], *leading: object) -> Calls:
    """Gives a call of `function(*leading, *setting)` for each setting."""
    return {str(setting): partial(function, *leading, *setting) for setting in settings}


def noise(device: str, *shape: int, scale: float = 1.0) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=scale)
