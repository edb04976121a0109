"""RoPE as a custom op. Its backward pass is the same op rotating back, so it has derivatives of every order."""

from typing import Any

import torch
from torch import Tensor

from .._c import Error
from .._call import Call
from ..rotary import run_rope
from ._operators import define


def _result_for(call: Call, x: Tensor | None, heads_first: bool) -> Any:
    """In memory a token's heads come together, as a projection gives them and wants their gradient."""
    if x is None or not heads_first or x.dim() not in (3, 4):
        return call.empty_like(x)
    return torch.empty_permuted(x.shape, (0, 2, 1, 3) if x.dim() == 4 else (1, 0, 2), dtype=x.dtype, device=x.device)


def _rotate(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    interleaved: bool,
    heads_first: bool,
    rotary_size: int | None,
    back: bool,
) -> tuple[Tensor, Tensor | None]:
    call, name = Call.like(q), "rope_backward" if back else "rope"
    results = _result_for(call, q, heads_first), _result_for(call, k, heads_first)
    return run_rope(call, name, (q, k, cos, sin), results, positions, interleaved, heads_first, rotary_size)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[2:5])
    *ctx.settings, ctx.back = inputs[5:]
    ctx.has_k = inputs[1] is not None


def _differentiate(ctx: Any, grad_q: Tensor, grad_k: Tensor | None) -> Any:
    if any(ctx.needs_input_grad[2:4]):
        raise Error("rope gives its tables no gradient: detach cos and sin")
    gradients = _apply(grad_q, grad_k if ctx.has_k else None, *ctx.saved_tensors, *ctx.settings, not ctx.back)
    return *gradients, *[None] * 7


_apply = define(
    "rope",
    "Tensor q, Tensor? k, Tensor cos, Tensor sin, Tensor? positions, "
    "bool interleaved, bool heads_first, SymInt? rotary_size, bool back",
    2,
    _rotate,
    save=_save,
    differentiate=_differentiate,
)


def rope(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    positions: Tensor | None = None,
    interleaved: bool = False,
    heads_first: bool = False,
    rotary_size: int | None = None,
) -> Any:
    """Gives the rotated `q` and `k`, which are `[batch, length, head, size]`. The tables are `[length, pairs]`.

    For the tensors and tables of `transformers`, pass `heads_first=True, rotary_size=cos.shape[-1]`.
    """
    return _apply(q, k, cos, sin, positions, interleaved, heads_first, rotary_size, False)
