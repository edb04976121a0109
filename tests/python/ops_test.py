"""Attention, the KV cache and the layers in Python."""

import unittest

import numpy as np
from numpy.testing import assert_allclose

import inlay
from arrays import SWIGLU, close, get, noise, put, slope


def attend(q, k, v, added=0, scale=None):
    scores = np.einsum("bihd,bjhd->bhij", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale) + added
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)


class Attention(unittest.TestCase):
    q, k, v = noise(2, 9, 2, 16), noise(2, 9, 2, 16), noise(2, 9, 2, 8)
    tensors = put(q), put(k), put(v)

    def test_options(self):
        i, j = np.ogrid[:9, :9]
        bias, window = noise(9, 9), np.where((j >= i - 2) & (j <= i + 1), 0, -np.inf)
        result = inlay.attention(*self.tensors, window=(2, 1), bias=put(bias), scale=0.5)
        close(result.out, attend(self.q, self.k, self.v, bias + window, 0.5))
        self.assertEqual(result.lse.shape, (2, 2, 9))

    def test_gradients(self):
        grad_out, causal = noise(2, 9, 2, 8), np.triu(np.full((9, 9), -np.inf), 1)
        result = inlay.attention(*self.tensors, causal=True)
        dk, direction = (
            inlay.attention_backward(put(grad_out), *self.tensors, result, causal=True).dk,
            noise(2, 9, 2, 16),
        )
        expected = slope(lambda k: (attend(self.q, k, self.v, causal) * grad_out).sum(), self.k, direction)
        assert_allclose((get(dk) * direction).sum(), expected, rtol=1e-4)

    def test_decoded_parts_merge(self):
        q = self.q[:, :1]
        parts = [
            inlay.attention_decode(put(q), put(self.k[:, first:]), put(self.v[:, first:]), put(np.int32([count] * 2)))
            for first, count in [(0, 4), (4, 5)]
        ]
        close(inlay.merge_attention(parts).out, attend(q, self.k, self.v))


class Caches(unittest.TestCase):
    def test_keys_on_either_side_of_the_split(self):
        cache = inlay.KvCache(capacity=300, heads=4, size=16, dtype="f32", budget=128 << 10)
        q, k, v = noise(3, 1, 300, 4, 16)
        self.assertTrue(0 < cache.device_capacity < 200)
        cache.append(put(k), put(v))
        close(cache.attend(put(q[:, -1:])).out, attend(q[:, -1:], k, v))
        options = {"causal": False, "scale": 0.5, "length": 280, "host_keys": "streamed"}
        close(cache.attend(put(q[:, :2]), **options).out, attend(q[:, :2], k[:, :280], v[:, :280], scale=0.5))

        self.assertRaisesRegex(inlay.Error, "exceed the capacity of 300", cache.append, put(k), put(v))
        self.assertRaisesRegex(inlay.Error, "no host_keys 'disk'", cache.attend, put(q), host_keys="disk")
        self.assertEqual(cache.length, 300)
        cache.truncate(1)
        close(cache.attend(put(q[:, :1])).out, v[:, :1])

    def test_mistakes_are_named(self):
        sizes = {"capacity": 9, "heads": 1, "size": 16}
        self.assertRaisesRegex(inlay.Error, "budget of 100 bytes", inlay.KvCache, **sizes, budget=100)
        self.assertRaisesRegex(inlay.Error, "batch is 0", inlay.KvCache, **sizes, budget=1 << 20, batch=0)


class Layers(unittest.TestCase):
    def test_norms_and_their_gradients(self):
        x, residual, grad_out, direction = noise(4, 3, 20)
        weight, bias = noise(2, 20)

        def normalize(values):
            return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-5) * weight

        def layer(values):
            return normalize(values - values.mean(-1, keepdims=True)) + bias

        close(inlay.rms_norm(put(x), put(weight)).out, normalize(x))
        inputs = put(x), put(weight), put(bias)
        result = inlay.layer_norm(*inputs, residual=put(residual))
        close(result.out, layer(x + residual))
        gradients = inlay.layer_norm_backward(put(grad_out), *inputs, result, residual=put(residual))
        overwritten = inlay.layer_norm(*inputs)._replace(out=inputs[0])
        self.assertRaisesRegex(inlay.Error, "over its input", inlay.layer_norm_backward, put(x), *inputs, overwritten)
        close(gradients.dbias, grad_out.sum(0))
        expected = slope(lambda values: (layer(values) * grad_out).sum(), x + residual, direction)
        assert_allclose((get(gradients.dresidual) * direction).sum(), expected, rtol=1e-4)

    def test_dropout_takes_a_seed_from_the_device(self):
        generator, x = put(np.int64([5, 0])), put(noise(1, 4, 1, 16))
        first, second = inlay.draw_seed(generator), inlay.draw_seed(generator)
        self.assertEqual(get(generator).tolist(), [5, 2])
        self.assertNotEqual(get(first), get(second))
        for op in lambda **seed: inlay.rms_norm(x, **seed), lambda **seed: inlay.attention(x, x, x, **seed):
            close(op(dropout=0.5, device_seed=first).out, get(op(dropout=0.5, seed=int(get(first))).out))

    def test_linear(self):
        x, weight, bias, skip = noise(2, 3, 8), noise(5, 8), noise(5), noise(2, 3, 5)
        out = inlay.linear(put(x), put(weight), put(bias), activation="relu", residual=put(skip))
        close(out, np.maximum(x @ weight.T + bias, 0) + skip)

    def test_a_users_kernel(self):
        kernels, (gate, up), out = inlay.load(SWIGLU), noise(2, 3, 700), inlay.empty([3, 700])
        kernels.swiglu(put(gate), put(up), out)
        close(out, gate / (1 + np.exp(-gate)) * up)
        self.assertRaisesRegex(inlay.Error, "argument 2 must be a tensor", kernels.swiglu, out, 1.5, out)
        self.assertRaisesRegex(inlay.Error, "not an inlay::Export", kernels.inlay_version)
        self.assertRaises(AttributeError, lambda: kernels.absent)
