"""Tensors in Python, and their exchange with NumPy."""

import ctypes
import gc
import re
import subprocess
import unittest
import weakref
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import inlay
from arrays import close, get, noise, put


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

    def test_many_capsules_open_at_once(self):
        capsules = [noise(3).__dlpack__(), None, noise(2, 2).__dlpack__()]
        first, none, last = inlay._tensor.capsule_pointers(capsules)
        self.assertEqual((inlay.Tensor(first, None).shape, none, inlay.Tensor(last, None).shape), ((3,), None, (2, 2)))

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
        header = Path(__file__).resolve().parents[2] / "bindings/include"
        if not header.exists():
            self.skipTest("there are no sources")
        lines = ["#include <inlay/c.h>"]
        kinds = {kind.__name__: kind for base in (ctypes.Structure, inlay._c.Options) for kind in base.__subclasses__()}
        declarations = "".join(file.read_text() for file in header.glob("inlay/c/*.h"))
        for name in re.findall(r"typedef struct \{[^}]*\} Inlay(\w+);", declarations):
            kind = kinds[f"Inlay{name}"]
            lines += [f"static_assert(sizeof(Inlay{name}) == {ctypes.sizeof(kind)});"]
            lines += [
                f"static_assert(offsetof(Inlay{name}, {f}) == {getattr(kind, f).offset});" for f, _ in kind._fields_
            ]
        self.assertGreater(len(lines), 50)
        subprocess.run(
            ["g++", "-fsyntax-only", "-I", header, "-xc++", "-"], input="\n".join(lines).encode(), check=True
        )
