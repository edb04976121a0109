"""Registers operators with PyTorch. `torch.library.custom_op` would, too, but its checks triple the time of a call."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("inlay", "DEF")


def define(name: str, parameters: str, results: int, body: Callable[..., Any]) -> Any:
    """`body` gives so many new tensors. Given fake ones, it only makes the results."""
    _library.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * results)})", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, torch.compiler.disable(body), "CompositeExplicitAutograd")
    torch.library.register_fake(f"inlay::{name}", body, lib=_library)
    return getattr(torch.ops.inlay, name).default


def with_autograd(operator: Any, save: Callable[..., None], differentiate: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the quickest way to call the operator."""
    torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_library)

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            save(ctx, inputs, output := operator(*inputs))
            return output

        backward = staticmethod(torch.autograd.function.once_differentiable(differentiate))

    def call(*inputs: Any) -> Any:
        return operator(*inputs) if torch.compiler.is_compiling() else Eager.apply(*inputs)

    return call
