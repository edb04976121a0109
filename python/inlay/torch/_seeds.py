"""Dropout's seed, which is a tensor among a custom op's inputs.

PyTorch's generator draws it on the data's device, outside the op. So PyTorch treats it as it does its own random
numbers: a CUDA graph draws it again at each replay, and a recomputed forward pass gets the same one.
"""

import torch
from torch import Tensor
from torch._functorch import config
from torch.utils.checkpoint import checkpoint

from ._operators import register


def _draw(like: Tensor) -> Tensor:
    return torch.randint(1 << 62, (), device=like.device)


# Inductor would rewrite `randint`, and lose track of its checkpoint.
_draw_op = register("draw_seed", "Tensor like", 1, _draw, torch.Tag.nondeterministic_seeded)


@torch.compiler.assume_constant_result
def _compiler_recomputes_anything() -> bool:
    return bool(config.activation_memory_budget < 1 or config.aggressive_recomputation)


def seed_for(dropout: float, seed: int | Tensor | None, data: Tensor) -> Tensor | None:
    if dropout == 0:
        return None
    if seed is not None:
        return seed if isinstance(seed, Tensor) else torch.tensor(seed, dtype=torch.int64, device="cpu")
    if torch.compiler.is_compiling() and _compiler_recomputes_anything():
        # To save memory it may draw again in the backward pass, and only a checkpoint makes it restore the generator.
        # Each draw has its own empty tensor, which keeps two of them from being merged.
        drawn: Tensor = checkpoint(
            lambda like: _draw_op(like), torch.empty((), device=data.device), use_reentrant=False
        )
        return drawn
    return _draw(data)


def split_seed(seed: Tensor | None, data: Tensor) -> tuple[int, Tensor | None]:
    """As the C API's `seed` and `device_seed`."""
    if seed is None or data.device.type == "meta" or isinstance(seed, torch._subclasses.FakeTensor):
        return 0, None
    return (0, seed) if seed.device == data.device else (int(seed), None)
