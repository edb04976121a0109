"""The library's optimizer, bound to the tensors that are in a PyTorch optimizer's `state`.

The library works on those very tensors, by their addresses. A binding keeps none of them alive, so memory that leaves
`state` is free at once. Each step looks them up again, and the binding is good only while all lie where they did.
"""

from collections.abc import Mapping
from ctypes import c_void_p
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import _c
from .._call import TorchCall
from .._tensor import capsule_pointer
from ..optimizer import Group, Handle, layouts_of

Rule = tuple[str, dict[str, Any]]
State = Mapping[Tensor, Mapping[str, Any]]


class Member(NamedTuple):
    parameter: Tensor
    names: tuple[str, ...]  # Of its entries in `state`, in the library's order.
    hidden_count: Tensor | None  # In place of an entry "step", for a rule that has none in PyTorch.


def refuse_sparse(gradient: Tensor) -> None:
    if gradient.is_sparse:
        raise _c.Error("inlay's optimizers take no sparse gradients")


def _export(gradient: Tensor) -> object:
    """Of what `Call.address` checks, a gradient under `no_grad` needs only this."""
    if gradient.is_sparse or gradient.is_neg():
        refuse_sparse(gradient)
        gradient = gradient.resolve_neg()
    return to_dlpack(gradient)


class Binding:
    """The parameters of one device, group by group."""

    def __init__(self, groups: list[list[Member]], rules: list[Rule], state: State) -> None:
        self._members, self._rules = [member for group in groups for member in group], list(rules)
        self._parameters = [member.parameter for member in self._members]
        ends = accumulate((len(member.names) for member in self._members), initial=len(self._members))
        self._places = [slice(*bounds) for bounds in pairwise(ends)]  # Of each one's entries, among the `_tensors`.
        tensors = self._tensors(state)
        self._layouts = layouts_of(tensors)
        states = [
            tensors[place] if member.hidden_count is None else [member.hidden_count, *tensors[place]]
            for member, place in zip(self._members, self._places, strict=True)
        ]
        described = [
            Group([each.parameter for each in group], *rule) for group, rule in zip(groups, rules, strict=True)
        ]
        self._handle = Handle(TorchCall(tensors[0], None), described, states)

    def _tensors(self, state: State) -> list[Tensor]:
        tensors = self._parameters.copy()
        for parameter, names, _ in self._members:
            entries: Any = state.get(parameter)
            for name in names:
                tensors.append(entries[name])
        return tensors

    def look_up(self, state: State) -> list[Tensor] | None:
        """The parameters and then their entries in `state`, or None if one of them is not as it was."""
        try:
            tensors = self._tensors(state)
            return tensors if layouts_of(tensors) == self._layouts else None
        except (KeyError, TypeError):  # An entry is missing, or is no tensor.
            return None

    def step(self, tensors: list[Tensor], rules: list[Rule], max_grad_norm: float, **options: Tensor) -> None:
        """`tensors` are from `look_up`."""
        for number, rule in enumerate(rules):
            if rule != self._rules[number]:
                self._handle.set_rule(*rule, number)
                self._rules[number] = rule
        capsules = [None if (gradient := each.grad) is None else _export(gradient) for each in self._parameters]
        addresses = [None if each is None else capsule_pointer(each, b"dltensor") for each in capsules]
        call = TorchCall(tensors[0], None)
        moved = {name: tensor.to(call.device) for name, tensor in options.items()}
        self._handle.step(call, _c.array(c_void_p, addresses), max_grad_norm, **moved)
        if None in addresses:
            stepped = [number for number, address in enumerate(addresses) if address is not None]
            tensors = [each for number in stepped for each in (tensors[number], *tensors[self._places[number]])]
        torch.autograd.graph.increment_version(tensors)
