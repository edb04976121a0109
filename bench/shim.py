"""inlay, as Python reaches it through the C functions of shim.cpp and of the families."""

import ctypes
import math
import weakref
from array import array
from collections.abc import Sequence
from functools import cache
from pathlib import Path

BF16, F32 = 2, 4  # The two dtypes in use, named by their sizes.


class InlayError(Exception):
    pass


def find_library() -> Path:
    """The shim stands in lib/ of an unpacked archive, or in the build tree of a checkout."""
    root = Path(__file__).resolve().parent.parent
    for folder in (root / "lib", root / "build" / "lib"):
        if (folder / "libinlay_bench.so").exists():
            return folder / "libinlay_bench.so"
    raise InlayError(f"no libinlay_bench.so is under {root}: build the target inlay_bench, or pass --library")


def integers(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


class Handle(ctypes.c_void_p):
    """A C++ object, which is deleted with this one."""


def handles(objects: Sequence[Handle | None]) -> "ctypes.Array[Handle]":
    """An array of pointers, which keeps the objects alive."""
    pointers = (Handle * len(objects))(*(each or Handle() for each in objects))
    pointers.objects = objects  # type: ignore[attr-defined]
    return pointers


class Inlay:
    """The library, on one device. Work goes to `stream`, a native handle that is null for the default stream."""

    def __init__(self, library: Path, device: str) -> None:
        ctypes.CDLL("libstdc++.so.6")  # The interpreter's own, if it has one, which its PyTorch needs.
        self._library = ctypes.CDLL(str(library))
        name, model = ctypes.c_char_p(), ctypes.c_char_p()
        self.call("device", device.encode(), ctypes.byref(name), ctypes.byref(model))
        self.device, self.model = (name.value or b"").decode(), (model.value or b"").decode()
        self.is_cuda = self.device.startswith("cuda")
        self.stream = ctypes.c_void_p()

    def call(self, name: str, *arguments: object) -> None:
        """Calls `bench_NAME`. A Python `float` goes as a `double`, an `int` as an `int`, and `None` as null."""
        function = getattr(self._library, "bench_" + name)
        function.restype = ctypes.c_char_p
        if error := function(*(ctypes.c_double(a) if isinstance(a, float) else a for a in arguments)):
            raise InlayError(error.decode(errors="replace"))

    def make(self, kind: str, name: str, *arguments: object) -> Handle:
        """Calls a function whose first argument receives a new object, which `bench_free_KIND` deletes."""
        handle = Handle()
        self.call(name, ctypes.byref(handle), *arguments)
        weakref.finalize(handle, self.call, "free_" + kind, ctypes.c_void_p(handle.value))
        return handle

    def synchronize(self) -> None:
        self.call("synchronize", self.device.encode())

    def borrow(self, address: int, dtype: int, shape: Sequence[int], strides: Sequence[int]) -> Handle:
        layout = len(shape), integers(shape), integers(strides)
        return self.make("tensor", "borrow", self.device.encode(), ctypes.c_void_p(address), dtype, *layout)

    def upload(self, values: Sequence[float], dtype: int, shape: Sequence[int]) -> Handle:
        """Runs no kernel: bf16 is made here, by dropping the lower half of each float."""
        data = array("f", values).tobytes()
        if dtype == BF16:
            data = memoryview(data).cast("H")[1::2].tobytes()
        if len(data) != dtype * math.prod(shape):
            raise ValueError(f"{len(values)} values do not have the shape {shape}")
        return self.make("tensor", "upload", self.device.encode(), data, dtype, len(shape), integers(shape))

    def read(self, tensor: Handle, elements: int) -> list[float]:
        values = (ctypes.c_float * elements)()
        self.call("read", tensor, values)
        return list(values)


@cache
def open_inlay(library: Path, device: str) -> Inlay:
    return Inlay(library, device)
