"""inlay.torch beside PyTorch's own ops and optimizers, on the best device."""

import copy
import importlib.util
import io
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

if not importlib.util.find_spec("torch"):
    print("There is no PyTorch.")
    sys.exit(77)

import torch
import torch.nn.functional as F
from torch.testing import assert_close

import inlay
import inlay.torch as it

ROOT, BUILD = Path(__file__).resolve().parents[2], Path(os.environ["INLAY_TEST_BUILD"])
DEVICE = inlay.best_device() if torch.cuda.is_available() else "cpu"
on_cuda = unittest.skipUnless(DEVICE.startswith("cuda"), "there is no CUDA device")
BACKEND = "aot_eager" if DEVICE == "cpu" else "inductor"  # For the CPU, Inductor needs a minute of g++.
torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(function, inputs):
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum((out * torch.arange(out.numel(), device=DEVICE).view(out.shape).sin()).sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, inputs)]


def agree(ours, theirs, inputs, tolerance=1e-4):
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs), atol=tolerance, rtol=tolerance)


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(
        *(each.transpose(1, 2) for each in (q, k, v)), enable_gqa=True, **options
    ).transpose(1, 2)


def block(x, weight, bias):
    normal, total = it.layer_norm(x, weight, bias, residual=x.cos(), with_sum=True)
    return it.attention(normal, it.rms_norm(total, weight), x, causal=True) * 2


