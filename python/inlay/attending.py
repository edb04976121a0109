"""Attention, on `[batch, length, head, size]` tensors. <inlay/ops/attention.h> says what each option means."""

from collections.abc import Sequence
from ctypes import byref, c_bool, c_double, c_int64, c_uint64, c_void_p
from typing import NamedTuple, TypedDict, Unpack

from . import _c
from ._call import Call, Result
from ._tensor import SupportsDLPack


class InlayAttention(_c.Options):
    _fields_ = [
        *_c.fields(c_void_p, "q k v out lse alibi_slopes bias q_starts k_starts"),
        *_c.fields(c_double, "scale softcap dropout"),
        ("seed", c_uint64),
        *_c.fields(c_int64, "window_left window_right"),
        *_c.fields(c_bool, "has_scale has_window causal deterministic"),
        ("device_seed", c_void_p),
    ]


class DecodeOptions(TypedDict, total=False):
    causal: bool
    scale: float | None
    window: Sequence[int] | None
    softcap: float
    alibi_slopes: SupportsDLPack | None


class AttentionOptions(DecodeOptions, total=False):
    bias: SupportsDLPack | None
    dropout: float
    seed: int
    device_seed: SupportsDLPack | None
    q_starts: SupportsDLPack | None
    k_starts: SupportsDLPack | None
    deterministic: bool


class AttentionResult(NamedTuple):
    out: Result
    lse: Result


class AttentionGradients(NamedTuple):
    dq: Result
    dk: Result
    dv: Result


def _describe(
    call: Call, tensors: Sequence[SupportsDLPack], options: AttentionOptions | DecodeOptions
) -> InlayAttention:
    """`tensors` are q, k, v, out and lse."""
    attention = InlayAttention(*map(call.address, tensors))
    given: dict[str, Result] = dict(options)
    for name, value in given.items():
        if name not in AttentionOptions.__optional_keys__:
            raise TypeError(f"attention has no option {name!r}; it has {', '.join(AttentionOptions.__annotations__)}")
        if value is None:
            continue
        if name == "window":
            attention.has_window = True
            attention.window_left, attention.window_right = map(_c.integer, value)
        elif name in ("alibi_slopes", "bias", "q_starts", "k_starts", "device_seed"):
            setattr(attention, name, call.address(value))
        else:
            setattr(attention, name, value)
    attention.has_scale = given.get("scale") is not None
    return attention


def empty_result(call: Call, q: Result, v: Result) -> AttentionResult:
    q, v = call.view(q), call.view(v)
    out = call.empty((*q.shape[:-1], *v.shape[-1:]), q.dtype)
    return AttentionResult(out, call.empty((*q.shape[:-3], *q.shape[-2:-1], *q.shape[-3:-2]), "f32"))


def attention(
    q: SupportsDLPack, k: SupportsDLPack, v: SupportsDLPack, **options: Unpack[AttentionOptions]
) -> AttentionResult:
    call = Call.like(q)
    result = empty_result(call, q, v)
    call.run("attention", byref(_describe(call, (q, k, v, *result), options)))
    return result


def attention_backward(
    grad_out: SupportsDLPack,
    q: SupportsDLPack,
    k: SupportsDLPack,
    v: SupportsDLPack,
    result: tuple[SupportsDLPack, SupportsDLPack],
    **options: Unpack[AttentionOptions],
) -> AttentionGradients:
    """`result` and `options` are those of the forward pass."""
    call = Call.like(q)
    gradients = AttentionGradients(*map(call.empty_like, (q, k, v)))
    described = _describe(call, (q, k, v, *result), options)
    call.run("attention_backward", byref(described), *map(call.pointer, (grad_out, *gradients)))
    return gradients


def attention_decode(
    q: SupportsDLPack,
    k_cache: SupportsDLPack,
    v_cache: SupportsDLPack,
    lengths: SupportsDLPack,
    *,
    page_table: SupportsDLPack | None = None,
    splits: int = 0,
    **options: Unpack[DecodeOptions],
) -> AttentionResult:
    """Of a few queries to the first `lengths[b]` keys of each sequence's cache."""
    call = Call.like(q)
    result = empty_result(call, q, v_cache)
    described = _describe(call, (q, k_cache, v_cache, *result), options)
    call.run(
        "attention_decode", byref(described), call.pointer(lengths), call.pointer(page_table), _c.integer(splits, 32)
    )
    return result


def merge_attention(parts: Sequence[tuple[SupportsDLPack, SupportsDLPack]]) -> AttentionResult:
    """Attention to all the keys, from the results of the same queries for disjoint sets of them."""
    if not parts:
        raise _c.Error("merge_attention: there are no parts")
    outs, lses = zip(*parts, strict=True)
    call = Call.like(outs[0])
    result = AttentionResult(*map(call.empty_like, parts[0]))
    call.run("merge_attention", len(parts), call.pointers(outs), call.pointers(lses), *map(call.pointer, result))
    return result
