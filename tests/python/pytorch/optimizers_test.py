"""The optimizers of inlay.torch beside PyTorch's own."""

import copy
import io
import unittest

import torch
from torch.testing import assert_close

import inlay.torch as it
from peers import DEVICE, leaves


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
