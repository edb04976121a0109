"""A cache of keys and values that may outgrow the device's memory."""

from ctypes import Structure, byref, c_bool, c_char_p, c_double, c_int64, c_void_p
from typing import Literal

from . import _c, _tensor
from ._call import Call
from ._tensor import SupportsDLPack
from .attending import AttentionResult, empty_result


class InlayKvCacheOptions(_c.Options):
    _fields_ = [
        *_c.fields(c_int64, "batch capacity heads size budget"),
        ("dtype", _c.DLDataType),
        ("device", _c.DLDevice),
    ]


class InlayKvCacheSizes(Structure):
    _fields_ = _c.fields(c_int64, "length device_capacity")


class InlayKvAttention(_c.Options):
    _fields_ = [
        *_c.fields(c_void_p, "q out lse"),
        ("host_keys", c_char_p),
        *_c.fields(c_double, "scale softcap"),
        ("length", c_int64),
        *_c.fields(c_bool, "has_scale has_length causal has_causal"),
    ]


class KvCache:
    """Keeps as many of the first keys on the device as `budget` bytes allow, and the rest on the host.

    It has room for `capacity` keys of each of `batch` sequences. <inlay/ops/kv_cache.h> says what each option means.
    """

    def __init__(
        self,
        *,
        capacity: int,
        heads: int,
        size: int,
        budget: int,
        batch: int = 1,
        dtype: Literal["f32", "f16", "bf16"] = "bf16",
        device: str | None = None,
    ) -> None:
        if batch < 1:
            raise _c.Error(f"KvCache: batch is {batch}, and must be 1 or more")
        place, self._handle = _tensor.dl_device(device), c_void_p()
        numbers = map(_c.integer, (batch, capacity, heads, size, budget))
        options = InlayKvCacheOptions(*numbers, _tensor.dl_dtype(dtype), place)
        _c.call("kv_cache_create", byref(options), byref(self._handle))
        _c.free_with(self, _c.library.inlay_kv_cache_free, self._handle)
        self.dtype, self.device = dtype, _tensor.device_name(place)

    @property
    def length(self) -> int:
        return int(self._sizes().length)

    @property
    def device_capacity(self) -> int:
        """How many keys of a sequence stay on the device."""
        return int(self._sizes().device_capacity)

    def append(self, k: SupportsDLPack, v: SupportsDLPack) -> None:
        """Both are `[batch, new keys, head, size]`, on the cache's device."""
        call = Call.like(k, self.device)
        call.run("kv_cache_append", self._handle, call.pointer(k), call.pointer(v))

    def truncate(self, length: int) -> None:
        """Forgets all but the first keys."""
        _c.call("kv_cache_truncate", self._handle, c_int64(_c.integer(length)))

    def attend(
        self,
        q: SupportsDLPack,
        *,
        causal: bool = True,
        scale: float | None = None,
        softcap: float = 0,
        length: int | None = None,
        host_keys: Literal["automatic", "on_cpu", "streamed"] = "automatic",
    ) -> AttentionResult:
        """As `attention` to the first `length` keys, or to all, would. The queries' own keys have been appended."""
        call = Call.like(q, self.device)
        result = empty_result(call, q, q)
        attention = InlayKvAttention(
            *map(call.address, (q, *result)),
            host_keys=_c.text(host_keys),
            scale=scale or 0,
            softcap=softcap,
            length=_c.integer(length or 0),
            has_scale=scale is not None,
            has_length=length is not None,
            causal=causal,
            has_causal=True,
        )
        call.run("kv_cache_attend", self._handle, byref(attention))
        return result

    def _sizes(self) -> InlayKvCacheSizes:
        sizes = InlayKvCacheSizes()
        _c.call("kv_cache_sizes", self._handle, byref(sizes))
        return sizes
