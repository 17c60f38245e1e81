"""Tests of the installed package. `plugrad check --plugin special` adds the conformance cases."""

import math

import numpy as np
import pytest
from plugrad_special import bessel_i, bessel_i0, bessel_i1, digamma, gamma_sign, lgamma, polygamma
from scipy import special

import plugrad as pg

X = np.array([-2.4, -0.3, 0.2, 1.0, 7.5])


def derivative(f, order):
    def of(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = derivative(f, order - 1)(x)
        return tape.gradient(y, x)

    return of if order else f


def test_lgamma_and_its_sign_give_gamma():
    gamma = gamma_sign(X) * pg.exp(lgamma(X))
    np.testing.assert_allclose(gamma.numpy(), [math.gamma(x) for x in X])


@pytest.mark.parametrize("order", range(1, 6))
def test_each_derivative_of_lgamma_is_a_polygamma(order):
    got = derivative(lgamma, order)(pg.constant(X))
    np.testing.assert_allclose(got.numpy(), special.polygamma(order - 1, X))


@pytest.mark.parametrize("order", range(5))
@pytest.mark.parametrize(("function", "index"), [(bessel_i0, 0), (bessel_i1, 1)])
def test_the_bessel_functions_have_every_derivative_even_at_zero(function, index, order):
    x = np.array([*X, 0.0, 1e-12])
    got = derivative(function, order)(pg.constant(x))
    np.testing.assert_allclose(got.numpy(), special.ivp(index, x, order))


def test_bessel_functions_overflow_to_infinity():
    x = np.array([-math.inf, -1e300, 1e300, math.inf])
    assert bessel_i0(x).numpy().tolist() == [math.inf] * 4
    for odd in (bessel_i1(x), bessel_i(x, order=3)):
        assert odd.numpy().tolist() == [-math.inf, -math.inf, math.inf, math.inf]


def test_polygamma_broadcasts_its_order_which_has_no_gradient():
    a, x = pg.Variable([[0.0], [1.0], [0.5], [-1.0]]), pg.Variable(1.0)
    with pg.GradientTape() as tape:
        y = polygamma(a, x, name="psi")
    expected = [-np.euler_gamma, math.pi**2 / 6, math.nan, math.nan]
    np.testing.assert_allclose(y.numpy().ravel(), expected, rtol=1e-6)
    assert tape.gradient(y, a) is None


def test_the_sign_is_not_differentiable():
    assert derivative(gamma_sign, 1)(pg.constant(X)) is None


def test_adjust_contrast_has_a_gradient():
    images = np.random.default_rng(0).random((2, 3, 2, 3))
    pg.testing.check_gradients(pg.image.adjust_contrast, images, np.float64(1.7))


@pytest.mark.parametrize("device", pg.devices())
def test_gradients_work_on_every_device(device, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    with pg.device(device):
        got = derivative(digamma, 1)(pg.constant(1.0))
    assert (got.device, float(got)) == (device, pytest.approx(math.pi**2 / 6))
