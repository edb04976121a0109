"""What autograd learns of writes in place, and tensors that lie at odd addresses."""

import unittest

import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import inlay
from peers import BUILD, DEVICE

exports = inlay.load(BUILD / "lib/libtest_exports.so")


def matrices():
    return torch.randn(4, 4, device=DEVICE), torch.randn(4, 4, device=DEVICE)


class Versions(unittest.TestCase):
    def test_an_export_bumps_exactly_what_it_writes(self):
        for name in "by_kernel", "by_pointers", "by_op", "by_fill", "by_copy", "by_address":
            x, out = matrices()
            getattr(exports, name)(x, out)
            self.assertEqual((x._version, out._version), (0, 1), name)

    def test_also_if_it_fails_afterwards(self):
        x, out = matrices()
        self.assertRaisesRegex(inlay.Error, "must be a tensor", exports.by_kernel, 1, out)
        self.assertEqual(out._version, 0)
        self.assertRaisesRegex(inlay.Error, "too late", exports.before_failing, x, out)
        self.assertEqual((x._version, out._version), (0, 1))

    def test_also_among_other_libraries_tensors(self):
        x, out = torch.randn(4, 4), torch.randn(4, 4)
        exports.by_copy(x.numpy(), out)
        exports.by_copy(x, inlay.from_dlpack(out))
        self.assertEqual((x._version, out._version), (0, 2))

    def test_no_derivative_is_dropped(self):
        x, out = matrices()
        with forward_ad.dual_level():
            self.assertRaisesRegex(inlay.Error, "forward-mode", exports.by_copy, forward_ad.make_dual(x, x), out)
        self.assertRaisesRegex(inlay.Error, "no gradient", exports.by_copy, x.clone().requires_grad_(), out)
        loss = out.requires_grad_().square().sum()
        self.assertRaisesRegex(inlay.Error, "no gradient", exports.by_copy, inlay.from_dlpack(x), out)
        with torch.no_grad():
            exports.by_copy(x, out)
        self.assertRaisesRegex(RuntimeError, "modified by an inplace operation", loss.backward)

    def test_inference_tensors_have_none(self):
        with torch.inference_mode():
            x, out = matrices()
            exports.by_copy(x, out)
        assert_close(out, x)


def misaligned(tensor):
    """A copy at an odd address, as a mapped file may have it."""
    memory = bytearray(b"\0" + tensor.flatten().view(torch.uint8).numpy().tobytes())
    copy = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
    assert copy.data_ptr() % 2 == 1
    return copy


class OddAddresses(unittest.TestCase):
    def test_every_op_reads_them(self):
        x, q = torch.randn(8, 32), torch.randn(1, 8, 2, 16, dtype=torch.bfloat16)
        ids, starts = torch.tensor([3, 1]), torch.tensor([0, 3, 8], dtype=torch.int32)
        for op, inputs in [
            (inlay.linear, (x, x, x[0, :8])),
            (lambda x, weight, bias: inlay.layer_norm(x, weight, bias).out, (x, x[0], x[1])),
            (lambda x, weight: inlay.rms_norm_backward(x, x, weight, inlay.rms_norm(x, weight))[:2], (x, x[0])),
            (lambda q: inlay.attention(q, q, q).out, (q,)),
            (lambda table, ids: inlay.embed([(table, ids)]), (x, ids)),
            (inlay.pool, (x, starts)),
        ]:
            assert_close(op(*map(misaligned, inputs)), op(*inputs))

    def test_they_are_written_in_place(self):
        x, out = torch.randn(4, 4), misaligned(torch.zeros(4, 4))
        exports.by_op(x, out)
        assert_close(out, x @ x.T)
        inlay.Optimizer([inlay.Group([out], "SGD", {"lr": 0.5})]).step([misaligned(x)])
        assert_close(out, x @ x.T - x / 2)
