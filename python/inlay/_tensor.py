"""inlay's own tensor, and DLPack's protocol in both directions."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_void_p, py_object
from typing import Any, Protocol

from . import _c

CPU, CUDA, _CUDA_HOST, _LEVEL_ZERO, _CUDA_MANAGED = 1, 2, 3, 12, 13
_LEGACY_STREAM, _READ_ONLY = 1, 1
_DEVICE_NAMES = {CUDA: "cuda", _CUDA_MANAGED: "cuda", _LEVEL_ZERO: "level_zero"}

# DLPack's code and bits.
_DTYPES = {
    **{f"i{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (1, bits) for bits in (8, 32, 64)},
    **{f"f{bits}": (2, bits) for bits in (16, 32, 64)},
    **{"bf16": (4, 16), "bool": (6, 8), "f8e4m3": (10, 8), "f8e5m2": (12, 8)},
}
_DTYPE_NAMES = {code: name for name, code in _DTYPES.items()}

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsules = ctypes.PyDLL(str(_c.PREFIX / "lib" / "libinlay_capsule.so"))
_make_capsule = ctypes.PYFUNCTYPE(py_object, py_object, c_void_p)(("inlay_capsule", _capsules))
_open_capsules = ctypes.PYFUNCTYPE(None, py_object, c_void_p)(("inlay_capsule_pointers", _capsules))


def capsule_pointers(capsules: list[object]) -> Any:
    """An array of their DLTensors, with null for each None. One call costs far less than one for each."""
    pointers = (c_void_p * len(capsules))()
    _open_capsules(capsules, pointers)
    return pointers


class SupportsDLPack(Protocol):
    def __dlpack__(self, *arguments: Any, **keywords: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def dl_device(name: str | None) -> _c.DLDevice:
    device = _c.DLDevice()
    _c.call("device", None if name is None else _c.text(name), byref(device))
    return device


def device_name(device: _c.DLDevice) -> str:
    if device.type in (CPU, _CUDA_HOST):
        return "cpu"
    if device.type not in _DEVICE_NAMES:
        raise _c.Error(f"DLPack's device type {device.type} is neither the CPU nor CUDA")
    return f"{_DEVICE_NAMES[device.type]}:{device.id}"


def dl_dtype(name: str) -> _c.DLDataType:
    if name not in _DTYPES:
        raise _c.Error(f"there is no dtype {name!r}; there are {', '.join(_DTYPES)}")
    return _c.DLDataType(*_DTYPES[name], 1)


def best_device() -> str:
    """`INLAY_DEVICE` if that is set, else the first GPU, else "cpu"."""
    return device_name(dl_device(None))


class Tensor:
    """A result, for `numpy.from_dlpack` and its like to take without a copy. `empty` and `from_dlpack` make one."""

    def __init__(self, address: int, owner: object, read_only: bool = False, source: object = None) -> None:
        self.address, self.read_only, self._owner = address, read_only, owner
        self.source = source  # The other library's tensor, if this is a view of one.
        self._described = described = _c.DLTensor.from_address(address)
        code = described.dtype.code, described.dtype.bits
        if code not in _DTYPE_NAMES:
            raise _c.Error(f"inlay has no dtype with DLPack's code {code[0]} and {code[1]} bits")
        self.shape: tuple[int, ...] = tuple(described.shape[axis] for axis in range(described.ndim))
        self.dtype = _DTYPE_NAMES[code]
        self.device = device_name(described.device)

    def __repr__(self) -> str:
        return f"<inlay.Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def to(self, device: str | None = None, dtype: str | None = None) -> Tensor:
        """A contiguous copy."""
        copy = empty(self.shape, dtype or self.dtype, device or self.device)
        _c.call("copy", c_void_p(self.address), c_void_p(copy.address), None)
        _c.call("synchronize", copy._described.device)
        return copy

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._described.device.type, self._described.device.id

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Gives the elements when they are ready, so that no stream has to wait."""
        if self._owner is not None:  # Their first library may still be at work.
            _c.call("synchronize", self._described.device)
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False:
                raise BufferError("another device needs a copy")
            return self.to(device_name(_c.DLDevice(*dl_device))).__dlpack__()
        if copy:
            return self.to().__dlpack__()
        if self.read_only:
            raise BufferError("a read-only tensor can be handed on only as a copy")
        return _make_capsule(self, self.address)


def take_over(managed: c_void_p) -> Tensor:
    """Of a DLManagedTensor that the library has made."""
    address = managed.value or 0
    tensor = Tensor(address, None)
    _c.free_with(tensor, _c.DLManagedTensor.from_address(address).deleter, address)
    return tensor


def empty(shape: Sequence[int], dtype: str = "f32", device: str | None = None) -> Tensor:
    managed, extents = c_void_p(), _c.array(c_int64, [_c.integer(extent) for extent in shape])
    _c.call("empty", dl_device(device), dl_dtype(dtype), len(shape), extents, None, byref(managed))
    return take_over(managed)


def from_dlpack(tensor: SupportsDLPack) -> Tensor:
    """Shares the elements. Their library's work on them comes before that of CUDA's default stream."""
    if isinstance(tensor, Tensor):
        return tensor
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"a tensor must have __dlpack__, which a {type(tensor).__name__} has not")
    stream = {"stream": _LEGACY_STREAM} if tensor.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED) else {}
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        capsule = tensor.__dlpack__(**stream)
    # The capsule is kept as it is, and frees the tensor when it goes.
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return Tensor(capsule_pointer(capsule, b"dltensor"), capsule, source=tensor)
    versioned = _c.DLManagedTensorVersioned.from_address(capsule_pointer(capsule, name))
    if versioned.major != 1:
        raise BufferError(f"the tensor is of DLPack {versioned.major}, and inlay reads 1")
    return Tensor(ctypes.addressof(versioned.dl_tensor), capsule, bool(versioned.flags & _READ_ONLY), tensor)
