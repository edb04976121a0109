"""The Python package on NumPy's arrays, which are moved to the best device."""

import ctypes
import gc
import json
import os
import re
import struct
import subprocess
import tempfile
import unittest
import weakref
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import inlay

BUILD = Path(os.environ["INLAY_TEST_BUILD"])
SWIGLU = os.environ.get("INLAY_TEST_SWIGLU", BUILD / "lib" / "libswiglu.so")
generator = np.random.default_rng(0)


def noise(*shape):
    return generator.standard_normal(shape, np.float32)


def put(array):
    return inlay.from_dlpack(np.asarray(array)).to(inlay.best_device())


def get(tensor):
    return np.from_dlpack(tensor.to("cpu"))


def close(tensor, expected, tolerance=2e-5):
    assert tensor.shape == expected.shape, (tensor, expected.shape)
    assert_allclose(get(tensor), expected, atol=tolerance, rtol=tolerance)


def slope(function, x, direction):
    x = x.astype(np.float64)
    return (function(x + 1e-5 * direction) - function(x - 1e-5 * direction)) / 2e-5


class Tensors(unittest.TestCase):
    def test_memory_is_shared_and_lives_as_long_as_its_last_user(self):
        array = noise(4, 6)
        watch, tensor = weakref.ref(array), inlay.from_dlpack(array[::-1, 1::2])
        self.assertEqual((tensor.shape, tensor.dtype, tensor.device), ((4, 3), "f32", "cpu"))
        back = np.from_dlpack(tensor)
        array[3, 1] = 7
        del array, tensor
        gc.collect()
        self.assertEqual(back[0, 0], 7)
        self.assertIsNotNone(watch())
        del back
        self.assertIsNone(watch())

    def test_a_refused_capsule_is_freed_and_the_refusal_arrives(self):
        tensor = inlay.empty([3], "bf16", "cpu")
        watch = weakref.ref(tensor)
        with self.assertRaisesRegex((RuntimeError, BufferError), "dtype"):
            np.from_dlpack(tensor)
        del tensor
        self.assertIsNone(watch())

    def test_copies_convert(self):
        assert_array_equal(get(put([[1.5, -2.5]]).to(dtype="i32")), [[1, -2]])
        self.assertEqual(get(put(noise(0, 3))).shape, (0, 3))

    def test_mistakes_are_named(self):
        x = put(noise(1, 2, 1, 8))
        for kind, message, action in [
            (TypeError, "__dlpack__, which a list", lambda: inlay.layer_norm([1.0])),
            (TypeError, "no option 'casual'", lambda: inlay.attention(x, x, x, casual=True)),
            (TypeError, "no option 'epsilon'", lambda: inlay.rms_norm(x, epsilon=1)),
            (inlay.Error, r"is not \[batch, length", lambda: inlay.attention(put(noise(3)), x, x)),
            (inlay.Error, "must be f32, f16 or bf16", lambda: inlay.layer_norm(put([1.0]))),
            (inlay.Error, "no activation 'gleu'; there are none, relu", lambda: inlay.linear(x, x, activation="gleu")),
            (inlay.Error, "no dtype", lambda: inlay.from_dlpack(np.zeros(2, np.complex64))),
            (inlay.Error, "abacus", lambda: inlay.empty([1], device="abacus")),
            (OverflowError, "64 bits", lambda: inlay.empty([1 << 64])),
            (ValueError, "null character", lambda: inlay.Encoder("a\0b")),
        ]:
            self.assertRaisesRegex(kind, message, action)

    @unittest.skipUnless(np.lib.NumpyVersion(np.__version__) >= "2.1.0", "older ones do not export read-only arrays")
    def test_read_only_arrays_are_only_read(self):
        x = np.broadcast_to(np.float32([1, 3]), (2, 2))
        close(inlay.layer_norm(x, eps=0).out, x - 2)
        self.assertRaisesRegex(inlay.Error, "read-only", inlay.Optimizer, [inlay.Group([x[0]], "SGD")])

    def test_structures_are_those_of_the_header(self):
        header, structures = Path(__file__).resolve().parents[2] / "bindings/include", inlay._c
        if not header.exists():
            self.skipTest("there are no sources")
        lines = ["#include <inlay/c.h>"]
        for name in re.findall(r"typedef struct \{[^}]*\} Inlay(\w+);", (header / "inlay/c.h").read_text()):
            kind = getattr(structures, name)
            lines += [f"static_assert(sizeof(Inlay{name}) == {ctypes.sizeof(kind)});"]
            lines += [
                f"static_assert(offsetof(Inlay{name}, {f}) == {getattr(kind, f).offset});" for f, _ in kind._fields_
            ]
        self.assertGreater(len(lines), 50)
        subprocess.run(
            ["g++", "-fsyntax-only", "-I", header, "-xc++", "-"], input="\n".join(lines).encode(), check=True
        )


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
        close(gradients.dbias, grad_out.sum(0))
        expected = slope(lambda values: (layer(values) * grad_out).sum(), x + residual, direction)
        assert_allclose((get(gradients.dresidual) * direction).sum(), expected, rtol=1e-4)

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


class Sequences(unittest.TestCase):
    def test_packing(self):
        table, ids, mask = noise(9, 4), np.array([[1, 2, 3], [4, 5, 6]]), np.array([[1, 1, 0], [0, 1, 0]])
        packing = inlay.Packing.of_mask(put(mask), 3)
        assert_array_equal(get(packing.starts), get(inlay.prefix_sums(put([2, 1]))))
        packed = inlay.pack(inlay.embed([(put(table), put(ids))]), packing)
        close(packed, table[[1, 2, 5]])
        close(inlay.unpack(packed, packing), table[ids] * mask[..., None])
        close(inlay.pool(packed, packing.starts, pooling="max"), np.stack([table[1:3].max(0), table[5]]))

    def test_the_encoder_gives_what_transformers_does(self):
        data = (BUILD / "test-models" / "bert.safetensors").read_bytes()
        start = 8 + struct.unpack_from("<Q", data)[0]
        saved = {
            name: np.frombuffer(
                data[start:][slice(*entry["data_offsets"])], {"F32": "f4", "I32": "i4", "I64": "i8"}[entry["dtype"]]
            )
            .reshape(entry["shape"])
            .copy()
            for name, entry in json.loads(data[8:start]).items()
            if name != "__metadata__"
        }
        encoder, ids, mask = inlay.Encoder(BUILD / "test-models" / "bert"), saved["input_ids"], saved["attention_mask"]
        hidden = get(encoder(ids, mask, token_types=saved["token_type_ids"]))
        assert_allclose(hidden[mask == 1], saved["hidden"].reshape(-1, encoder.width), atol=1e-4)

        hidden = get(encoder(ids[:1], np.ones_like(ids[:1])))[0]
        close(encoder(ids[0], lengths=np.array([ids.shape[1]])), hidden)
        close(encoder.embed(ids[:1], np.ones_like(ids[:1]), normalize=False), hidden.mean(0)[None])
        self.assertRaisesRegex(inlay.Error, "token id 24", encoder, np.array([[encoder.vocabulary]]))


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


if __name__ == "__main__":
    unittest.main()
