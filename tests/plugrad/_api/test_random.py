import numpy as np
import pytest
from scipy import stats

import plugrad as pg


def test_a_seed_makes_the_draws_repeatable_and_each_draw_differs():
    def draws(seed):
        pg.random.set_seed(seed)
        return [pg.random.normal([2]).numpy().tolist() for _ in range(2)]

    assert draws(1) == draws(1) != draws(2)
    assert draws(1)[0] != draws(1)[1]
    assert draws(None) != draws(None)


def test_an_ops_own_seed_is_a_stream_that_other_draws_leave_alone():
    first = pg.random.uniform([], seed=5)
    pg.random.set_seed(0)
    pg.random.uniform([])
    assert pg.random.uniform([], seed=5) == first != pg.random.uniform([], seed=5)


@pytest.mark.parametrize("dtype", pg.extend.FLOATS, ids=str)
def test_the_distributions_have_their_moments_and_bounds(dtype):
    normal, cut, flat = (
        np.asarray(draw([20_000], 1, 3, dtype), float)
        for draw in (pg.random.normal, pg.random.truncated_normal, pg.random.uniform)
    )
    assert (normal.mean(), normal.std()) == pytest.approx((1, 3), abs=0.1)
    assert -5 <= cut.min() < -4.8 and 6.8 < cut.max() <= 7
    assert flat.min() >= 1 and flat.max() < 3 and flat.mean() == pytest.approx(2, abs=0.03)


def test_integers_and_shuffles():
    assert set(pg.random.uniform([200], -1, 2, pg.int64).numpy()) == {-1, 0, 1}
    order = pg.random.shuffle(pg.range(50)).numpy().tolist()
    assert order != sorted(order) == list(range(50))


def test_dropout_scales_what_it_keeps_and_its_gradient_uses_the_same_mask():
    x = pg.Variable(pg.ones([100, 100]))
    with pg.GradientTape() as tape:
        y = pg.nn.dropout(x, 0.75, noise_shape=[None, 1])
    assert {tuple(set(row)) for row in y.numpy()} == {(0,), (4,)}
    assert 0.6 < np.mean(y.numpy() == 0) < 0.9
    np.testing.assert_array_equal(tape.gradient(y, x), y)


@pytest.mark.parametrize("alpha", [0.05, 1, 7.5, 1e4, 1e6, 1e12])
def test_gamma_draws_have_their_distribution(alpha):
    drawn = pg.random.gamma([4000], alpha, 3, pg.float64).numpy()
    assert stats.kstest(drawn, stats.gamma(alpha, scale=1 / 3).cdf).pvalue > 0.01


@pytest.mark.parametrize("alpha", [0.1, 2.5, 300, 9e5, 3e6])
def test_the_gradients_of_gamma_are_those_of_a_draw_with_its_seed_held(alpha):
    def draw(alpha, beta):
        pg.random.set_seed(1)
        return pg.random.gamma([3], alpha, beta, pg.float64)

    a, b, h = pg.Variable(alpha, dtype=pg.float64), pg.Variable(2, dtype=pg.float64), alpha * 1e-4
    with pg.GradientTape() as outer:
        with pg.GradientTape() as tape:
            y = draw(a, b)
        by_alpha, by_beta = tape.gradient(y, [a, b])
    low, middle, high = (draw(alpha + step, 2).numpy().sum() for step in (-h, 0, h))
    np.testing.assert_allclose([by_alpha, by_beta], [(high - low) / (2 * h), -middle / 2], 1e-5)
    curvature = (high - 2 * middle + low) / h**2
    np.testing.assert_allclose(outer.gradient(by_alpha, a), curvature, rtol=1e-2)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16, pg.float32, pg.float64])
def test_gamma_draws_that_underflow_stay_positive_and_have_finite_gradients(dtype):
    alpha = pg.Variable([[1e-3], [1e-2]], dtype=dtype)

    @pg.function(strict=True)
    def draw():
        with pg.GradientTape() as tape:
            y = pg.random.gamma([200], alpha, [1, 2, 3], dtype)
        return y, tape.gradient(y, alpha)

    (first, _), (y, gradient) = draw(), draw()
    assert y.shape == (200, 2, 3) and y.dtype is dtype and pg.reduce_any(y != first)
    assert pg.reduce_all(y > 0) and pg.reduce_all(pg.math.is_finite(gradient))


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_gamma_refuses_parameters_of_no_distribution(bad):
    for name in ("alpha", "beta"):
        with pytest.raises(pg.errors.InvalidArgumentError, match=f"{name} must be finite"):
            pg.random.gamma([2], **{"alpha": 1, name: [1, bad]})
