import numpy as np
import pytest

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
