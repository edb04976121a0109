"""The forward passes that `patch` puts in front of those of `transformers`.

A program may later wrap a module's parts, as LoRA, FSDP and hooks do. So each pass fuses a part only while that is
still plain, and otherwise calls it.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from transformers.activations import ACT2FN
from transformers.cache_utils import Cache
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_outputs import CausalLMOutputWithPast

from .. import gated_activation, gated_projection, linear_cross_entropy, rms_norm, rope
from .attention import NAME, attend
from .masks import Unpadded
from .projections import projections

# From the class of an MLP's `act_fn`.
_RENAMED = {"swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
ACTIVATIONS: dict[type, Any] = {
    type(ACT2FN[name]): _RENAMED.get(name, name) for name in ("silu", "gelu", "relu", *_RENAMED)
}


def _is_unobserved(module: Any) -> bool:
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not hooks and "forward" not in module.__dict__


def _is_plain_linear(module: Any) -> bool:
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter and _is_unobserved(module)


def _projected(x: Tensor, *layers: Any) -> list[Tensor]:
    """A compiler fuses the sums of gradients by itself."""
    if not (x.requires_grad and torch.is_grad_enabled()) or is_compiling() or not all(map(_is_plain_linear, layers)):
        return [layer(x) for layer in layers]
    absent = [None] * (3 - len(layers))
    results = projections(x, *[each.weight for each in layers], *absent, *[each.bias for each in layers], *absent)
    return list(results[: len(layers)])


class Patched:
    """The first base of a patched module's class. The second is the class that it had."""

    computes: ClassVar[str]
    stock: ClassVar[Any]


class Norm(Patched):
    computes = "RMSNorm"

    def gain_and_eps(self: Any) -> tuple[Tensor, float]:
        return self.weight, self.variance_epsilon

    def forward(self, hidden_states: Tensor) -> Tensor:
        gain, eps = self.gain_and_eps()
        return rms_norm(hidden_states, gain, eps=eps)


class GemmaNorm(Norm):
    def gain_and_eps(self: Any) -> tuple[Tensor, float]:
        return self.weight.float() + 1, self.eps


class Mlp(Patched):
    computes = "the gated activation"

    def forward(self: Any, x: Tensor) -> Tensor:
        activation = ACTIVATIONS.get(type(self.act_fn))
        if activation is None or not _is_unobserved(self.act_fn):
            return self.stock.forward(self, x)

        (gate, up), down = _projected(x, self.gate_proj, self.up_proj), self.down_proj
        if torch.is_grad_enabled() and _is_plain_linear(down):
            return gated_projection(gate, up, down.weight, down.bias, activation)
        return down(gated_activation(gate, up, activation))


class Attention(Patched):
    computes = "RoPE and attention"

    def forward(self: Any, hidden_states: Tensor, *more: Any, **given: Any) -> tuple[Tensor, None]:
        cache = given.get("cache", given.get("past_key_values"))
        if more or self.config._attn_implementation != NAME or not (cache is None or isinstance(cache, Cache)):
            return self.stock.forward(self, hidden_states, *more, **given)

        shape = *hidden_states.shape[:-1], -1, self.head_dim
        q, k, v = (each.view(shape) for each in _projected(hidden_states, self.q_proj, self.k_proj, self.v_proj))
        if "q_norm" in self._modules:
            q, k = self.q_norm(q), self.k_norm(k)
        cos, sin = given["position_embeddings"]
        q, k = rope(q, k, cos, sin, rotary_size=cos.shape[-1])
        if cache is not None:
            k, v = cache.update(k.transpose(1, 2), v.transpose(1, 2), self.layer_idx)
            k, v = k.transpose(1, 2), v.transpose(1, 2)
        dropout, softcap = self.attention_dropout * self.training, self.__dict__.get("attn_logit_softcapping")
        out = attend(self, q, k, v, given.get("attention_mask"), dropout, self.scaling, softcap, **given)
        return self.o_proj(out.flatten(-2)), None


class Layer(Patched):
    computes = "the residual sum with the norm after it"

    def forward(self: Any, hidden_states: Tensor, *more: Any, **given: Any) -> Tensor:
        normalizes_branches = "pre_feedforward_layernorm" in self._modules  # As from Gemma 2 on.
        norm = self.pre_feedforward_layernorm if normalizes_branches else self.post_attention_layernorm
        if (
            more
            or not isinstance(norm, Norm)
            or type(norm).__base__ not in (Norm, GemmaNorm)
            or not _is_unobserved(norm)
        ):
            return self.stock.forward(self, hidden_states, *more, **given)

        branch, _ = self.self_attn(hidden_states=self.input_layernorm(hidden_states), **given)
        if normalizes_branches:
            branch = self.post_attention_layernorm(branch)
        gain, eps = norm.gain_and_eps()
        normal, stream = rms_norm(branch, gain, eps=eps, residual=hidden_states, with_sum=True)
        branch = self.mlp(normal)
        return stream + (self.post_feedforward_layernorm(branch) if normalizes_branches else branch)


class LanguageModel(Patched):
    computes = "the last product with the loss"

    def forward(self: Any, *inputs: Any, **given: Any) -> Any:
        can_fuse = (
            self.training
            and len(inputs) <= 1
            and given.get("labels") is not None
            and isinstance(given.get("logits_to_keep", 0), int)
            and given.get("logits_to_keep", 0) == 0
            and self.loss_function is ForCausalLMLoss
            and _is_plain_linear(self.lm_head)
        )
        if not can_fuse:
            return self.stock.forward(self, *inputs, **given)

        labels, as_dict = given.pop("labels"), given.pop("return_dict", None)
        given.pop("logits_to_keep", None)
        if (
            given.get("attention_mask") is None
            and given.get("position_ids") is None
            and self.config._attn_implementation == NAME
        ):
            given["attention_mask"] = Unpadded(tuple(labels.shape))
        states = dict(self.model(*inputs, **given, return_dict=True))
        hidden, ignored = states.pop("last_hidden_state"), given.get("ignore_index", -100)
        targets = given.get("shift_labels")
        if targets is None:
            targets = nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
        loss = linear_cross_entropy(
            hidden,
            self.lm_head.weight,
            targets.to(hidden.device).reshape(hidden.shape[:-1]),
            self.lm_head.bias,
            ignore_index=ignored,
            softcap=getattr(self.config, "final_logit_softcapping", None) or 0.0,
            normalizer=given.get("num_items_in_batch"),
        )
        output = CausalLMOutputWithPast(loss=loss, **states)
        return output if (self.config.return_dict if as_dict is None else as_dict) else output.to_tuple()
