"""One call of the C API: whose tensors its results are, and in which stream it works."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any, TypeAlias

from . import _c, _tensor
from ._tensor import SupportsDLPack

Result: TypeAlias = Any
"""A `torch.Tensor` if the first argument is one, and otherwise an `inlay.Tensor`."""


def is_torch(tensor: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(tensor, torch.Tensor)


class Call:
    """Keeps its arguments until it is dropped, and so waits for its work."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.kept: list[object] = []

    @staticmethod
    def like(first: SupportsDLPack, device: str | None = None) -> Call:
        if is_torch(first) and not (device or "").startswith("level_zero"):
            return TorchCall(first, device)
        return Call(device or _tensor.from_dlpack(first).device)

    def view(self, tensor: SupportsDLPack) -> Result:
        """As a tensor of the results' kind, which has a `shape` and a `dtype`."""
        return _tensor.from_dlpack(tensor)

    def moved(self, tensor: SupportsDLPack) -> Result:
        view = self.view(tensor)
        return view if str(view.device) == self.device else view.to(self.device)

    def empty(self, shape: Sequence[int], dtype: Any) -> Result:
        return _tensor.empty(shape, dtype, self.device)

    def empty_like(self, tensor: SupportsDLPack | None) -> Result:
        return None if tensor is None else self.empty((view := self.view(tensor)).shape, view.dtype)

    def address(self, tensor: SupportsDLPack | None, writable: bool = False) -> int | None:
        if tensor is None:
            return None
        self.kept.append(view := _tensor.from_dlpack(tensor))
        if writable and view.read_only:
            raise _c.Error(f"{view} is read-only")
        return view.address

    def pointer(self, tensor: SupportsDLPack | None) -> c_void_p:
        return c_void_p(self.address(tensor))

    def pointers(self, tensors: Sequence[SupportsDLPack | None], writable: bool = False) -> Any:
        return _c.array(c_void_p, [self.address(tensor, writable) for tensor in tensors])

    def run(self, name: str, *arguments: object) -> None:
        """Adds the stream to the arguments."""
        _c.call(name, *arguments, None)
        _c.call("synchronize", _tensor.dl_device(self.device))


class TorchCall(Call):
    """PyTorch's allocator keeps memory in the order of the current stream, so nothing waits."""

    _DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "i32": "int32"}

    def __init__(self, first: Any, device: str | None) -> None:
        super().__init__(device or str(first.device))
        self.torch = torch = sys.modules["torch"]
        self.is_fake = first.is_meta or isinstance(first, torch._subclasses.FakeTensor)  # Only shapes are wanted.

    def view(self, tensor: SupportsDLPack) -> Result:
        return tensor if isinstance(tensor, self.torch.Tensor) else self.torch.from_dlpack(tensor)

    def empty(self, shape: Sequence[int], dtype: Any) -> Result:
        dtype = getattr(self.torch, self._DTYPES[dtype]) if isinstance(dtype, str) else dtype
        return self.torch.empty(shape, dtype=dtype, device=self.device)

    def address(self, tensor: SupportsDLPack | None, writable: bool = False) -> int | None:
        if tensor is None or self.is_fake:
            return None
        view = self.view(tensor)
        if view.requires_grad and self.torch.is_grad_enabled():
            raise _c.Error("this function records no gradient: use inlay.torch, or torch.no_grad()")
        if view.is_neg():
            raise _c.Error("a lazily negated tensor needs resolve_neg()")
        self.kept.append(capsule := self.torch.utils.dlpack.to_dlpack(view))
        return _tensor.capsule_pointer(capsule, b"dltensor")

    def run(self, name: str, *arguments: object) -> None:
        if not self.is_fake:
            stream = self.torch.cuda.current_stream(self.device).cuda_stream if self.device.startswith("cuda") else None
            _c.call(name, *arguments, c_void_p(stream))
