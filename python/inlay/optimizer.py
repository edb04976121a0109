"""Optimizers with `f32` state, which update their parameters in place."""

import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_double, c_int, c_int64, c_void_p
from operator import attrgetter
from typing import Any, NamedTuple

from . import _c, _tensor
from ._call import Call, Result, bump_versions, is_torch
from ._tensor import SupportsDLPack

Settings = Mapping[str, float | Sequence[float]]
States = Sequence[Sequence[SupportsDLPack]]


class InlaySetting(Structure):
    _fields_ = [("name", c_char_p), ("value", c_double)]


class InlayGroup(Structure):
    _fields_ = [
        ("rule", c_char_p),
        ("settings", POINTER(InlaySetting)),
        *_c.fields(c_int, "setting_count parameter_count"),
    ]


class InlayStep(_c.Options):
    _fields_ = [
        ("gradients", POINTER(c_void_p)),
        *_c.fields(c_void_p, "grad_scale found_inf lr grad_norm"),
        ("max_grad_norm", c_double),
    ]


class Group(NamedTuple):
    """Parameters that share a rule, as in `Group([w, b], "AdamW", {"lr": 3e-4, "betas": (0.9, 0.95)})`.

    The settings are the fields of the rule's C++ struct and of `Extras`.
    """

    parameters: Sequence[SupportsDLPack]
    rule: str
    settings: Settings = {}


def _describe(rule: str, settings: Settings, parameter_count: int = 0) -> InlayGroup:
    pairs: list[tuple[str, float]] = []
    for name, value in settings.items():
        if isinstance(value, Sequence):
            pairs += [(f"{name.removesuffix('s')}{number}", each) for number, each in enumerate(value, 1)]
        else:
            pairs.append((name, value))
    fields = _c.array(InlaySetting, [InlaySetting(_c.text(name), value) for name, value in pairs])
    return InlayGroup(_c.text(rule), fields, len(pairs), parameter_count)


def layouts_of(tensors: Sequence[Any]) -> object:
    """A value that changes when the elements of one of these PyTorch tensors move. It keeps no memory alive."""
    if not tensors:
        return None
    kind = sys.modules["torch"].Tensor
    return [list(map(read, tensors)) for read in (kind.data_ptr, kind.stride, kind.numel, attrgetter("dtype"))]


class Handle:
    """The library's optimizer. It knows its tensors only by their addresses, and keeps none of them alive."""

    def __init__(self, call: Call, groups: Sequence[Group], states: States | None) -> None:
        self.pointer = c_void_p()
        parameters = call.pointers([parameter for group in groups for parameter in group.parameters], writable=True)
        described = _c.array(
            InlayGroup, [_describe(rule, settings, len(members)) for members, rule, settings in groups]
        )
        if states is None:
            _c.call("optimizer_create", parameters, len(groups), described, byref(self.pointer))
        else:
            state = call.pointers([tensor for state in states for tensor in state], writable=True)
            arguments = parameters, len(groups), described, len(state), state, byref(self.pointer)
            _c.call("optimizer_create_with_state", *arguments)
        _c.free_with(self, _c.library.inlay_optimizer_free, self.pointer)
        _c.call("synchronize", _tensor.dl_device(call.device))

    def step(self, call: Call, gradients: Any, max_grad_norm: float, **options: SupportsDLPack | None) -> None:
        """`gradients` is an array of pointers to DLTensors, and the options are the tensors of `InlayStep`."""
        addresses = {name: call.address(tensor, name == "grad_norm") for name, tensor in options.items()}
        call.run("optimizer_step", self.pointer, byref(InlayStep(gradients, max_grad_norm=max_grad_norm, **addresses)))

    def set_rule(self, rule: str, settings: Settings, group: int) -> None:
        _c.call("optimizer_set_rule", self.pointer, _c.integer(group, 32), byref(_describe(rule, settings)))


