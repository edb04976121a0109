"""inlay, as Python reaches it through the C functions of shim.cpp."""

import ctypes
import math
import weakref
from array import array
from collections.abc import Sequence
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


class Inlay:
    """The library, on one device. Work goes to `stream`, a native handle that is null for the default stream."""

    def __init__(self, library: Path, device: str) -> None:
        self._library = ctypes.CDLL(str(library))
        name, model = ctypes.c_char_p(), ctypes.c_char_p()
        self._call("device", device.encode(), ctypes.byref(name), ctypes.byref(model))
        self.device, self.model = (name.value or b"").decode(), (model.value or b"").decode()
        self.is_cuda = self.device.startswith("cuda")
        self.stream = ctypes.c_void_p()

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, "bench_" + name)
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise InlayError(error.decode(errors="replace"))

    def _make(self, kind: str, name: str, *arguments: object) -> Handle:
        handle = Handle()
        self._call(name, ctypes.byref(handle), *arguments)
        weakref.finalize(handle, self._call, "free_" + kind, ctypes.c_void_p(handle.value))
        return handle

    def synchronize(self) -> None:
        self._call("synchronize", self.device.encode())

    def borrow(self, address: int, dtype: int, shape: Sequence[int], strides: Sequence[int]) -> Handle:
        layout = len(shape), integers(shape), integers(strides)
        return self._make("tensor", "borrow", self.device.encode(), ctypes.c_void_p(address), dtype, *layout)

    def upload(self, values: Sequence[float], dtype: int, shape: Sequence[int]) -> Handle:
        """Runs no kernel: bf16 is made here, by dropping the lower half of each float."""
        data = array("f", values).tobytes()
        if dtype == BF16:
            data = memoryview(data).cast("H")[1::2].tobytes()
        if len(data) != dtype * math.prod(shape):
            raise ValueError(f"{len(values)} values do not have the shape {shape}")
        return self._make("tensor", "upload", self.device.encode(), data, dtype, len(shape), integers(shape))

    def read(self, tensor: Handle, elements: int) -> list[float]:
        values = (ctypes.c_float * elements)()
        self._call("read", tensor, values)
        return list(values)

    def attention(self, q: Handle, k: Handle, v: Handle, out: Handle, causal: bool, textbook: bool) -> None:
        self._call("textbook_attention" if textbook else "attention", q, k, v, out, causal, self.stream)

    def matmul(self, a: Handle, b: Handle, c: Handle) -> None:
        self._call("matmul", a, b, c, self.stream)

    def layer_norm(self, x: Handle, weight: Handle, bias: Handle, out: Handle) -> None:
        self._call("layer_norm", x, weight, bias, out, self.stream)

    def adamw(self, parameter: Handle, lr: float, weight_decay: float) -> Handle:
        return self._make("optimizer", "adamw", parameter, ctypes.c_double(lr), ctypes.c_double(weight_decay))

    def step(self, optimizer: Handle, gradient: Handle) -> None:
        self._call("step", optimizer, gradient, self.stream)

    def increment(self, x: Handle, times: int, bare: bool = False) -> None:
        self._call("increment", x, times, bare)
