"""Makes a function of tensors into an operator of PyTorch's, which all its transforms and compilers understand.

PyTorch's dispatcher takes longer to reach a Python function than a kernel takes to launch. So a call goes through it
only if something there has to see the call, and otherwise straight to the function.
"""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from .._c import Error, NotPlain
from ._batching import batching_rule
from ._plans import replayed

library = torch.library.Library("inlay", "DEF")

_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None), bool, int, float, str, tuple, list, torch.dtype])


def register(name: str, parameters: str, results: int, body: Callable[..., Any], *tags: torch.Tag) -> Any:
    """Gives the bare operator. `body` returns so many new tensors, any of which may be None.

    It also gets fake tensors, and what it does must depend on nothing but its arguments.
    """
    schema = f"{name}({parameters}) -> ({', '.join(['Tensor'] * results)})"
    library.define(schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    # Looking for a plan calls `body` once more, which would draw one more random number.
    quick = body if torch.Tag.nondeterministic_seeded in tags else replayed(body)
    library.impl(name, torch.compiler.disable(lambda *inputs: quick(*inputs)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"inlay::{name}", body, lib=library)
    return getattr(torch.ops.inlay, name).default


def _has_tangent(value: object) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def autocast_to(value: Any) -> Any:
    """What autocast makes of an operand of a product."""
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.element_size() not in (2, 4):
        return value
    kind = value.device.type
    return value.to(torch.get_autocast_dtype(kind)) if kind != "meta" and torch.is_autocast_enabled(kind) else value


def _with_autograd(
    operator: Any,
    body: Callable[..., Any],
    save: Callable[..., None],
    differentiate: Callable[..., Any],
    hidden: Sequence[int],
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Gives the quickest way to record a call of `body`, and the way to call the operator under `torch.func`."""

    def save_with_all_results(ctx: Any, inputs: Any, output: Any) -> None:
        save(ctx, inputs, output)
        if hidden:
            ctx.mark_non_differentiable(*[output[place] for place in hidden if output[place] is not None])

    torch.library.register_autograd(operator, differentiate, setup_context=save_with_all_results, lib=library)

    quick = replayed(body)
    shown = itemgetter(*(-1 if place in hidden else place for place in range(len(operator._schema.returns))))

    def forward(ctx: Any, *inputs: Any) -> Any:
        save(ctx, inputs, output := quick(*inputs))
        return shown((*output, None)) if hidden else output

    def function(**methods: Callable[..., Any]) -> Any:
        members = {name: staticmethod(method) for name, method in methods.items()} | {"generate_vmap_rule": True}
        return type(f"inlay_{operator._opname}", (torch.autograd.Function,), members)

    direct = function(forward=forward, backward=differentiate)
    direct._backward_cls.apply = differentiate  # PyTorch's own looks `backward` up, and then calls it.
    transformable = function(
        forward=lambda *inputs: operator(*inputs), setup_context=save_with_all_results, backward=differentiate
    )
    # `Function.apply` only prepares for `torch.func` before it calls its base's.
    recorded = super(torch.autograd.Function, direct).apply  # type: ignore[misc]
    return recorded, torch.compiler.allow_in_graph(lambda *inputs: transformable.apply(*inputs))


def define(
    name: str,
    parameters: str,
    results: int,
    body: Callable[..., Any],
    *,
    save: Callable[..., None] = lambda ctx, inputs, output: None,
    differentiate: Callable[..., Any] | str | None = None,
    hidden: Sequence[int] = (),
    infer: Callable[..., Any] | None = None,
    autocast: str = "",
    rows: str = "",
    batch: str = "",
    shared: str = "",
) -> Callable[..., Any]:
    """Registers `inlay::NAME`, and gives the function by which to call it, with all its arguments by position.

    `save` and `differentiate` are the `setup_context` and `backward` of a `torch.autograd.Function`. An operator with
    no derivative raises an error in the backward pass, and `differentiate` may be its message.

    `hidden` has the places of the results that only the backward pass reads, and a call may give None for those. An
    eager call that needs no gradient runs `infer`, if there is one, which need not make them.

    The other options list names of parameters. Autocast casts those in `autocast`. For the rest, see `batching_rule`.
    """
    operator = register(name, parameters, results, body)
    names = [argument.name for argument in operator._schema.arguments]
    casts = [each in autocast.split() for each in names]
    # Only the dispatcher's autograd sees the tensors in a list.
    lists = [
        place for place, each in enumerate(operator._schema.arguments) if re.search(r"List.*Tensor", str(each.type))
    ]

    def refuse(*_: Any) -> None:
        raise Error(differentiate or f"{name} has no derivative")

    recorded, transformed, unrecorded = operator, operator, replayed(infer or body)
    if not operator._schema.is_mutable:
        backward = differentiate if callable(differentiate) else refuse
        recorded, transformed = _with_autograd(operator, body, save, backward, hidden)
        rule = batching_rule(operator, names, rows.split(), batch.split(), shared.split())
        torch.library.register_vmap(operator, rule, lib=library)

    def call(*arguments: Any) -> Any:
        inputs: Sequence[Any] = arguments
        # A compiled operator would drop a tangent without a word.
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            raise Error("inlay's ops have no forward-mode derivative")
        if autocast and _is_any_autocast_enabled():
            inputs = [autocast_to(each) if is_cast else each for each, is_cast in zip(inputs, casts, strict=True)]
        if _are_functorch_transforms_active():
            return transformed(*inputs)
        is_watched = is_compiling() or _len_torch_dispatch_stack() or _is_tracing()
        if is_watched or (lists and any(inputs[place] for place in lists)) or not _PLAIN.issuperset(map(type, inputs)):
            return operator(*inputs)
        try:
            return recorded(*inputs) if is_grad_enabled() and _any_requires_grad(*inputs) else unrecorded(*inputs)
        except NotPlain:
            return operator(*inputs)

    return call
