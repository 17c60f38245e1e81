"""The special functions against mpmath: by their formulas, and in the inputs that SciPy lacks."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad_ops import plugin

OPS = {op.name: op for op in plugin.plugrad_ops()}
inf, nan = math.inf, math.nan


def ndtri(p):
    return mp.findroot(lambda z: mp.log(mp.ncdf(z) / p), -mp.sqrt(-2 * mp.log(p)) / 2)


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


# Each has points on both sides of wherever its formula changes.
GAMMA = [-30.5, -3.25, -0.75, -0.5, -0.25, -1e-12, 1e-15, 0.49, 0.51, 0.9999, 1.0001, 1.4616, 1.51]
GAMMA += [1.9999, 2.0001, 2.51, 4.3, 7.49, 7.99, 8.01, 33.0, 1e30]
BESSEL = [-25.0, -3.0, 1e-20, 0.3, 9.99, 10.01, 19.99, 20.01, 91.0]
FORMULAS = {
    "Lgamma": (lambda x: mp.re(mp.loggamma(x)), GAMMA),
    "Digamma": (mp.digamma, GAMMA),
    "Trigamma": (lambda x: mp.psi(1, x), GAMMA),
    "BesselI0": (lambda x: mp.besseli(0, x), BESSEL),
    "BesselI1": (lambda x: mp.besseli(1, x), BESSEL),
    "BesselI0e": (scaled_bessel(0), [*BESSEL, 1e30]),
    "BesselI1e": (scaled_bessel(1), [*BESSEL, 1e30]),
    "Erfinv": (mp.erfinv, [-0.9999999, -0.5, 1e-30, 0.1, 0.9907, 0.9909, 0.9999]),
    "Ndtri": (ndtri, [1e-37, 1e-20, 1e-9, 0.0045, 0.0047, 0.3, 0.50001, 0.99]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_right_to_a_few_roundings(name, dtype):
    exact, points = FORMULAS[name]
    x = np.array(points, dtype)
    with mp.workdps(30):
        wanted = [float(exact(mp.mpf(float(each)))) for each in x]
    assert_allclose(OPS[name].decomposition(pg.constant(x)), wanted, 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("name", "points", "wanted"),
    [
        ("Lgamma", [0, -1, -1e300, inf, -inf, nan, 1, 2], [inf, inf, inf, inf, inf, nan, 0, 0]),
        ("Digamma", [0, -1, inf, -inf, nan], [-inf, nan, inf, nan, nan]),
        ("Trigamma", [0, -1, inf, -inf, nan], [inf, inf, 0, nan, nan]),
        ("BesselI0", [0, 720, -1200, inf, -inf, nan], [1, inf, inf, inf, inf, nan]),
        ("BesselI1", [0, 720, -1200, inf, -inf, nan], [0, inf, -inf, inf, -inf, nan]),
        ("BesselI0e", [0, inf, -inf, nan], [1, 0, 0, nan]),
        ("Erfinv", [0, 1, -1, 1.5, inf, nan], [0, inf, -inf, nan, nan, nan]),
        ("Ndtri", [0.5, 0, 1, -0.1, 1.1, nan], [0, -inf, inf, nan, nan, nan]),
    ],
)
def test_poles_and_limits_are_the_same_by_kernel_and_by_formula(name, points, wanted):
    x = pg.constant(points, pg.float64)
    assert_array_equal(OPS[name](x), wanted)
    assert_array_equal(OPS[name].decomposition(x), wanted)


def derivative(function, orders, *point):
    """By nested tapes: `orders[i]` times in input `i`."""
    inputs = [pg.constant(x, pg.float64) for x in point]

    def along(indices):
        if not indices:
            return function(*inputs)
        with pg.GradientTape() as tape:
            tape.watch(inputs)
            y = along(indices[1:])
        return tape.gradient(y, inputs[indices[0]])

    return along([index for index, order in enumerate(orders) for _ in range(order)])


def assert_derivative(function, exact, orders, points, rtol=1e-10):
    with mp.workdps(20):
        wanted = [float(mp.diff(exact, point, orders)) for point in points]
    assert_allclose(derivative(function, orders, *zip(*points, strict=True)), wanted, rtol)


@pytest.mark.parametrize("orders", [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)], ids=str)
def test_the_incomplete_gamma_functions_differentiate_in_both_inputs(orders):
    # The whole numbers end a fraction early, but not its derivatives.
    below, above = [(1e-3, 0.4), (1.0, 1.999), (40.5, 3.0)], [(3.0, 4.001), (0.3, 90.0)]
    lower, upper = (lambda a, x: mp.gammainc(a, 0, x, True)), lambda a, x: mp.gammainc(a, x)
    assert_derivative(pg.math.igamma, lower, orders, below)
    assert_derivative(pg.math.igammac, lambda a, x: upper(a, x) / mp.gamma(a), orders, above)


@pytest.mark.parametrize("orders", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 1), (0, 2, 0)], ids=str)
def test_the_incomplete_beta_function_differentiates_in_each_input(orders):
    points = [(0.01, 2.0, 0.1), (3.0, 1.0, 0.9), (40.0, 70.0, 0.37), (20.0, 0.5, 1e-3)]
    assert_derivative(pg.math.betainc, lambda a, b, x: mp.betainc(a, b, 0, x, True), orders, points)


def test_a_large_shape_has_the_gradient_of_the_normal_limit_or_else_nan():
    a = np.array([1e5, 1e30, 1e30])
    got = derivative(pg.math.igamma, (1, 0), a, np.array([1e5, 1e30 + 1e15, 2e30]))
    assert_allclose(got, [-1 / math.sqrt(math.tau * 1e5), nan, 0], 1e-5)


def test_the_incomplete_functions_have_their_limits_and_are_nan_outside_their_domains():
    a, x = [1.0, 2.0, 2.0, 0.0, -1.0, 1.0], [0.0, 0.0, inf, 1.0, 1.0, -1.0]
    assert_array_equal(pg.math.igamma(a, x), [0, 0, 1, nan, nan, nan])
    assert_array_equal(pg.math.igammac(a, x), [1, 1, 0, nan, nan, nan])
    assert_array_equal(derivative(pg.math.igamma, (1, 0), a, x), [0, 0, 0, nan, nan, nan])
    assert_array_equal(derivative(pg.math.igamma, (0, 1), a, x), [1, 0, 0, nan, nan, nan])
    a, b, x = [1.0, 2.0, -1.0, 1.0], [3.0, 1.0, 1.0, 1.0], [0.0, 1.0, 0.5, 2.0]
    assert_array_equal(pg.math.betainc(a, b, x), [0, 1, nan, nan])
    assert_allclose(derivative(pg.math.betainc, (0, 0, 1), a, b, x), [3, 2, nan, nan])


@pytest.mark.parametrize("orders", [(0, 0), (1, 0), (0, 1), (2, 1)], ids=str)
def test_zeta_differentiates_in_both_inputs(orders):
    assert_derivative(pg.math.zeta, mp.zeta, orders, [(1.01, 0.01), (2.0, 1.0), (7.5, 3.3)])


def test_zeta_reflects_a_negative_offset_of_any_size():
    got = pg.math.zeta(
        np.array([2.0, 2.0, 3.0, 1.0, 0.5]), np.array([-0.5, -1e15 - 0.5, -40.25, 1, 1])
    )
    odd = float(mp.zeta(3, 0.75)) + math.fsum((k - 40.25) ** -3 for k in range(41))
    wanted = [4 + math.pi**2 / 2, math.pi**2, odd, inf, nan]
    assert_allclose(got, wanted, 1e-13)


@pytest.mark.parametrize("order", range(1, 6))
def test_each_derivative_of_lgamma_is_a_polygamma(order):
    x = np.array([-20.4, -0.3, 0.2, 7.5])
    wanted = [float(mp.psi(order - 1, each)) for each in x]
    assert_allclose(derivative(pg.math.lgamma, [order], x), wanted, 1e-12)
    assert_allclose(pg.math.polygamma(order - 1, x), wanted, 1e-12)


def test_polygamma_is_nan_unless_its_order_is_whole():
    got = pg.math.polygamma([[1.0], [0.5], [-1.0]], [1.0])
    assert_allclose(got, [[math.pi**2 / 6], [nan], [nan]], 1e-6)


@pytest.mark.parametrize("order", [2, 4])
def test_the_bessel_functions_have_higher_derivatives_near_zero_and_far_out(order):
    points = [(-30.0,), (1e-6,), (5.0,), (300.0,)]
    assert_derivative(pg.math.bessel_i1, lambda x: mp.besseli(1, x), [order], points, 1e-12)
    assert_derivative(pg.math.bessel_i0e, scaled_bessel(0), [order], points, 1e-12)
    assert_derivative(pg.math.bessel_i1e, scaled_bessel(1), [order], points, 1e-12)


def test_at_zero_a_scaled_bessel_function_has_the_mean_of_its_two_slopes():
    assert derivative(pg.math.bessel_i0e, [1], 0.0) == 0
    assert_allclose(derivative(pg.math.bessel_i1e, [1], 0.0), 0.5, 1e-15)
