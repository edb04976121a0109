"""NumPy's arrays, moved to the best device and back, for the tests of the Python package."""

import os
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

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
