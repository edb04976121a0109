"""A call that has been repeated is replayed from a plan, and gives what its Python would."""

import unittest
from unittest import mock

import torch
import torch.nn.functional as F
from torch.testing import assert_close

import inlay
import inlay.torch as it
from inlay._call import Call
from inlay.torch._plans import replayed
from peers import DEVICE, agree, attend, leaves

REPEATS = 12


class Plans(unittest.TestCase):
    def test_new_values_give_new_results_without_the_python(self):
        def model(ops, attention, x, weight, gain):
            heads = ops.linear(x, weight).view(2, 9, 2, 16)
            return attention(heads, heads.flip(1), heads) * gain

        def ours(x, weight, gain):
            return model(it, it.attention, it.rms_norm(x), weight, gain)

        def theirs(x, weight, gain):
            return model(F, attend, F.rms_norm(x, (32,), eps=1e-5), weight, gain)

        for _ in range(REPEATS):
            agree(ours, theirs, leaves((2, 9, 32), (32, 32), 16), 1e-3)
        with mock.patch.object(Call, "like", side_effect=AssertionError("the Python ran")):
            agree(ours, theirs, leaves((2, 9, 32), (32, 32), 16), 1e-3)

    def test_rope_and_dropout_have_plans_too(self):
        def call():
            return it.rms_norm(it.rope(q, None, *tables)[0], dropout=0.5) == 0

        q, tables = torch.randn(9, 2, 16, device=DEVICE), torch.randn(2, 9, 8, device=DEVICE)
        for _ in range(REPEATS):
            call()
        with mock.patch.object(Call, "like", side_effect=AssertionError("the Python ran")):
            self.assertFalse(torch.equal(call(), call()))

    def test_each_layout_and_setting_has_its_own(self):
        x, y = torch.randn(2, 6, 40, device=DEVICE)
        for _ in range(REPEATS):
            assert_close(it.rms_norm(x, residual=x), F.rms_norm(2 * x, (40,), eps=1e-5))
        assert_close(it.rms_norm(x, residual=y), F.rms_norm(x + y, (40,), eps=1e-5))
        assert_close(it.rms_norm(x, residual=y, eps=1.0), F.rms_norm(x + y, (40,), eps=1.0))
        assert_close(it.rms_norm(x[:5], residual=y[:5]), F.rms_norm(x + y, (40,), eps=1e-5)[:5])
        assert_close(it.rms_norm(torch._neg_view(x), residual=y), F.rms_norm(y - x, (40,), eps=1e-5))
        self.assertRaisesRegex(inlay.Error, "must have the shape", it.rms_norm, x, residual=y[:5])

    def test_looking_for_one_draws_no_random_number(self):
        like, seeds = torch.empty(7, device=DEVICE), set()
        for _ in range(REPEATS):
            torch.manual_seed(0)
            seeds.add(int(torch.ops.inlay.draw_seed(like)))
        self.assertEqual(len(seeds), 1)

    def test_a_function_that_reads_values_or_uses_pytorch_gets_none(self):
        for function in lambda x: inlay.rms_norm(x, eps=abs(float(x[0]))).out, lambda x: inlay.rms_norm(x).out.neg_():
            quick = replayed(function)
            for x in torch.randn(REPEATS, 40, device=DEVICE):
                assert_close(quick(x), function(x))
