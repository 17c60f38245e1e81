from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import plugrad as pg


def test_divide_no_nan_turns_integers_into_floats_as_divide_does():
    y = pg.math.divide_no_nan([1, 3], [0, 2])
    assert (y.dtype, y.numpy().tolist()) == (pg.float64, [0, 1.5])


@pytest.mark.parametrize("function", [pg.math.xdivy, pg.math.xlogy, pg.math.xlog1py])
def test_a_zero_on_the_left_wins_over_any_number(function):
    y = pg.constant([0.0, -1.0, -2.0, inf, nan])
    assert_array_equal(function(0.0, y), np.zeros(5))
    assert_array_equal(pg.grad(lambda y: pg.reduce_sum(function(0.0, y)))(y), np.zeros(5))


def test_a_zero_factor_or_divisor_gives_zero():
    assert_array_equal(pg.math.multiply_no_nan([inf, nan, 0.0], [0.0, 0.0, inf]), [0, 0, nan])
    assert_array_equal(pg.math.reciprocal_no_nan([0.0, -4.0]), [0, -0.25])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("size", [0, 1, 2, 7])
def test_cumulative_logsumexp_is_the_logarithm_of_a_running_sum(size, exclusive, reverse):
    x = np.random.default_rng(0).normal(size=(2, size, 3))
    with np.errstate(divide="ignore"):
        wanted = np.log(pg.cumsum(np.exp(x), 1, exclusive, reverse).numpy())
    got = pg.math.cumulative_logsumexp(x + 900, -2, exclusive, reverse)
    assert_allclose(got, wanted + 900, 1e-14, strict=True)


def test_masked_elements_add_nothing_to_a_running_logsumexp():
    x = pg.constant([-inf, -inf, 1.0, 1.0])
    assert_allclose(pg.math.cumulative_logsumexp(x), [-inf, -inf, 1, 1 + np.log(2)], 1e-6)
    slopes = pg.grad(lambda x: pg.reduce_sum(pg.math.cumulative_logsumexp(x)))(x)
    assert_array_equal(slopes, [0, 0, 1.5, 0.5])


def test_lbeta_does_not_cancel_beside_a_large_element():
    x = pg.constant([[1e8, 1.0], [1.0, 1e30], [2.0, 3.0], [-0.5, 20.0]])
    wanted = [-np.log(1e8), -np.log(1e30), -np.log(12), special.betaln(-0.5, 20)]
    assert_allclose(pg.math.lbeta(x), wanted, 2e-6)
    assert_allclose(pg.grad(pg.math.lbeta)(x[0]), [-1e-8, -np.euler_gamma - np.log(1e8)], 2e-6)
    assert_array_equal(pg.math.lbeta(pg.zeros([2, 0])), [-inf, -inf])


def test_polyval_broadcasts_and_takes_the_dtype_of_its_tensors():
    assert_array_equal(pg.math.polyval([1, [[2], [3]], 4], [0, 10]), [[4, 124], [4, 134]])
    assert_array_equal(pg.math.polyval([3.0], [1.0, 2.0]), np.float32([3, 3]), strict=True)
    assert_array_equal(pg.math.polyval([], [1.0, 2.0]), np.float32([0, 0]), strict=True)
    assert pg.math.polyval([1, pg.constant(2.0, pg.float64)], 0.1) == 2.1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nextafter_takes_one_step_of_its_own_dtype(dtype):
    limits = np.finfo(dtype)
    got = pg.math.nextafter(dtype([1, 0, inf, 2]), dtype([2, -1, 0, 2]))
    assert_array_equal(got, [1 + limits.eps, -limits.smallest_subnormal, limits.max, 2])


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda: pg.math.lbeta(2.0), ValueError, "lbeta.*scalar"),
        (lambda: pg.math.lgamma(2), TypeError, "Lgamma.*int32"),
        (lambda: pg.math.erfcinv(1j), TypeError, "erfcinv takes floats"),
        (lambda: pg.math.cumulative_logsumexp([1.0], 1), ValueError, "axis"),
        (lambda: pg.math.polyval(pg.ones([2]), 1.0), ValueError, "list of coefficients"),
        (lambda: pg.math.polyval([pg.ones([])], pg.ones([], pg.float16)), TypeError, "one dtype"),
        (lambda: pg.math.igamma(pg.ones([2]), pg.ones([3])), ValueError, "Igamma"),
        (lambda: pg.math.nextafter(np.float16(1), np.float16(2)), TypeError, "float16"),
    ],
)
def test_bad_input_to_a_special_function_is_named(call, error, problem):
    with pytest.raises(error, match=problem):
        call()
