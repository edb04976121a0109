"""The optimizers in Python."""

import tempfile
import unittest
from pathlib import Path

import numpy as np

import inlay
from arrays import close, noise, put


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
