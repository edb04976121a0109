"""What a call from Python costs the host. The tensors are so small that the device is always ahead."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from report import Goal, Row, WrongResult
from section import Case, Section, Setup
from timing import median_seconds

CALLS, ROUNDS = 50, 61


def contestants(name: str, device: str) -> tuple[Callable[..., Any], Callable[..., Any], list[Any], list[Any]]:
    """inlay's function and PyTorch's, and the inputs of each."""
    import torch
    import torch.nn.functional as F

    import inlay.torch

    def noise(*shapes: tuple[int, ...]) -> list[Any]:
        return [torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in shapes]

    if name == "attention":
        heads = noise(*[(1, 128, 8, 64)] * 3)
        return (
            lambda q, k, v: inlay.torch.attention(q, k, v, causal=True),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            heads,
            [each.transpose(1, 2) for each in heads],
        )
    ops: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
        "layer_norm": (lambda x, weight, bias: F.layer_norm(x, (1024,), weight, bias), [(1024,), (1024,)]),
        "rms_norm": (lambda x, weight: F.rms_norm(x, (1024,), weight, 1e-5), [(1024,)]),
        "linear": (F.linear, [(1024, 1024), (1024,)]),
    }
    theirs, shapes = ops[name]
    inputs = noise((16, 1024), *shapes)
    return getattr(inlay.torch, name), theirs, inputs, inputs


@dataclass(frozen=True)
class HostTime(Case):
    op: str
    with_backward: bool

    def __str__(self) -> str:
        return self.op + "-backward" * self.with_backward

    def measure(self, setup: Setup) -> list[Row]:
        setup.find_package()
        import torch

        ours, theirs, *both_inputs = contestants(self.op, setup.device)
        got, want = ours(*both_inputs[0]).float(), theirs(*both_inputs[1]).float()
        want = want.transpose(1, 2) if self.op == "attention" else want
        if not (error := float((got - want).norm() / want.norm())) < 1e-2:
            raise WrongResult(f"the relative error is {error:.2g}")

        def repeated(function: Callable[..., Any], inputs: list[Any]) -> Callable[[], None]:
            inputs = [each.detach().requires_grad_(self.with_backward) for each in inputs]
            grad_out = torch.randn_like(function(*inputs))

            def calls() -> None:
                for _ in range(CALLS):
                    out = function(*inputs)
                    if self.with_backward:
                        torch.autograd.grad(out, inputs, grad_out)

            calls()
            return calls

        actions = [repeated(*side) for side in zip((ours, theirs), both_inputs, strict=True)]
        own, peer = (each / CALLS * 1e6 for each in median_seconds(actions, ROUNDS))
        return [Row(str(self), own, "us", peer)]


CASES = [
    HostTime(op, backward) for op in ("layer_norm", "rms_norm", "attention", "linear") for backward in (False, True)
]
SECTIONS = {"host_time": Section("a call of inlay.torch, over PyTorch's own op", Goal(1.5, 0.8), CASES, [])}
