"""LayerNorm, RMSNorm and the linear layer, over the last axis, and seeds for dropout."""

from ctypes import byref, c_bool, c_char_p, c_double, c_uint64, c_void_p
from typing import Literal, NamedTuple, TypedDict, Unpack

from . import _c
from ._call import Call, Result
from ._tensor import SupportsDLPack


class InlayNorm(_c.Options):
    _fields_ = [
        *_c.fields(c_void_p, "x weight bias input_bias residual out mean rstd sum"),
        *_c.fields(c_double, "eps dropout"),
        ("seed", c_uint64),
        *_c.fields(c_bool, "has_eps rms"),
        ("device_seed", c_void_p),
    ]


class InlayNormGradients(_c.Options):
    _fields_ = _c.fields(c_void_p, "grad_out grad_sum dx dweight dbias dinput_bias dresidual")


class InlayLinear(_c.Options):
    _fields_ = [*_c.fields(c_void_p, "x weight bias residual out"), ("activation", c_char_p)]


class NormOptions(TypedDict, total=False):
    """What is normalized is `sum = dropout(x + input_bias) + residual`."""

    eps: float
    dropout: float
    seed: int
    device_seed: SupportsDLPack | None
    input_bias: SupportsDLPack | None
    residual: SupportsDLPack | None


class NormResult(NamedTuple):
    out: Result
    mean: Result
    rstd: Result
    sum: Result  # None unless something is fused.


class NormGradients(NamedTuple):
    """None for an input that there was not. `dresidual` is `dx` itself where the two are equal."""

    dx: Result
    dweight: Result
    dbias: Result
    dinput_bias: Result
    dresidual: Result


def _describe(call: Call, rms: bool, inputs: tuple[Result, ...], result: NormResult, options: NormOptions) -> InlayNorm:
    """`inputs` are x, weight and bias."""
    if unknown := options.keys() - NormOptions.__optional_keys__:
        raise TypeError(f"a norm has no option {min(unknown)!r}; it has {', '.join(NormOptions.__annotations__)}")
    tensors = map(call.address, (*inputs, options.get("input_bias"), options.get("residual"), *result))
    numbers = options.get("eps", 1e-5), options.get("dropout", 0), options.get("seed", 0)
    return InlayNorm(*tensors, *numbers, True, rms, call.address(options.get("device_seed")))


def _normalize(rms: bool, x: Result, weight: Result, bias: Result, options: NormOptions) -> NormResult:
    call, residual = Call.like(x), options.get("residual")
    x = call.view(x)
    is_fused = residual is not None or options.get("input_bias") is not None or options.get("dropout", 0) > 0
    total = call.empty(x.shape, call.view(x if residual is None else residual).dtype) if is_fused else None
    result = NormResult(call.empty_like(x), call.empty(x.shape[:-1], "f32"), call.empty(x.shape[:-1], "f32"), total)
    call.run("norm", byref(_describe(call, rms, (x, weight, bias), result, options)))
    return result


def _differentiate(
    rms: bool, grad_out: Result, grad_sum: Result, inputs: tuple[Result, ...], result: NormResult, options: NormOptions
) -> NormGradients:
    call, residual = Call.like(grad_out), options.get("residual")
    own = [call.empty_like(tensor) for tensor in (*inputs, options.get("input_bias"))]
    is_dx = residual is not None and options.get("dropout", 0) == 0 and call.view(residual).dtype == own[0].dtype
    gradients = NormGradients._make((*own, None if is_dx else call.empty_like(residual)))
    places = InlayNormGradients(*map(call.address, (grad_out, grad_sum, *gradients)))
    call.run("norm_backward", byref(_describe(call, rms, inputs, result, options)), byref(places))
    return gradients._replace(dresidual=gradients.dx) if is_dx else gradients


def layer_norm(
    x: SupportsDLPack,
    weight: SupportsDLPack | None = None,
    bias: SupportsDLPack | None = None,
    **options: Unpack[NormOptions],
) -> NormResult:
    return _normalize(False, x, weight, bias, options)


def rms_norm(x: SupportsDLPack, weight: SupportsDLPack | None = None, **options: Unpack[NormOptions]) -> NormResult:
    return _normalize(True, x, weight, None, options)


def layer_norm_backward(
    grad_out: SupportsDLPack,
    x: SupportsDLPack,
    weight: SupportsDLPack | None,
    bias: SupportsDLPack | None,
    result: NormResult,
    *,
    grad_sum: SupportsDLPack | None = None,
    **options: Unpack[NormOptions],
) -> NormGradients:
    """`result` and `options` are those of the forward pass, and `grad_sum` comes from other uses of its `sum`."""
    return _differentiate(False, grad_out, grad_sum, (x, weight, bias), result, options)


def rms_norm_backward(
    grad_out: SupportsDLPack,
    x: SupportsDLPack,
    weight: SupportsDLPack | None,
    result: NormResult,
    *,
    grad_sum: SupportsDLPack | None = None,
    **options: Unpack[NormOptions],
) -> NormGradients:
    return _differentiate(True, grad_out, grad_sum, (x, weight, None), result, options)


def draw_seed(generator: SupportsDLPack) -> Result:
    """Gives a `device_seed` for dropout, and advances `generator`, which is an `i64[2]` of a seed and an offset."""
    call = Call.like(generator)
    seed = call.empty((), call.view(generator).dtype)
    call.run("draw_seed", c_void_p(call.address(generator, writable=True)), call.pointer(seed))
    return seed


def linear(
    x: SupportsDLPack,
    weight: SupportsDLPack,
    bias: SupportsDLPack | None = None,
    *,
    activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu", "tanh"] = "none",
    residual: SupportsDLPack | None = None,
) -> Result:
    """`activation(x weight^T + bias) + residual`."""
    call = Call.like(x)
    rows = call.view(x)
    out = call.empty((*rows.shape[:-1], *call.view(weight).shape[:1]), rows.dtype)
    call.run("linear", byref(InlayLinear(*map(call.address, (rows, weight, bias, residual, out)), _c.text(activation))))
    return out
