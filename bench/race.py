"""Checks inlay against PyTorch on a CUDA device, and times it in turns with its peers on the same memory."""

import ctypes
import statistics
from collections.abc import Callable

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import AdamW, Attention, LayerNorm, Matmul, Streaming, Throughput, WrongResult
from report import Row, rate_row
from shim import Handle, Inlay

Action = Callable[[], object]
Peers = Callable[[], dict[str, Action]]

ROUNDS = 15
FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 2_000_000


def check(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """The norm catches an error that is everywhere, and the maximum one that is in a few elements. NaN fails both."""
    expected = expected.float()
    difference = result.float() - expected
    overall, worst = float(difference.norm() / expected.norm()), float(difference.abs().max() / expected.abs().max())
    if not (overall < tolerance and worst < 3 * tolerance):
        raise WrongResult(f"the relative error is {overall:.2g} overall and {worst:.2g} at worst")


def checked(action: Action, result: torch.Tensor, expected: torch.Tensor) -> Action:
    result.fill_(float("nan"))
    action()
    check(result, expected, 1e-2)
    return action


class Race:
    def __init__(self, inlay: Inlay, with_triton: bool) -> None:
        self.inlay, self.with_triton = inlay, with_triton
        torch.cuda.set_device(inlay.device)
        inlay.stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.flush = torch.empty(FLUSH_BYTES, dtype=torch.int8, device=inlay.device)

    def noise(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=self.inlay.device)

    def borrow(self, tensor: torch.Tensor) -> Handle:
        return self.inlay.borrow(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())

    def median_seconds(self, actions: dict[str, Action]) -> dict[str, float]:
        """The actions take turns, so that a drifting clock slows all alike."""
        events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in actions}
        for action in 2 * list(actions.values()):
            action()
        for _ in range(ROUNDS):
            for name, action in actions.items():
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                # Reading empties the L2 without leaving dirty lines. The sleep lets the host enqueue all that is timed.
                self.flush.sum(dtype=torch.int8)
                torch.cuda._sleep(HEAD_START_CYCLES)
                start.record()
                action()
                end.record()
                events[name].append((start, end))
        torch.cuda.synchronize()
        return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) / 1e3 for name, pairs in events.items()}

    def compare(self, case: Throughput, ours: Action, make_peers: Peers) -> Row:
        """The peer's figure is that of its best configuration. If the peer fails, inlay is still timed."""
        note = ""
        try:
            peers = make_peers()
            for peer in peers.values():
                peer()
        except Exception as error:
            peers, note = {}, f"THE PEER FAILED: {error!r}"
        seconds = self.median_seconds({"inlay": ours, **peers})
        best = min(peers, key=lambda name: seconds[name], default="")
        return rate_row(case, seconds["inlay"], seconds.get(best), best if len(peers) > 1 else note)

    def attention(self, case: Attention) -> Row:
        q, k, v, out = (self.noise(case.batch, case.heads, case.length, case.size) for _ in range(4))
        views = [self.borrow(tensor.transpose(1, 2)) for tensor in (q, k, v, out)]
        expected = functional.scaled_dot_product_attention(q, k, v, is_causal=case.causal)

        def ours() -> None:
            self.inlay.attention(views[0], views[1], views[2], views[3], case.causal, case.textbook)

        def cudnn() -> None:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                functional.scaled_dot_product_attention(q, k, v, is_causal=case.causal)

        def peers() -> dict[str, Action]:
            if not case.textbook:
                return {"cuDNN": cudnn}
            if not self.with_triton:
                return {}
            import triton_peer

            launches = triton_peer.attention_launches(q, k, v, out, case.causal)
            return {name: checked(launch, out, expected) for name, launch in launches.items()}

        return self.compare(case, checked(ours, out, expected), peers)

    def matmul(self, case: Matmul) -> Row:
        a, b, c = self.noise(case.m, case.k), self.noise(case.n, case.k), self.noise(case.m, case.n)
        views = [self.borrow(tensor) for tensor in (a, b, c)]
        ours = checked(lambda: self.inlay.matmul(*views), c, a @ b.T)
        return self.compare(case, ours, lambda: {"cuBLAS": lambda: torch.mm(a, b.T, out=c)})

    def copy(self, case: Streaming) -> dict[str, Action]:
        source, target = (self.noise(case.traffic // 8, dtype=torch.float32) for _ in range(2))
        return {"copy": lambda: target.copy_(source)}

    def layer_norm(self, case: LayerNorm) -> Row:
        x, out = self.noise(case.rows, case.width), self.noise(case.rows, case.width)
        weight, bias = self.noise(case.width), self.noise(case.width)
        views = [self.borrow(tensor) for tensor in (x, weight, bias, out)]
        expected = functional.layer_norm(x, [case.width], weight, bias)
        ours = checked(lambda: self.inlay.layer_norm(*views), out, expected)
        return self.compare(case, ours, lambda: self.copy(case))

    def adamw(self, case: AdamW) -> Row:
        start, gradient = (self.noise(case.rows, case.width, dtype=torch.float32) for _ in range(2))
        parameter, expected, gradient_view = start.clone(), start.clone(), self.borrow(gradient)
        optimizer = self.inlay.adamw(self.borrow(parameter), case.lr, case.weight_decay)
        reference = torch.optim.AdamW([expected], lr=case.lr, weight_decay=case.weight_decay)
        expected.grad = gradient
        for _ in range(3):
            gradient.normal_()
            self.inlay.step(optimizer, gradient_view)
            reference.step()
        check(parameter - start, expected - start, 1e-4)
        return self.compare(case, lambda: self.inlay.step(optimizer, gradient_view), lambda: self.copy(case))

    def measure(self, case: Throughput) -> Row:
        match case:
            case Attention():
                return self.attention(case)
            case Matmul():
                return self.matmul(case)
            case LayerNorm():
                return self.layer_norm(case)
            case AdamW():
                return self.adamw(case)
        raise TypeError(case)
