from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from support.foreign_ops import jvp, values, vjp

strong = partial(vjp, strong_zeros=True)


@pytest.mark.parametrize(
    ("f", "x"), [(lambda x: x**0.5, -9.0), (pg.math.log, 0.0), (pg.exp, 1000.0)]
)
def test_the_branch_not_taken_leaves_no_nan(f, x):
    def guarded(x):
        return pg.where((x > 0) & (x < 9), f(x), 3 * x) * 1.0

    assert np.isnan(vjp(guarded, x))
    for each in (guarded, pg.recompute_grad(guarded), lambda x: pg.vectorized_map(guarded, x)):
        assert strong(each, [x]) == 3
    assert strong(partial(strong, lambda x: guarded(x) ** 2), x) == 18
    assert jvp(partial(strong, lambda x: guarded(x) ** 2), x) == 18


def test_a_nan_with_an_upstream_gradient_stays():
    assert np.isnan(strong(pg.sqrt, -1.0))


def test_derivatives_do_not_change_where_the_upstream_gradient_is_zero():
    def f(x):
        return (pg.exp(x) - 1) ** 2

    assert strong(partial(strong, f), 0.0) == jvp(partial(strong, f), 0.0) == 2
    assert_array_equal(strong(f, values(5)), vjp(f, values(5)))


@pytest.mark.parametrize("undoes_broadcast", [False, True])
def test_nans_of_a_third_party_op_are_replaced_before_they_are_summed(undoes_broadcast):
    op = pg.extend.numpy_op("Times", family="elementwise")(lambda x, y: x * y)

    @pg.RegisterGradient(op, reads=["y"])
    def rule(op, g):
        whole = g * op.inputs[1]
        return pg.extend.unbroadcast(whole, op.inputs[0].shape) if undoes_broadcast else whole, None

    assert strong(lambda x: op(x, [2.0, np.inf])[0], 1.0) == 2


def test_a_square_root_that_is_not_taken_leaves_no_nan():
    x = pg.Variable(-9.0)
    with pg.GradientTape(strong_zeros=True) as tape:
        y = pg.where(x > 0, pg.sqrt(x), 3 * x)
    assert tape.gradient(y, x) == 3


def test_a_jacobian_has_zeros_beside_an_infinite_slope():
    x = pg.Variable([0.0, 4.0])
    with pg.GradientTape(strong_zeros=True) as tape:
        y = x**0.5
    assert_allclose(tape.jacobian(y, x), [[np.inf, 0], [0, 0.25]])
