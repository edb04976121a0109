"""The optimizers of inlay.torch beside PyTorch's own."""

import copy
import io
import pickle
import re
import tempfile
import unittest
import weakref
from pathlib import Path

import torch
from torch.optim import lr_scheduler
from torch.testing import assert_close

import inlay
import inlay.torch as it
from peers import DEVICE, ROOT, leaves, on_cuda


def train(optimizer, seeds, **options):
    """The last parameter misses the odd steps."""
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    for seed in seeds:
        torch.manual_seed(seed)
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape, device=DEVICE).to(parameter.dtype)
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

    def test_the_manuals_example_runs(self):
        (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ops/optimizers.md").read_text(), re.S)
        exec(block, names := {})
        self.assertIn("master_weight", names["optimizer"].state[names["weight"]])

    def test_sparse_gradients_are_refused(self):
        (x,) = leaves(4)
        optimizer = it.optim.Adam([x])
        for _ in range(2):
            x.grad = torch.ones_like(x).to_sparse()
            self.assertRaisesRegex(inlay.Error, "no sparse gradients", optimizer.step)
            train(optimizer, [2])
        self.assertEqual(optimizer.state[x]["step"], 2)

    def test_a_skipped_first_step_does_not_start_the_momentum(self):
        (x,) = leaves(4)
        start, optimizer = x.detach().clone(), it.optim.SGD([x], 1.0, momentum=0.5, dampening=0.5)
        scaler = torch.amp.GradScaler(DEVICE.split(":")[0])
        for factor in torch.inf, 3:
            optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
            optimizer.zero_grad()
            scaler.scale((factor * x).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        assert_close(x.detach(), start - 3)


def first_moment(state):
    return next(name for name in state if name != "step")


def replace_moment(make):
    def replace(optimizer, matrix, _):
        state = optimizer.state[matrix]
        state[first_moment(state)] = make(torch.arange(16.0, device=DEVICE).view(4, 4))

    return replace


def write_counts(optimizer, matrix, vector):
    if "step" in optimizer.state[matrix]:
        optimizer.state[matrix]["step"].zero_()
        optimizer.state[vector]["step"] = torch.tensor(1000.0)


def move_moment(optimizer, matrix, _):
    moment = optimizer.state[matrix][first_moment(optimizer.state[matrix])]
    moment.data = moment.t().clone()


def shrink(optimizer, matrix, _):
    matrix.data, matrix.grad = matrix.data[:2], None
    del optimizer.state[matrix]


def toggle_momentum(optimizer, *_):
    for group in optimizer.param_groups:
        group["momentum"] = 0 if group.get("momentum") else 0.5


CHANGES = {
    "cleared": lambda optimizer, *_: optimizer.state.clear(),
    "one deleted": lambda optimizer, matrix, _: optimizer.state.pop(matrix),
    "one emptied": lambda optimizer, _, vector: optimizer.state[vector].clear(),
    "copied": lambda optimizer, matrix, _: optimizer.state.update({matrix: copy.deepcopy(optimizer.state[matrix])}),
    "moment replaced": replace_moment(lambda moment: moment),
    "moment with other strides": replace_moment(torch.t),
    "moment moved": move_moment,
    "moment transposed": lambda optimizer, matrix, _: optimizer.state[matrix][
        first_moment(optimizer.state[matrix])
    ].t_(),
    "counts written": write_counts,
    "parameter transposed": lambda _, matrix, __: setattr(matrix, "data", matrix.data.t()),
    "parameter moved": lambda _, matrix, __: setattr(matrix, "data", matrix.data * 2),
    "parameter shrunk": shrink,
    "reloaded": lambda optimizer, *_: optimizer.load_state_dict(through_a_file(optimizer.state_dict())),
    "group added": lambda optimizer, *_: optimizer.add_param_group({"params": leaves(3), "lr": 0.5}),
    "parameters reordered": lambda optimizer, *_: optimizer.param_groups[0]["params"].reverse(),
}


class State(unittest.TestCase):
    """`optimizer.state` is all that there is."""

    def follow(self, name, settings, change, our_change=None):
        ends = []
        for module, own_change in (it.optim, our_change or change), (torch.optim, change):
            torch.manual_seed(0)
            optimizer = getattr(module, name)(parameters := leaves((4, 4), 4), 0.1, foreach=False, **settings)
            train(optimizer, [1, 2, 3])
            own_change(optimizer, *parameters)
            parameters = train(optimizer, [5, 6, 7])
            ends.append((parameters, [optimizer.state[each] for each in parameters]))
        assert_close(*ends, check_device=False)

    def test_changes_act_as_in_pytorch(self):
        for name, settings in [
            ("SGD", {"momentum": 0.9, "dampening": 0.5}),
            ("AdamW", {}),
            ("RMSprop", {}),
            ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
        ]:
            for what, change in CHANGES.items():
                # Older versions of PyTorch's Adagrad make their state only once.
                if name != "Adagrad" or "moment" in what or torch.__version__ >= "2.13":
                    with self.subTest(name=name, change=what):
                        self.follow(name, settings, change)

    def test_sgds_momentum_comes_and_goes(self):
        for momentum in 0, 0.9:
            self.follow("SGD", {"momentum": momentum, "dampening": 0.5}, toggle_momentum)

    def test_other_dtypes_and_devices_are_converted(self):
        for to in torch.bfloat16, torch.float64, "cpu":
            self.follow("AdamW", {}, replace_moment(lambda m: m), replace_moment(lambda m, to=to: m.to(to)))
        for count in 7, torch.tensor(7):
            self.follow(
                "AdamW",
                {},
                lambda optimizer, matrix, _: optimizer.state[matrix].update(step=torch.tensor(7.0)),
                lambda optimizer, matrix, _, count=count: optimizer.state[matrix].update(step=count),
            )

    def test_entries_are_updated_in_place_and_freed_at_once(self):
        (x,) = leaves(4)
        optimizer = it.optim.Adam([x])
        train(optimizer, [2])
        count, moment = optimizer.state[x]["step"], torch.zeros(8, device=DEVICE)[::2]
        optimizer.state[x]["exp_avg"], version = moment, moment._version
        train(optimizer, [4])
        assert_close((count.item(), moment), (2.0, x.grad / 10))
        self.assertGreater(moment._version, version)
        storage = weakref.ref(optimizer.state[x]["exp_avg_sq"].untyped_storage())
        optimizer.state.clear()
        self.assertIsNone(storage())

    def test_a_state_that_does_not_fit_is_refused_and_stays(self):
        (x,) = leaves(4)
        optimizer = it.optim.Adam([x])
        train(optimizer, [2])
        state, before = optimizer.state[x], x.detach().clone()
        kept = state.pop("exp_avg_sq")
        self.assertRaisesRegex(KeyError, "exp_avg_sq", optimizer.step)
        for value, message in (state["exp_avg"], "overlap"), (x.grad, "overlap"), (kept[:2], r"must be f32\[4\]"):
            state["exp_avg_sq"] = value
            self.assertRaisesRegex(inlay.Error, message, optimizer.step)
        assert_close((x.detach(), state["step"].item()), (before, 1.0), atol=0, rtol=0)

    def test_a_parameter_without_a_gradient_is_left_alone(self):
        x, idle = leaves(4, 4)
        optimizer = it.optim.Adam([x, idle])
        train(optimizer, [1])
        self.assertNotIn(idle, optimizer.state)
        train(optimizer, [2])
        offloaded = optimizer.state[idle]["exp_avg"] = optimizer.state[idle]["exp_avg"].half()
        train(optimizer, [3])
        self.assertIs(optimizer.state[idle]["exp_avg"], offloaded)

    def test_a_parameter_may_change_its_dtype(self):
        (x,) = leaves(64)
        twin = x.detach().clone().requires_grad_()
        optimizers = it.optim.Adam([x], 0.1, master_weights=True), torch.optim.Adam([twin], 0.1)
        for dtype in torch.float32, torch.bfloat16, torch.float16, torch.float32:
            x.data = x.data.to(dtype)
            twin.data, twin.grad = x.data.float().clone(), torch.randn_like(twin).bfloat16().float()
            x.grad = twin.grad.to(dtype)
            for optimizer in optimizers:
                optimizer.step()
            assert_close(x.detach(), twin.detach().to(dtype))

    def test_load_state_dict_runs_its_hooks_on_the_state(self):
        (x,) = leaves(4, dtype=torch.bfloat16)
        optimizer, seen = it.optim.Adam([x], master_weights=True), []
        moment = torch.full((4,), 1 + 2**-20)
        state = {0: {"step": 3, "exp_avg": moment, "exp_avg_sq": moment}}
        optimizer.register_load_state_dict_pre_hook(lambda _, given: {**given, "state": state})
        optimizer.register_load_state_dict_post_hook(lambda _: seen.append(optimizer.state[x]["exp_avg"].cpu().clone()))
        optimizer.load_state_dict(torch.optim.Adam([x]).state_dict())
        assert_close(seen, [moment], atol=0, rtol=0)
        train(optimizer, [2])
        self.assertEqual(optimizer.state[x]["step"], 4)
        self.assertIn("master_weight", optimizer.state[x])
        self.assertRaises(ValueError, optimizer.load_state_dict, torch.optim.Adam(leaves(4, 4)).state_dict())
        self.assertEqual(optimizer.state[x]["step"], 4)

    @on_cuda
    def test_a_replay_reads_and_advances_the_state(self):
        ours = leaves(64, 3000, dtype=torch.bfloat16)
        theirs, graph = copy.deepcopy(ours), torch.cuda.CUDAGraph()
        captured, eager = (it.optim.AdamW(parameters) for parameters in (ours, theirs))
        for optimizer in captured, eager:
            train(optimizer, [2])
        with torch.cuda.graph(graph):
            captured.step()
        for optimizer, step in (captured, graph.replay), (eager, eager.step):
            step()
            next(iter(optimizer.state.values()))["step"].fill_(50)
            step()
        assert_close(ours, theirs, atol=0, rtol=0)
        self.assertEqual([state["step"].item() for state in captured.state.values()], [51, 3])


class SixteenBits(unittest.TestCase):
    def test_small_updates_add_up(self):
        for master_weights in False, True:
            x = torch.ones(4096, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
            optimizer, x.grad = it.optim.SGD([x], 2**-12, master_weights=master_weights), torch.ones_like(x)
            for _ in range(128):
                optimizer.step()
            self.assertAlmostEqual(x.float().mean().item(), 1 - 2**-5, delta=0 if master_weights else 1e-3)

    def test_every_rule_resumes_bit_for_bit(self):
        for name, settings in [("SGD", {}), ("SGD", {"momentum": 0.5, "dampening": 0.5}), ("Lion", {})]:
            for master_weights in False, True:
                kind, parameters = getattr(it.optim, name), leaves(200, dtype=torch.bfloat16)
                train(optimizer := kind(parameters, **settings, master_weights=master_weights), [2, 4])
                loaded = kind(copy.deepcopy(parameters))
                loaded.load_state_dict(through_a_file(optimizer.state_dict()))
                copies = loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))
                expected = train(optimizer, [6, 8])
                assert_close([train(each, [6, 8]) for each in copies], [expected] * 3, atol=0, rtol=0)


SCHEDULERS = {
    "OneCycleLR": {"max_lr": 0.1, "total_steps": 8},
    "CyclicLR": {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2, "base_momentum": 0.0},
    "LambdaLR": {"lr_lambda": lambda step: 1 - step / 3},
    "MultiplicativeLR": {"lr_lambda": lambda _: 0.5},
    "StepLR": {"step_size": 2},
    "MultiStepLR": {"milestones": [2]},
    "ConstantLR": {"total_iters": 2},
    "LinearLR": {},
    "ExponentialLR": {"gamma": 0.5},
    "PolynomialLR": {},
    "CosineAnnealingLR": {"T_max": 3},
    "CosineAnnealingWarmRestarts": {"T_0": 2},
    "ReduceLROnPlateau": {"patience": 0},
}


def scheduled(optimizer, name):
    """Takes six steps, and gives the group as each of them saw it."""
    cycles = {"momentum", "betas"} & optimizer.defaults.keys() or not name.startswith(("Cyclic", "OneCycle"))
    scheduler = getattr(lr_scheduler, name)(
        optimizer, **SCHEDULERS[name], **{} if cycles else {"cycle_momentum": False}
    )
    group, seen = optimizer.param_groups[0], []
    for step in range(6):
        group["params"][0].grad = torch.arange(8.0, device=DEVICE).add(step).sin()
        seen.append(dict(group))
        optimizer.step()
        scheduler.step(*[1.0] if name == "ReduceLROnPlateau" else [])
    return seen


class Schedulers(unittest.TestCase):
    def test_pytorchs_rules_follow_pytorch(self):
        for rule, settings in [("SGD", {"momentum": 0.9, "nesterov": True}), ("AdamW", {}), ("Adagrad", {})]:
            for name in SCHEDULERS:
                with self.subTest(rule=rule, scheduler=name):
                    ours = leaves(8)
                    theirs = copy.deepcopy(ours)
                    scheduled(getattr(it.optim, rule)(ours, 0.1, **settings), name)
                    scheduled(getattr(torch.optim, rule)(theirs, 0.1, **settings), name)
                    assert_close(ours, theirs)

    def test_the_other_rules_follow_the_schedule_with_the_librarys_defaults(self):
        for rule in "Lion", "AdEMAMix", "LAMB", "LARS":
            for name in "OneCycleLR", "LambdaLR", "StepLR":
                with self.subTest(rule=rule, scheduler=name), torch.no_grad():
                    (ours,) = leaves(8)
                    plain = ours.clone()
                    reference = inlay.Optimizer([inlay.Group([plain], rule)])
                    for step, group in enumerate(scheduled(getattr(it.optim, rule)([ours]), name)):
                        key = "betas" if "betas" in group else "momentum"
                        cycled = {key: group[key][:1] if key == "betas" else group[key]} if name == "OneCycleLR" else {}
                        reference.set_rule(rule, cycled | ({"lr": group["lr"]} if name == "OneCycleLR" else {}))
                        rate = None if step == 0 or name == "OneCycleLR" else torch.tensor(group["lr"], device=DEVICE)
                        reference.step([torch.arange(8.0, device=DEVICE).add(step).sin()], lr=rate)
                    assert_close(ours, plain, atol=0, rtol=0)


class PlainOptimizer(unittest.TestCase):
    """`inlay.Optimizer` on PyTorch's tensors."""

    @torch.no_grad()
    def test_whatever_is_written_gets_a_new_version(self):
        x, idle = leaves(4, 4)
        optimizer, norm = inlay.Optimizer([inlay.Group([x, idle], "Adam")]), torch.zeros((), device=DEVICE)
        moment = optimizer.moments(0)["exp_avg"]
        watched = {"x": x, "idle": idle, "norm": norm, "moment": moment}

        def bumped(action):
            before = {name: each._version for name, each in watched.items()}
            action()
            return {name for name, each in watched.items() if each._version != before[name]}

        gradients = [torch.ones_like(x), None]
        self.assertEqual(bumped(lambda: optimizer.step(gradients, grad_norm=norm)), {"x", "norm", "moment"})
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(bumped(lambda: optimizer.save(Path(folder) / "state")), set())
            self.assertEqual(bumped(lambda: optimizer.load(Path(folder) / "state")), {"moment"})

    @torch.no_grad()
    def test_a_parameter_that_has_moved_is_refused(self):
        for move in torch.clone, torch.t:
            (x,) = leaves((4, 4))
            optimizer = inlay.Optimizer([inlay.Group([x], "SGD")])
            x.data = move(x.data)
            self.assertRaisesRegex(inlay.Error, "has changed", optimizer.step, [torch.ones_like(x)])
