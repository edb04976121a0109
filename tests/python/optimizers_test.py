"""The optimizers in Python."""

import tempfile
import unittest
from pathlib import Path

import numpy as np

import inlay
from arrays import close, get, noise, put


def wave(shape, phase):
    return np.sin(np.arange(np.prod(shape)) + phase).reshape(shape).astype(np.float32)


def at_odd_address(array):
    """A copy, as mapping a file may give one."""
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Optimizers(unittest.TestCase):
    def test_steps_rules_and_state(self):
        start, gradient = noise(2, 5)
        a, b = put(start), put(start)
        optimizer = inlay.Optimizer(
            [inlay.Group([a], "Adam", {"lr": 0.5, "betas": (0.75, 0.9)}), inlay.Group([b], "SGD")]
        )
        optimizer.set_rule("SGD", {"lr": 2}, group=1)
        optimizer.step([put(gradient), None])
        optimizer.step([None, put(gradient)])
        close(a, start - 0.5 * np.sign(gradient))
        close(b, start - 2 * gradient)
        close(optimizer.moments(0)["exp_avg"], gradient / 4)
        self.assertEqual((optimizer.moments(1), optimizer.steps(0)), ({}, 1))
        with tempfile.TemporaryDirectory() as folder:
            optimizer.save(Path(folder) / "état 1")
            optimizer.set_steps(0, 9)
            self.assertEqual(optimizer.steps(0), 9)
            optimizer.load(Path(folder) / "état 1")
        self.assertEqual(optimizer.steps(0), 1)
        self.assertRaisesRegex(inlay.Error, "no rule 'Adan'; there are SGD", optimizer.set_rule, "Adan", {})
        self.assertRaisesRegex(inlay.Error, "no setting 'momentum'", optimizer.set_rule, "Adam", {"momentum": 1})
        self.assertRaisesRegex(inlay.Error, "1 gradients for 2", optimizer.step, [None])

    def test_set_rule_refuses_to_change_an_extra(self):
        optimizer = inlay.Optimizer([inlay.Group([put(noise(3))], "SGD", {"max_unorm": 2})])
        optimizer.set_rule("SGD", {"lr": 1})
        optimizer.set_rule("SGD", {"max_unorm": 2})
        self.assertRaisesRegex(inlay.Error, "cannot change the extras", optimizer.set_rule, "SGD", {"max_unorm": 1})
        self.assertRaisesRegex(inlay.Error, "no group 1", optimizer.set_rule, "SGD", {}, 1)

    def test_a_file_of_version_1_loads(self):
        """The last inlay to write that version wrote it, after the first three of these steps."""

        def make():
            matrix, half, vector = put(wave((2, 3), 0)), put(wave((5,), 0).astype(np.float16)), put(wave((4,), 0))
            sgd = {"lr": 0.1, "momentum": 0.5, "percentile_clipping": 5}
            groups = [inlay.Group([matrix, half], "AdamW", {"lr": 0.1}), inlay.Group([vector], "SGD", sgd)]
            return inlay.Optimizer(groups)

        def step(optimizer, phase):
            half = None if phase == 2 else put(wave((5,), phase))
            optimizer.step([put(wave((2, 3), phase)), half, put(wave((4,), phase))])

        fresh, loaded = make(), make()
        for phase in 1, 2, 3:
            step(fresh, phase)
        loaded.load(Path(__file__).parent / "states" / "version-1.safetensors")
        for optimizer in fresh, loaded:
            step(optimizer, 4)
        self.assertEqual([loaded.steps(number) for number in range(3)], [4, 3, 4])
        for number in range(3):
            for name, moment in fresh.moments(number).items():
                close(loaded.moments(number)[name], get(moment), 1e-6)

    def test_the_state_may_be_the_callers(self):
        start, gradient = noise(2, 5)
        half, steps = put(start.astype(np.float16)), put(np.float32(3))
        buffer, master = put(np.ones(5, np.float32)), put(start)
        groups = [inlay.Group([half], "SGD", {"lr": 0.5, "momentum": 0.5, "master_weights": True})]
        optimizer = inlay.Optimizer(groups, [(steps, buffer, master)])
        optimizer.step([put(gradient)])
        close(buffer, 0.5 + gradient)
        close(optimizer.moments(0)["master_weight"], start - 0.5 * (0.5 + gradient))
        close(half, get(master).astype(np.float16), 0)
        self.assertEqual((get(steps), optimizer.steps(0)), (4, 4))
        self.assertRaisesRegex(inlay.Error, "too few", inlay.Optimizer, groups, [(steps, buffer)])
        self.assertRaisesRegex(inlay.Error, "too many", inlay.Optimizer, groups, [(steps, buffer, master, buffer)])

    def test_tensors_at_odd_addresses(self):
        start, gradient = noise(2, 3000)
        ends = []
        for place in np.array, at_odd_address:
            parameters = [place(start), place(start.astype(np.float16))]
            states = [[place(np.zeros(size, np.float32)) for size in (1, 3000, 3000)] for _ in parameters]
            optimizer = inlay.Optimizer([inlay.Group(parameters, "AdamW", {"lr": 0.1})], states)
            optimizer.step([place(gradient)] * 2, max_grad_norm=1, lr=place(np.float32([0.25])))
            with tempfile.TemporaryDirectory() as folder:
                optimizer.save(Path(folder) / "state")
                optimizer.load(Path(folder) / "state")
            ends.append([parameters[0], *states[0], *states[1]])
            np.testing.assert_allclose(parameters[1], parameters[0], rtol=2e-3, atol=2e-3)
        for aligned, odd in zip(*ends, strict=True):
            np.testing.assert_allclose(odd, aligned, rtol=1e-5, atol=1e-6)
