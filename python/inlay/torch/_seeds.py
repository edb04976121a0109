"""Dropout's seed, which goes through a custom op as a tensor of the host so that `torch.compile` draws it anew."""

import torch
from torch import Tensor

from .._c import Error


def seed_for(dropout: float, seed: int | None) -> Tensor | None:
    if dropout == 0:
        return None
    if seed is not None:
        return torch.tensor(seed, dtype=torch.int64, device="cpu")
    return torch.randint(1 << 62, (), device="cpu")


def value_of(seed: Tensor | None, data: Tensor) -> int:
    if seed is None or data.is_meta or isinstance(seed, torch._subclasses.FakeTensor):
        return 0
    if data.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Error("dropout cannot be captured in a CUDA graph, as each replay would drop the same elements")
    return int(seed)
