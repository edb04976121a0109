"""Registers operators with PyTorch. `torch.library.custom_op` would, too, but its checks triple the time of a call."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from .._c import Error

_library = torch.library.Library("inlay", "DEF")


def define(name: str, parameters: str, results: int, body: Callable[..., Any], *tags: torch.Tag) -> Any:
    """`body` gives so many new tensors. Given fake ones, it only makes the results."""
    schema = f"{name}({parameters}) -> ({', '.join(['Tensor'] * results)})"
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    _library.impl(name, torch.compiler.disable(body), "CompositeExplicitAutograd")
    torch.library.register_fake(f"inlay::{name}", body, lib=_library)
    return getattr(torch.ops.inlay, name).default


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def with_autograd(operator: Any, save: Callable[..., None], differentiate: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the quickest way to call the operator."""
    torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_library)

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            save(ctx, inputs, output := operator(*inputs))
            return output

        backward = staticmethod(differentiate)

    def call(*inputs: Any) -> Any:
        # A compiled operator would drop a tangent without a word.
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            raise Error("inlay's ops have no forward-mode derivative")
        return operator(*inputs) if torch.compiler.is_compiling() else Eager.apply(*inputs)

    return call


def without_derivative(operator: Any, message: str) -> Callable[..., Any]:
    """Likewise for an operator whose results stay in the graph only so that differentiating them raises."""

    def refuse(*_: Any) -> None:
        raise Error(message)

    return with_autograd(operator, lambda ctx, inputs, output: None, refuse)