class Optimizer:
    """Updates parameters in place. They must be on one device, and are numbered through all groups.

    The optimizer allocates its state, unless `states` gives `f32` tensors for each parameter: its count of steps, which
    is one element, and then its moments. The caller initializes those, and may read or write them between steps.
    """

    def __init__(self, groups: Sequence[Group], states: States | None = None) -> None:
        self._parameters = [parameter for group in groups for parameter in group.parameters]
        if not self._parameters:
            raise _c.Error("Optimizer: there are no parameters")
        if states is not None and len(states) != len(self._parameters):
            raise _c.Error(f"Optimizer: there are {len(states)} states for {len(self._parameters)} parameters")
        self._creation = Call.like(self._parameters[0])  # Which keeps the tensors' memory.
        self._handle = Handle(self._creation, groups, states)
        self._movable: list[Any] = [tensor for tensor in self._creation.written if is_torch(tensor)]
        self._layouts = layouts_of(self._movable)
        # By the number of a parameter: the tensors through which the program sees its state.
        self._states: dict[int, list[Any]] = {number: list(state) for number, state in enumerate(states or ())}
        self._owns_state = states is None
        self._storages = [tensor.detach() for tensor in self._movable]  # In case a tensor's `data` is assigned.

    def _check_unmoved(self) -> None:
        if layouts_of(self._movable) != self._layouts:
            raise _c.Error(
                "Optimizer: the storage, strides or dtype of one of its tensors has changed; "
                "make a new optimizer, or use inlay.torch.optim"
            )

    def step(
        self,
        gradients: Sequence[SupportsDLPack | None],
        *,
        max_grad_norm: float = 0,
        grad_scale: SupportsDLPack | None = None,
        found_inf: SupportsDLPack | None = None,
        lr: SupportsDLPack | None = None,
        grad_norm: SupportsDLPack | None = None,
    ) -> None:
        """A gradient of None skips its parameter. The tensors among the options are read, or written, on the device."""
        if len(gradients) != len(self._parameters):
            raise _c.Error(f"Optimizer: there are {len(gradients)} gradients for {len(self._parameters)} parameters")
        self._check_unmoved()
        call = Call.like(self._parameters[0])
        for number, gradient in enumerate(gradients):
            if gradient is not None:
                call.written += self._parameters[number], *self._states.get(number, ())
        options = {"grad_scale": grad_scale, "found_inf": found_inf, "lr": lr, "grad_norm": grad_norm}
        self._handle.step(call, call.pointers(gradients), max_grad_norm, **options)

    def set_rule(self, rule: str, settings: Settings, group: int = 0) -> None:
        """Replaces a group's rule. A setting that is left out has its default. The moments and extras must stay."""
        self._handle.set_rule(rule, settings, group)

    def moments(self, parameter: int) -> dict[str, Result]:
        """A parameter's moments by their names. Writing to one changes the optimizer's state."""
        shared, name, managed = {}, c_char_p(), c_void_p()
        for which in itertools.count():
            arguments = _c.integer(parameter, 32), which, byref(name), byref(managed)
            _c.call("optimizer_moment", self._handle.pointer, *arguments)
            if name.value is None:
                break
            shared[name.value.decode()] = _tensor.take_over(managed)
        # The same tensors every time, since PyTorch keeps a version for each tensor and not for its memory.
        if parameter not in self._states:
            self._states[parameter] = [self._creation.view(moment) for moment in shared.values()]
        moments = self._states[parameter][0 if self._owns_state else 1 :]
        return {name: each.detach() if is_torch(each) else each for name, each in zip(shared, moments, strict=True)}

    def steps(self, parameter: int) -> int:
        """How many steps have updated a parameter. Waits for the device."""
        steps = c_int64()
        _c.call("optimizer_steps", self._handle.pointer, _c.integer(parameter, 32), byref(steps))
        return steps.value

    def set_steps(self, parameter: int, steps: int) -> None:
        call = Call.like(self._parameters[0])
        if not self._owns_state:
            call.written += self._states.get(parameter, [])[:1]
        call.run("optimizer_set_steps", self._handle.pointer, _c.integer(parameter, 32), c_int64(_c.integer(steps)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the moments and the counts of steps to a safetensors file."""
        self._check_unmoved()
        _c.call("optimizer_save", self._handle.pointer, _c.text(os.fsencode(path)))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Reads what `save` wrote. A file that is damaged, or does not fit, is refused and changes nothing."""
        self._check_unmoved()
        _c.call("optimizer_load", self._handle.pointer, _c.text(os.fsencode(path)))
        bump_versions(tensor for state in self._states.values() for tensor in state)
