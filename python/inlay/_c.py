"""<inlay/c.h>, as ctypes sees it. A pointer to a DLTensor is a plain address."""

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path
from typing import Any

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


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class DLDevice(Structure):
    _fields_ = _fields(c_int, "type id")


class DLDataType(Structure):
    _fields_ = [*_fields(c_uint8, "code bits"), ("lanes", c_uint16)]


class DLTensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int),
        ("dtype", DLDataType),
        *_fields(POINTER(c_int64), "shape strides"),
        ("byte_offset", c_uint64),
    ]


class DLManagedTensor(Structure):
    _fields_ = [("dl_tensor", DLTensor), ("manager", c_void_p), ("deleter", ctypes.CFUNCTYPE(None, c_void_p))]


class DLManagedTensorVersioned(Structure):
    _fields_ = [
        *_fields(ctypes.c_uint32, "major minor"),
        *_fields(c_void_p, "manager deleter"),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    ]


class Attention(Structure):
    _fields_ = [
        *_fields(c_void_p, "q k v out lse alibi_slopes bias q_starts k_starts"),
        *_fields(c_double, "scale softcap dropout"),
        ("seed", c_uint64),
        *_fields(c_int64, "window_left window_right"),
        *_fields(c_bool, "has_scale has_window causal deterministic"),
    ]


class KvCacheOptions(Structure):
    _fields_ = [*_fields(c_int64, "batch capacity heads size budget"), ("dtype", DLDataType), ("device", DLDevice)]


class KvCacheSizes(Structure):
    _fields_ = _fields(c_int64, "length device_capacity")


class KvAttention(Structure):
    _fields_ = [
        *_fields(c_void_p, "q out lse"),
        ("host_keys", c_char_p),
        *_fields(c_double, "scale softcap"),
        ("length", c_int64),
        *_fields(c_bool, "has_scale has_length causal"),
    ]


class Norm(Structure):
    _fields_ = [
        *_fields(c_void_p, "x weight bias input_bias residual out mean rstd sum"),
        *_fields(c_double, "eps dropout"),
        ("seed", c_uint64),
        ("rms", c_bool),
    ]


class NormGradients(Structure):
    _fields_ = _fields(c_void_p, "grad_out grad_sum dx dweight dbias dinput_bias dresidual")


class Linear(Structure):
    _fields_ = [*_fields(c_void_p, "x weight bias residual out"), ("activation", c_char_p)]


class Packing(Structure):
    _fields_ = _fields(c_void_p, "starts rows places")


class EncoderSizes(Structure):
    _fields_ = _fields(c_int64, "width vocabulary max_length")


class Encode(Structure):
    _fields_ = [*_fields(c_void_p, "ids token_types out mask lengths"), ("max_tokens", c_int64)]


class Setting(Structure):
    _fields_ = [("name", c_char_p), ("value", c_double)]


class Group(Structure):
    _fields_ = [("rule", c_char_p), ("settings", POINTER(Setting)), *_fields(c_int, "setting_count parameter_count")]


class Step(Structure):
    _fields_ = [
        ("gradients", POINTER(c_void_p)),
        *_fields(c_void_p, "grad_scale found_inf lr grad_norm"),
        ("max_grad_norm", c_double),
    ]


class Argument(Structure):
    NONE, TENSOR, INTEGER, REAL = range(4)
    _fields_ = [("kind", c_int), ("tensor", c_void_p), ("integer", c_int64), ("real", c_double)]
