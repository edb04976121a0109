"""A user's own C++ functions, which a shared library has as `inlay::Export`s."""

import ctypes
import itertools
import numbers
import os
from collections.abc import Callable
from ctypes import Structure, c_bool, c_double, c_int, c_int64, c_void_p
from functools import partial
from typing import Any

from . import _c
from ._call import Call, bump_versions
from ._tensor import best_device


class InlayArgument(Structure):
    NONE, TENSOR, INTEGER, REAL = range(4)
    _fields_ = [("kind", c_int), ("tensor", c_void_p), ("integer", c_int64), ("real", c_double)]


def _describe(call: Call, argument: Any) -> InlayArgument:
    if argument is None:
        return InlayArgument(InlayArgument.NONE)
    if isinstance(argument, numbers.Integral):
        return InlayArgument(InlayArgument.INTEGER, integer=_c.integer(int(argument)))
    if isinstance(argument, numbers.Real):
        return InlayArgument(InlayArgument.REAL, real=float(argument))
    return InlayArgument(InlayArgument.TENSOR, call.address(argument, writable=True))


def _call(symbol: ctypes.c_void_p, *arguments: Any) -> None:
    tensors = [argument for argument in arguments if hasattr(argument, "__dlpack__")]
    call = Call.like(tensors[0]) if tensors else Call(best_device())
    described = _c.array(InlayArgument, [_describe(call, each) for each in arguments])
    call.written.clear()  # Any of the tensors may be written, and the library says which were.
    written = (c_bool * len(arguments))()
    try:
        call.run("call_tracking_writes", symbol, len(arguments), described, written)
    finally:
        bump_versions(itertools.compress(arguments, written))


class Exports:
    """Each attribute is the function of that name, which takes tensors, numbers and None."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Callable[..., None]:
        function = partial(_call, ctypes.cast(self._library[name], ctypes.c_void_p))
        setattr(self, name, function)
        return function


def load(path: str | os.PathLike[str]) -> Exports:
    """Opens a shared library of `inlay::Export`s."""
    return Exports(ctypes.CDLL(os.path.abspath(path)))
