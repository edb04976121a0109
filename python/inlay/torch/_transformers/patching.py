"""Finds the modules of a model that inlay can compute, and gives each a subclass of its class."""

import functools
import inspect
import warnings
from typing import Any

import torch
from transformers import PreTrainedModel

from ..._c import Error
from . import PatchReport, modules
from .attention import NAME

# From a family's folder in `transformers.models` to how the names of its classes begin.
_DENSE = {
    **{"llama": "Llama", "mistral": "Mistral", "ministral": "Ministral", "qwen2": "Qwen2", "qwen3": "Qwen3"},
    **{"gemma": "Gemma", "gemma2": "Gemma2", "gemma3": "Gemma3"},
}
_FAMILIES = _DENSE | {"mixtral": "Mixtral", "qwen2_moe": "Qwen2Moe", "qwen3_moe": "Qwen3Moe"}

# From how the names end.
_PARTS: dict[str, type[modules.Patched]] = {
    "RMSNorm": modules.Norm,
    "MLP": modules.Mlp,
    "Attention": modules.Attention,
    "DecoderLayer": modules.Layer,
    "ForCausalLM": modules.LanguageModel,
}
_WORTH_REPORTING = "Norm", "MLP", "Attention", "Experts", "ForCausalLM", "ForConditionalGeneration", "LMHeadModel"


def _new(part: Any, stock: Any) -> Any:
    return object.__new__(_patched_class(part, stock))


@functools.cache
def _patched_class(part: Any, stock: Any) -> type:
    """It passes for `stock`, since saving, sharding and `generate` go by the name and the signature."""
    members = {
        "__module__": stock.__module__,
        "stock": stock,
        "__reduce_ex__": lambda self, _: (_new, (part, stock), self.__getstate__()),
    }
    if part is modules.LanguageModel:

        def forward(self: Any, *inputs: Any, **given: Any) -> Any:
            return part.forward(self, *inputs, **given)

        forward.__signature__ = inspect.signature(stock.forward)  # type: ignore[attr-defined]
        members["forward"] = forward
    return type(stock.__name__, (part, stock), members)


def _part_for(module: Any, fuse_loss: bool) -> type[modules.Patched] | str:
    """Or the reason why there is none."""
    kind = type(module)
    family = kind.__module__.removeprefix("transformers.models.").partition(".")[0]
    part = _PARTS.get(kind.__name__.removeprefix(_FAMILIES[family])) if family in _FAMILIES else None
    if part is None or not kind.__module__.startswith("transformers.models."):
        return "a class that it does not know"
    if "forward" in module.__dict__:
        return "whose forward pass something else has replaced"
    if any(each.dtype == torch.float64 for each in module.parameters()):
        return "which is in float64"
    if part is modules.Mlp and type(module.act_fn) not in modules.ACTIVATIONS:
        return f"whose activation is a {type(module.act_fn).__name__}"
    if part is modules.LanguageModel and not (fuse_loss and family in _DENSE):
        return "whose loss includes its routers'" if fuse_loss else "as fuse_loss asks"
    return modules.GemmaNorm if part is modules.Norm and family.startswith("gemma") else part


def patch_modules(model: torch.nn.Module, fuse_loss: bool) -> PatchReport:
    report, parts = PatchReport(), dict[Any, Any]()
    for name, module in model.named_modules():
        if isinstance(module, modules.Patched):
            report.replaced[name] = module.computes
        elif not isinstance(part := _part_for(module, fuse_loss), str):
            parts[module], report.replaced[name] = part, part.computes
        elif type(module).__name__.endswith(_WORTH_REPORTING):
            report.left_alone[name] = f"{type(module).__name__}, {part}"
    if not report.replaced:
        raise Error(
            f"patch finds nothing to replace in a {type(model).__name__}. It knows {', '.join(_FAMILIES.values())}; "
            f'another model of transformers may take attn_implementation="{NAME}".\n{report}'
        )

    attending = {id(module.config) for module, part in parts.items() if part is modules.Attention}
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and id(module.config) in attending:
            module.set_attn_implementation(NAME)
    for module, part in parts.items():
        module.__class__ = _patched_class(part, module.__class__)
    if unasked := {name: note for name, note in report.left_alone.items() if not note.endswith("as fuse_loss asks")}:
        warnings.warn(str(PatchReport(left_alone=unasked)), stacklevel=3)
    return report