class Ops(unittest.TestCase):
    def test_attention(self):
        inputs, bias = leaves((2, 33, 4, 32), (2, 33, 2, 32), (2, 33, 2, 32)), torch.randn(33, 33, device=DEVICE)
        agree(lambda *x: it.attention(*x, causal=True), lambda *x: attend(*x, is_causal=True), inputs)
        agree(
            lambda *x: it.attention(*x, bias=bias, scale=0.1), lambda *x: attend(*x, attn_mask=bias, scale=0.1), inputs
        )
        self.assertRaisesRegex(inlay.Error, "no gradient", it.attention, *inputs, bias=bias.requires_grad_())
        self.assertRaisesRegex(inlay.Error, "use inlay.torch", inlay.attention, *inputs)

    def test_a_cache_of_keys(self):
        cache = inlay.KvCache(capacity=300, heads=4, size=16, dtype="f32", budget=128 << 10, device=DEVICE)
        q, k, v = torch.randn(3, 1, 300, 4, 16, device=DEVICE)
        cache.append(k, v)
        assert_close(cache.attend(q).out, attend(q, k, v, is_causal=True), atol=1e-4, rtol=1e-4)

    def test_norms(self):
        def fused(x, weight, bias, shift, skip):
            return F.layer_norm(total := x + shift + skip, (40,), weight, bias), total

        def ours(x, weight, bias, shift, skip):
            return it.layer_norm(x, weight, bias, input_bias=shift, residual=skip, with_sum=True)

        inputs = leaves((3, 5, 40), 40, 40, 40, (3, 5, 40))
        agree(ours, fused, inputs)
        agree(it.layer_norm, lambda x: F.layer_norm(x, (40,)), inputs[:1])
        agree(it.rms_norm, lambda x, weight: F.rms_norm(x, (40,), weight, 1e-5), inputs[:2])
        for name in "LayerNorm", "RMSNorm":
            agree(*(getattr(module, name)((5, 40), device=DEVICE) for module in (it, torch.nn)), inputs[:1])
        self.assertRaisesRegex(RuntimeError, "does not end in", it.LayerNorm((40, 5)), inputs[0])

    def test_other_libraries_tensors_mix_in(self):
        x, weight = torch.randn(3, 8, device=DEVICE), torch.randn(8, device=DEVICE)
        assert_close(inlay.layer_norm(x, inlay.from_dlpack(weight)).out, F.layer_norm(x, (8,), weight))
        assert_close(
            torch.from_dlpack(inlay.layer_norm(inlay.from_dlpack(x), weight).out), F.layer_norm(x, (8,), weight)
        )

    def test_a_narrow_branch_joins_a_wide_residual(self):
        def theirs(x, skip):
            return F.layer_norm(x + skip, (64,)).bfloat16(), x + skip

        inputs = leaves((7, 64), dtype=torch.bfloat16) + leaves((7, 64))
        agree(lambda x, skip: it.layer_norm(x, residual=skip, with_sum=True), theirs, inputs, 1e-2)

    def test_dropout_is_drawn_anew_and_the_gradient_follows_it(self):
        def dropped(x):
            return it.layer_norm(x, dropout=0.5, with_sum=True)[1]

        (x,) = leaves((8, 64))
        for function in dropped, torch.compile(dropped, backend="aot_eager", fullgraph=True):
            first, second = function(x), function(x)
            self.assertFalse(torch.equal(first, second))
            assert_close(torch.autograd.grad(first.sum(), x)[0], 2.0 * (first != 0))
        assert_close(*(it.layer_norm(x, dropout=0.5, seed=3) for _ in range(2)), atol=0, rtol=0)

    def test_the_registrations_pass_pytorchs_checks(self):
        q, k, v, weight = leaves(*[(2, 9, 2, 32)] * 3, 32)
        torch.library.opcheck(torch.ops.inlay.attention, (q, k, v, *[None] * 5, True, None, [3, 0], 0.0, 0.0, True))
        torch.library.opcheck(torch.ops.inlay.norm, (q, weight, None, None, k, None, 1e-5, 0.0, False))

    def test_compiled_once_for_all_lengths(self):
        compiled = torch.compile(block, backend=BACKEND, fullgraph=True, dynamic=True)
        agree(compiled, block, leaves((3, 17, 2, 32), 32, 32))
        with torch.compiler.set_stance("fail_on_recompile"):
            agree(compiled, block, leaves((3, 40, 2, 32), 32, 32))

    @on_cuda
    def test_compiled_into_graphs(self):
        compiled = torch.compile(block, mode="reduce-overhead", fullgraph=True)
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            agree(compiled, block, leaves((3, 17, 2, 32), 32, 32))

    @on_cuda
    def test_work_is_in_the_current_stream(self):
        x, values = torch.zeros(64, 64, device=DEVICE), torch.randn(64, 64, device=DEVICE)
        it.layer_norm(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            assert_close(it.layer_norm(x.copy_(values)), F.layer_norm(values, (64,)))

    @on_cuda
    def test_a_whole_step_replays_from_a_graph(self):
        def trainer(parameters):
            rate = torch.tensor(0.01, device=DEVICE)
            optimizer = it.optim.AdamW(parameters, rate)

            def step():
                optimizer.zero_grad()
                block(*parameters).square().mean().backward()
                optimizer.step()
                rate.mul_(0.5)

            return step, optimizer

        ours = leaves((2, 70, 2, 32), 32, 32)
        theirs, graph = copy.deepcopy(ours), torch.cuda.CUDAGraph()
        (step, optimizer), (plain_step, _) = trainer(ours), trainer(theirs)
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            stream.wait_stream(torch.cuda.default_stream())
            step()
        with torch.cuda.graph(graph):
            step()
        plain_step()
        for _ in range(3):
            graph.replay()
            plain_step()
        assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
        self.assertEqual(optimizer.state_dict()["state"][0]["step"], 4)
        with self.assertRaisesRegex(inlay.Error, "each replay"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            it.layer_norm(ours[0] + 1, dropout=0.5)


def train(optimizer, seeds, **options):
    """The last parameter misses the odd steps."""
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    for seed in seeds:
        torch.manual_seed(seed)
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        if seed % 2:
            parameters[-1].grad = None
        optimizer.param_groups[0]["lr"] *= 0.9
        optimizer.step(**options)
    return parameters


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


class Optimizers(unittest.TestCase):
    def test_state_dicts_go_both_ways(self):
        def make(module, name, settings, parameters):
            first, *others = copy.deepcopy(parameters)
            return getattr(module, name)(
                [{"params": [first], "weight_decay": 0.1}, {"params": others}], 0.01, **settings
            )

        for name, settings in [
            ("SGD", {}),
            ("SGD", {"momentum": 0.9, "dampening": 0.5}),
            ("Adam", {"amsgrad": True, "maximize": True}),
            ("Adam", {"decoupled_weight_decay": True}),
            ("AdamW", {"betas": (0.8, 0.9)}),
            ("RMSprop", {"centered": True, "momentum": 0.5}),
            ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
        ]:
            start = leaves((4, 5), (), 7)
            expected = train(reference := make(torch.optim, name, settings, start), range(1, 8))
            for modules in (it.optim, torch.optim, it.optim), (torch.optim, it.optim, torch.optim):
                with self.subTest(name=name, settings=settings, first=modules[0].__name__):
                    parameters, state = start, None
                    for module, seeds in zip(modules, ([1], [2, 3, 4], [5, 6, 7]), strict=True):
                        optimizer = make(module, name, settings, parameters)
                        if state:
                            optimizer.load_state_dict(state)
                        parameters, state = train(optimizer, seeds), through_a_file(optimizer.state_dict())
                    assert_close(parameters, expected)
                    assert_close(state["state"], reference.state_dict()["state"], check_device=False)

    def test_state_survives_loads_copies_and_new_groups_unrounded(self):
        optimizer = it.optim.AdamW(leaves(50, 3, dtype=torch.bfloat16))
        train(optimizer, [2, 4])
        twin = copy.deepcopy(optimizer)
        optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
        optimizer.add_param_group({"params": leaves(2)})
        assert_close(train(optimizer, [6])[:2], train(twin, [6]), atol=0, rtol=0)
        assert_close(*(each.state_dict()["state"][0] for each in (optimizer, twin)), atol=0, rtol=0)

    def test_scaling_and_clipping(self):
        (x,) = leaves(4)
        start, optimizer, scaler = (
            x.detach().clone(),
            it.optim.SGD([x], 1.0),
            torch.amp.GradScaler(DEVICE.split(":")[0]),
        )
        for factor, limit, moved in (torch.inf, 0, 0), (3, 0, 3), (3, 1, 3.5):
            optimizer.zero_grad()
            scaler.scale((factor * x).sum()).backward()
            scaler.step(optimizer, max_grad_norm=limit)
            scaler.update()
            assert_close(x.detach(), start - moved)

    def test_the_other_rules_descend(self):
        for kind in it.optim.Lion, it.optim.AdEMAMix, it.optim.LAMB, it.optim.LARS:
            (x,) = leaves(9)
            optimizer, before = kind([x], 0.01, weight_decay=0.01), x.square().sum()
            before.backward(retain_graph=True)
            optimizer.step()
            self.assertLess(x.square().sum(), before)
            self.assertRaisesRegex(RuntimeError, "modified by an inplace", before.backward)


def run(*arguments):
    done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Programs(unittest.TestCase):
    def test_inlay_may_be_imported_before_pytorch(self):
        self.assertEqual(
            run("-c", "import inlay, torch; print(inlay.layer_norm(torch.ones(1, 2)).mean.item())"), "1.0\n"
        )

    def test_the_manuals_code_runs(self):
        blocks = re.findall(r"\n\n```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
        self.assertEqual(len(blocks), 2)
        exec("".join(blocks), {})

    def test_a_users_kernel(self):
        run(ROOT / "examples/python/swiglu.py", BUILD / "lib/libswiglu.so")

    @unittest.skipUnless(
        (BUILD / "models/all-MiniLM-L6-v2").exists() and importlib.util.find_spec("tokenizers"), "no model"
    )
    def test_real_sentences(self):
        sentences = "A cat sits on the mat.", "A kitten lies on a rug.", "Rates rose in May."
        printed = run(ROOT / "examples/python/embed_sentences.py", BUILD / "models/all-MiniLM-L6-v2", *sentences)
        same, near, far = map(float, printed.split()[:3])
        self.assertTrue(same == 1 and near > 0.5 and far < 0.2, printed)

    @on_cuda
    def test_triton_and_inlay_compile_in_one_process_in_either_order(self):
        for order in ("inlay", "triton"), ("triton", "inlay"):
            self.assertEqual(run(Path(__file__).with_name("beside_triton.py"), *order).split(), [*order, *order])


if __name__ == "__main__":
    unittest.main()
