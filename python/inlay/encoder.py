"""BERT and its relatives, without padding."""

import os
from ctypes import Structure, byref, c_int64, c_void_p
from typing import Literal

from . import _c, _tensor
from ._call import Call, Result
from ._tensor import SupportsDLPack
from .packing import Packing, Pooling, pack, pool


class InlayEncoderSizes(Structure):
    _fields_ = _c.fields(c_int64, "width vocabulary max_length")


class InlayEncode(_c.Options):
    _fields_ = [*_c.fields(c_void_p, "ids token_types out mask lengths"), ("max_tokens", c_int64)]


class Encoder:
    """A BERT, DistilBERT, RoBERTa, ALBERT or DeBERTa v2/v3 model from a Hugging Face folder.

    Inputs may be on any device, unless `max_tokens` is given: then they are on the model's, and a graph can capture
    the pass.
    """

    def __init__(
        self, folder: str | os.PathLike[str], dtype: Literal["f32", "f16", "bf16"] = "f32", device: str | None = None
    ) -> None:
        place, sizes, self._handle = _tensor.dl_device(device), InlayEncoderSizes(), c_void_p()
        path = _c.text(os.fsencode(folder))
        _c.call("encoder_load", path, _tensor.dl_dtype(dtype), place, byref(self._handle), byref(sizes))
        _c.free_with(self, _c.library.inlay_encoder_free, self._handle)
        self.dtype, self.device = dtype, _tensor.device_name(place)
        self.width: int = sizes.width
        self.vocabulary: int = sizes.vocabulary
        self.max_length: int | None = sizes.max_length or None

    def __call__(
        self,
        ids: SupportsDLPack,
        mask: SupportsDLPack | None = None,
        *,
        lengths: SupportsDLPack | None = None,
        token_types: SupportsDLPack | None = None,
        max_tokens: int | None = None,
    ) -> Result:
        """The last hidden states: of `[batch, length]` ids with a `mask`, or of packed ones with their `lengths`."""
        if max_tokens is not None and max_tokens < 1:
            raise _c.Error(f"Encoder: max_tokens is {max_tokens}, and must be 1 or more")
        call = Call.like(ids, self.device)
        rows = call.view(ids).shape if lengths is None or max_tokens is None else [max_tokens]
        out = call.empty((*rows, self.width), self.dtype)
        encode = InlayEncode(*map(call.address, (ids, token_types, out, mask, lengths)), _c.integer(max_tokens or 0))
        call.run("encoder_forward", self._handle, byref(encode))
        return out

    def embed(
        self, ids: SupportsDLPack, mask: SupportsDLPack, *, pooling: Pooling = "mean", normalize: bool = True
    ) -> Result:
        """One row for each sequence of a padded batch."""
        hidden = self(ids, mask)
        packing = Packing.of_mask(Call.like(hidden).moved(mask))
        return pool(pack(hidden, packing), packing.starts, pooling=pooling, normalize=normalize)
