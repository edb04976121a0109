"""The library, and what all of <inlay/c.h> shares, as ctypes sees it.

Each op's module declares its own structs, in which a pointer to a DLTensor is a plain address.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

PREFIX = Path(__file__).absolute().parent

# A process has one C++ library, the first that it loads. A conda environment's other packages need the environment's,
# so that goes before the system's, unless it is older than GCC 12's and would not serve inlay.
_environments = Path(sys.base_prefix, "lib", "libstdc++.so.6").resolve()
if _environments.name >= "libstdc++.so.6.0.30":
    ctypes.CDLL(str(_environments))

library = ctypes.CDLL(str(PREFIX / "lib" / "libinlay.so"))
library.inlay_last_error.restype = library.inlay_version.restype = c_char_p
library.inlay_encoder_free.restype = library.inlay_kv_cache_free.restype = library.inlay_optimizer_free.restype = None

__version__: str = library.inlay_version().decode()

_OUT_OF_HOST_MEMORY = 2


class Error(RuntimeError):
    """A bad argument, or a failure of the device."""


def call(name: str, *arguments: object) -> None:
    """Calls `inlay_NAME`, without the interpreter's lock. A Python `int` goes as a C `int`."""
    if status := getattr(library, "inlay_" + name)(*arguments):
        message = library.inlay_last_error().decode(errors="replace")
        raise MemoryError(message) if status == _OUT_OF_HOST_MEMORY else Error(message)


def free_with(owner: object, free: Callable[[Any], object], pointer: object) -> None:
    """But not at exit, when others may still use it."""
    finalizer: Any = weakref.finalize(owner, free, pointer)
    finalizer.atexit = False


def text(value: str | bytes) -> bytes:
    encoded = value.encode() if isinstance(value, str) else value
    if b"\0" in encoded:
        raise ValueError(f"{value!r} has a null character")
    return encoded


def integer(value: int, bits: int = 64) -> int:
    """ctypes would wrap it around."""
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise OverflowError(f"{value} does not fit in {bits} bits")
    return value


def array(kind: Any, values: Sequence[object]) -> Any:
    return (kind * len(values))(*values)


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class DLDevice(Structure):
    _fields_ = fields(c_int, "type id")


class DLDataType(Structure):
    _fields_ = [*fields(c_uint8, "code bits"), ("lanes", c_uint16)]


class DLTensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int),
        ("dtype", DLDataType),
        *fields(POINTER(c_int64), "shape strides"),
        ("byte_offset", c_uint64),
    ]


class DLManagedTensor(Structure):
    _fields_ = [("dl_tensor", DLTensor), ("manager", c_void_p), ("deleter", ctypes.CFUNCTYPE(None, c_void_p))]


class DLManagedTensorVersioned(Structure):
    _fields_ = [
        *fields(ctypes.c_uint32, "major minor"),
        *fields(c_void_p, "manager deleter"),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    ]


class Options(Structure):
    """A struct that begins with its size. A subclass lists the other fields."""

    _fields_: ClassVar[Sequence[Any]] = [("struct_size", ctypes.c_size_t)]

    def __init__(self, *values: object, **named: object) -> None:
        super().__init__(ctypes.sizeof(self), *values, **named)
