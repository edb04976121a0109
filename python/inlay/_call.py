"""One call of the C API: whose tensors its results are, and in which stream it works."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from ctypes import c_void_p
from typing import Any, TypeAlias

from . import _c, _tensor
from ._tensor import SupportsDLPack

Result: TypeAlias = Any
"""A `torch.Tensor` if the first argument is one, and otherwise an `inlay.Tensor`."""


def is_torch(tensor: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(tensor, torch.Tensor)


def bump_versions(tensors: Iterable[object]) -> None:
    """Tells autograd that these were written in place, so that a backward pass which needs their old values raises."""
    if (torch := sys.modules.get("torch")) is not None:
        sources = (each.source if isinstance(each, _tensor.Tensor) else each for each in tensors)
        torch.autograd.graph.increment_version([each for each in sources if isinstance(each, torch.Tensor)])


def _refuse_derivatives(torch: Any, tensor: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise _c.Error("this function records no gradient: use inlay.torch, or torch.no_grad()")
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise _c.Error("this function has no forward-mode derivative, and would drop the tangent of a dual tensor")


class Call:
    """Keeps its arguments until it is dropped, and so waits for its work."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.kept: list[object] = []
        self.written: list[object] = []  # `run` bumps the versions of those that are PyTorch's.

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
        """Of its DLTensor. A caller's tensor that the call writes in place must be passed as `writable`."""
        if tensor is None:
            return None
        if is_torch(tensor):
            _refuse_derivatives(sys.modules["torch"], tensor)
        self.kept.append(view := _tensor.from_dlpack(tensor))
        if writable:
            self._will_write(view)
        return view.address

    def _will_write(self, tensor: SupportsDLPack) -> None:
        if not is_torch(tensor) and (view := _tensor.from_dlpack(tensor)).read_only:
            raise _c.Error(f"{view} is read-only")
        self.written.append(tensor)

    def pointer(self, tensor: SupportsDLPack | None) -> c_void_p:
        return c_void_p(self.address(tensor))

    def pointers(self, tensors: Sequence[SupportsDLPack | None], writable: bool = False) -> Any:
        return _c.array(c_void_p, [self.address(tensor, writable) for tensor in tensors])

    def run(self, name: str, *arguments: object) -> None:
        """Adds the stream to the arguments."""
        _c.call(name, *arguments, None)
        if self.written:
            bump_versions(self.written)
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
        if writable:
            self._will_write(tensor)
        view = self.view(tensor)
        _refuse_derivatives(self.torch, view)
        if view.is_neg():
            raise _c.Error("a lazily negated tensor needs resolve_neg()")
        self.kept.append(capsule := self.torch.utils.dlpack.to_dlpack(view))
        return _tensor.capsule_pointer(capsule, b"dltensor")

    def run(self, name: str, *arguments: object) -> None:
        if not self.is_fake:
            stream = self.torch.cuda.current_stream(self.device).cuda_stream if self.device.startswith("cuda") else None
            _c.call(name, *arguments, c_void_p(stream))
            if self.written:
                bump_versions(self.written)
