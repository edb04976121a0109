"""What makes a `torch.optim` class step through inlay.

The moments in `state` are views of an `inlay.Optimizer`'s, which is made at the first step, and again from `state`
whenever the parameters or the kinds of moments have changed. Steps are counted on the device, and `state` learns of
them only when it is saved.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._c import Error
from ..optimizer import Group, Optimizer

Rule = tuple[str, dict[str, Any]]


class _OnDevice:
    """The parameters that one device has, group by group."""

    def __init__(self, groups: list[list[Tensor]], rules: list[Rule], state: dict[Tensor, Any]) -> None:
        self.parameters, self.rules = [parameter for group in groups for parameter in group], rules
        self.optimizer = Optimizer(
            [Group([each.detach() for each in group], *rule) for group, rule in zip(groups, rules, strict=True)]
        )
        self.moments = [self.optimizer.moments(number) for number in range(len(self.parameters))]
        for number, parameter in enumerate(self.parameters):
            saved = state.get(parameter, {})
            known = [name for name in self.moments[number] if saved.get(name) is not None]
            for name in known:
                if saved[name].shape != parameter.shape:
                    raise Error(f"{name} is {list(saved[name].shape)} for a parameter of {list(parameter.shape)}")
                self.moments[number][name].copy_(saved[name])
            # PyTorch's SGD counts no steps, and knows its first by the lack of a buffer.
            if steps := int(saved.get("step", bool(known))):
                self.optimizer.set_steps(number, steps)
                saved.update(self.moments[number])

    def follow(self, rules: list[Rule]) -> None:
        for number, (new, old) in enumerate(zip(rules, self.rules, strict=True)):
            if new != old:
                self.optimizer.set_rule(*new, number)
        self.rules = rules


class Stepping(torch.optim.Optimizer):
    _setting_names: tuple[str, ...] = ()
    _counts_steps = True
    _step_supports_amp_scaling = True  # GradScaler then leaves its tensors here, and does not wait for them.

    _parts: dict[torch.device, _OnDevice] = {}
    _made_for: object = None

    def _rule_name(self, group: dict[str, Any]) -> str:
        return next(kind.__name__ for kind in type(self).__mro__ if kind.__module__ == "inlay.torch.optim")

    def _rule(self, group: dict[str, Any], has_lr: bool) -> Rule:
        if group.get("differentiable"):
            raise Error("inlay's optimizers are not differentiable")
        settings = {name: group[name] for name in (*self._setting_names, "weight_decay", "maximize") if name in group}
        settings["lr"] = group["lr"] if has_lr else 0
        return self._rule_name(group), {
            name: tuple(map(float, value)) if name == "betas" else float(value) for name, value in settings.items()
        }

    def _device_rates(self) -> Tensor | None:
        rates = [group["lr"] for group in self.param_groups]
        if not all(isinstance(rate, Tensor) and rate.is_cuda for rate in rates):
            return None
        return torch.stack([rate.reshape(()).float() for rate in rates])

    def _note_steps(self) -> None:
        for part in self._parts.values():
            for number, parameter in enumerate(part.parameters):
                if not (state := self.state.get(parameter)):
                    continue
                steps = part.optimizer.steps(number)
                if self._counts_steps:
                    state["step"] = torch.tensor(float(steps), device="cpu")
                elif steps == 0:
                    state.clear()

    def _prepare(self, rules: list[Rule]) -> None:
        groups = [
            [each for each in group["params"] if each.requires_grad or each.grad is not None]
            for group in self.param_groups
        ]
        moments = [[bool(settings.get(name)) for name in ("amsgrad", "centered", "momentum")] for _, settings in rules]
        wanted = moments, [[(each.data_ptr(), each.dtype) for each in group] for group in groups]
        if wanted == self._made_for:
            return
        devices = dict.fromkeys(each.device for group in groups for each in group)
        if any(device.type == "cuda" for device in devices) and torch.cuda.is_current_stream_capturing():
            raise Error("an optimizer must take a step before one is captured")
        self._note_steps()
        self._parts = {
            device: _OnDevice(
                [[each for each in group if each.device == device] for group in groups], rules, self.state
            )
            for device in devices
        }
        self._made_for = wanted

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None, *, max_grad_norm: float = 0) -> Any:
        """`max_grad_norm` clips as `clip_grad_norm_` does, but leaves the gradients in memory as they are."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            rates = self._device_rates()
            rules = [self._rule(group, rates is None) for group in self.param_groups]
            self._prepare(rules)
            if max_grad_norm and len(self._parts) > 1:
                raise Error("max_grad_norm needs all parameters on one device")
            tensors = {"lr": rates, **{name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}}
            for device, part in self._parts.items():
                part.follow(rules)
                options = {name: tensor.to(device) for name, tensor in tensors.items() if tensor is not None}
                self._step_on(part, max_grad_norm, options)
        return loss

    def _step_on(self, part: _OnDevice, max_grad_norm: float, options: dict[str, Tensor]) -> None:
        gradients = [parameter.grad for parameter in part.parameters]
        if any(gradient is not None and gradient.is_sparse for gradient in gradients):
            raise Error("inlay's optimizers take no sparse gradients")
        part.optimizer.step(gradients, max_grad_norm=max_grad_norm, **options)
        stepped = []
        for parameter, gradient, moments in zip(part.parameters, gradients, part.moments, strict=True):
            if gradient is not None:
                stepped.append(parameter)
                if moments:
                    self.state[parameter].update(moments)
        torch.autograd.graph.increment_version(stepped)

    def state_dict(self) -> dict[str, Any]:
        self._note_steps()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # PyTorch has rounded the moments to their parameters' dtypes.
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor) and name != "step":
                        self.state[parameter][name] = value.to(parameter.device, torch.float32, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        self._note_steps()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._parts, self._made_for = {}, None
