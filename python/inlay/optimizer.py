"""Optimizers with `f32` state, which update their parameters in place."""

import itertools
import os
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import NamedTuple

from . import _c, _tensor
from ._call import Call, Result
from ._tensor import SupportsDLPack

Settings = Mapping[str, float | Sequence[float]]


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
    """`Group([w, b], "AdamW", {"lr": 3e-4, "betas": (0.9, 0.95)})`, with the names of <inlay/ops/rules.h>."""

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


class Optimizer:
    """Parameters are on one device, and are numbered through all groups."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._parameters = [parameter for group in groups for parameter in group.parameters]
        if not self._parameters:
            raise _c.Error("Optimizer: there are no parameters")
        self._handle, self._creation = c_void_p(), Call.like(self._parameters[0])  # Which keeps their memory.
        described = [_describe(group.rule, group.settings, len(group.parameters)) for group in groups]
        pointers = self._creation.pointers(self._parameters, writable=True)
        _c.call("optimizer_create", pointers, len(groups), _c.array(InlayGroup, described), byref(self._handle))
        _c.free_with(self, _c.library.inlay_optimizer_free, self._handle)
        _c.call("synchronize", _tensor.dl_device(self._creation.device))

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
        call = Call.like(self._parameters[0])
        tensors = *map(call.address, (grad_scale, found_inf, lr)), call.address(grad_norm, writable=True)
        call.run("optimizer_step", self._handle, byref(InlayStep(call.pointers(gradients), *tensors, max_grad_norm)))

    def set_rule(self, rule: str, settings: Settings, group: int = 0) -> None:
        """For later steps. A setting that is left out has its default, and the moments must stay the same."""
        _c.call("optimizer_set_rule", self._handle, _c.integer(group, 32), byref(_describe(rule, settings)))

    def moments(self, parameter: int) -> dict[str, Result]:
        """By their names, sharing the optimizer's memory."""
        moments, name, managed = {}, c_char_p(), c_void_p()
        for which in itertools.count():
            _c.call("optimizer_moment", self._handle, _c.integer(parameter, 32), which, byref(name), byref(managed))
            if name.value is None:
                break
            moments[name.value.decode()] = self._creation.view(_tensor.take_over(managed))
        return moments

    def steps(self, parameter: int) -> int:
        """Waits for the device."""
        steps = c_int64()
        _c.call("optimizer_steps", self._handle, _c.integer(parameter, 32), byref(steps))
        return steps.value

    def set_steps(self, parameter: int, steps: int) -> None:
        call = Call.like(self._parameters[0])
        call.run("optimizer_set_steps", self._handle, _c.integer(parameter, 32), c_int64(_c.integer(steps)))

    def save(self, path: str | os.PathLike[str]) -> None:
        _c.call("optimizer_save", self._handle, _c.text(os.fsencode(path)))

    def load(self, path: str | os.PathLike[str]) -> None:
        _c.call("optimizer_load", self._handle, _c.text(os.fsencode(path)))
