"""BERT and its relatives, without padding."""

import os
from ctypes import Structure, byref, c_bool, c_char_p, c_int64, c_void_p
from typing import Literal

from . import _c, _tensor
from ._call import Call, Result
from ._tensor import SupportsDLPack
from .packing import Pooling


class InlayEncoderSizes(Structure):
    _fields_ = _c.fields(c_int64, "width vocabulary max_length")


class InlayEncode(_c.Options):
    _fields_ = [*_c.fields(c_void_p, "ids token_types out mask lengths"), ("max_tokens", c_int64)]


class InlayEmbed(_c.Options):
    _fields_ = [
        *_c.fields(c_void_p, "ids mask out"),
        ("pooling", c_char_p),
        ("prompt_length", c_int64),
        *_c.fields(c_bool, "has_prompt_length normalize has_normalize"),
    ]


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

    @property
    def embedding_width(self) -> int:
        """The length of the vectors that `embed` gives with the folder's own modules."""
        width = c_int64()
        _c.call("encoder_embedding_width", self._handle, byref(width))
        return width.value

    def embed(
        self,
        ids: SupportsDLPack,
        mask: SupportsDLPack | None = None,
        *,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        prompt_length: int | None = None,
    ) -> Result:
        """One vector for each sequence of a padded batch, as sentence-transformers gives for the same folder.

        `pooling` replaces the folder's modules, and then the vectors have length 1 unless `normalize` is False.
        `prompt_length` counts the tokens at the start of each sequence that belong to a prompt, `[CLS]` included.
        """
        call = Call.like(ids, self.device)
        width = self.embedding_width if pooling is None else self.width
        out = call.empty((*call.view(ids).shape[:1], width), self.dtype)
        embed = InlayEmbed(
            *map(call.address, (ids, mask, out)),
            pooling=None if pooling is None else _c.text(pooling),
            prompt_length=_c.integer(prompt_length or 0),
            has_prompt_length=prompt_length is not None,
            normalize=bool(normalize),
            has_normalize=normalize is not None,
        )
        call.run("encoder_embed", self._handle, byref(embed))
        return out
