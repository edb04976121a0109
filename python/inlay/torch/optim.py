"""Optimizers. The first five take PyTorch's arguments and state dicts, and PyTorch's take theirs."""

from collections.abc import Iterable
from typing import Any

import torch

from ._stepping import Stepping

__all__ = ["LAMB", "LARS", "SGD", "AdEMAMix", "Adagrad", "Adam", "AdamW", "Lion", "RMSprop"]


class SGD(Stepping, torch.optim.SGD):
    _setting_names = "momentum", "dampening", "nesterov"
    _counts_steps = False


class Adam(Stepping, torch.optim.Adam):
    _setting_names = "betas", "eps", "amsgrad"

    def _rule_name(self, group: dict[str, Any]) -> str:
        return "AdamW" if group.get("decoupled_weight_decay") else "Adam"


class AdamW(Stepping, torch.optim.AdamW):
    _setting_names = "betas", "eps", "amsgrad"


class RMSprop(Stepping, torch.optim.RMSprop):
    _setting_names = "alpha", "eps", "momentum", "centered"


class Adagrad(Stepping, torch.optim.Adagrad):
    _setting_names = "lr_decay", "eps", "initial_accumulator_value"


class _OwnRule(Stepping):
    """The settings and their defaults are those of <inlay/ops/rules.h>."""

    _default_lr = 1e-3

    def __init__(self, params: Iterable[Any], lr: float | None = None, **settings: Any) -> None:
        if unknown := settings.keys() - {*self._setting_names, "weight_decay", "maximize"}:
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)!r}")
        super().__init__(params, {"lr": self._default_lr if lr is None else lr, **settings})


class Lion(_OwnRule):
    _setting_names = ("betas",)
    _default_lr = 1e-4


class AdEMAMix(_OwnRule):
    _setting_names = "betas", "alpha", "t_alpha", "t_beta3", "eps"


class LAMB(_OwnRule):
    _setting_names = "betas", "eps"


class LARS(_OwnRule):
    _setting_names = "momentum", "trust_coefficient"
