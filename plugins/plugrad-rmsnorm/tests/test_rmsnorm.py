"""Tests of the installed package. `plugrad check --plugin rmsnorm` adds the conformance cases."""

import numpy as np
import pytest
from plugrad_rmsnorm import rms_norm

import plugrad as pg


@pytest.fixture(params=pg.devices())
def _on_each_device(request, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    with pg.device(request.param):
        yield


def with_gradients(function, x, scale, upstream):
    x, scale = pg.Variable(x), pg.Variable(scale)
    with pg.GradientTape() as tape:
        y = function(x, scale, epsilon=0.01)
    return [each.numpy() for each in (y, *tape.gradient(y, [x, scale], pg.constant(upstream)))]


@pytest.mark.usefixtures("_on_each_device")
@pytest.mark.parametrize("shape", [(5,), (3, 8), (2, 700, 19), (3, 2053), (0, 4), (2, 0)])
def test_the_kernels_agree_with_the_formula_and_its_recorded_gradient(shape):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(each, np.float32) for each in (shape, shape[-1], shape)]
    got = with_gradients(rms_norm, *arrays)
    with pg.device("cpu"):
        expected = with_gradients(rms_norm.decomposition, *(a.astype(np.float64) for a in arrays))
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


@pytest.mark.usefixtures("_on_each_device")
def test_float16_values_whose_squares_overflow_are_normalized():
    y = rms_norm(pg.constant([3000.0, -3000.0], pg.float16), [1.0, 2.0])
    assert (y.dtype, y.numpy().tolist()) == (pg.float16, [1, -2])


def test_the_gradient_is_right_to_the_third_order():
    rng = np.random.default_rng(0)
    pg.testing.check_gradients(rms_norm, rng.normal(size=(2, 3)), rng.normal(size=3), order=3)


@pytest.mark.parametrize(
    ("x", "scale", "epsilon", "words"),
    [
        ([[1.0, 2.0]], [1.0], 0.1, "as long as the last axis"),
        (1.0, 1.0, 0.1, "as long as the last axis"),
        ([1.0], [1.0], -0.1, "epsilon"),
        ([1.0], [1.0], "small", "epsilon"),
    ],
)
def test_bad_arguments_are_refused(x, scale, epsilon, words):
    with pytest.raises(ValueError, match=words):
        rms_norm(x, scale, epsilon)
