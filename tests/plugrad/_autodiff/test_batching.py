import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from support import foreign_ops
from support.foreign_ops import looped, values, vjp


def strictly(f, xs):
    return pg.vectorized_map(f, xs, fallback_to_while_loop=False)


def test_nests_are_mapped_and_constants_repeated():
    a, b = values(4, 3), values(1)
    got = strictly(lambda e: {"sum": e[0] + e[1], "one": 1.0, "none": None}, (a, b))
    assert_allclose(got["sum"], a + b)
    assert_allclose(got["one"], np.ones(4))
    assert got["none"] is None
    assert strictly(pg.reduce_sum, values(0, 3)).shape == (0,)
    assert pg.vectorized_map(foreign_ops.unit(), values(0, 3)).shape == (0, 3)


def test_bad_elements_are_refused():
    for elems in ([], pg.constant(1.0), (values(2), values(3))):
        with pytest.raises(ValueError, match="first axes"):
            pg.vectorized_map(lambda x: x, elems)


def test_each_op_runs_once_if_it_has_a_family():
    calls = []

    @pg.extend.numpy_op(family="reduction", normalize=lambda x, axis: {})
    def Spread(x, axis=None):
        calls.append(x.shape)
        return np.ptp(x, axis)

    xs = values(4, 2, 3)
    for axis, whole in [(None, (1, 2)), (0, 1), (-1, -1)]:
        assert_allclose(
            strictly(lambda x, a=axis: Spread(x, axis=a), xs), np.ptp(xs.numpy(), whole)
        )
    assert calls == [(4, 2, 3)] * 3
    assert_allclose(strictly(foreign_ops.cube(), xs), xs**3)
    assert_allclose(strictly(lambda x: pg.add_n([x, xs[0]]), xs), xs + xs[0])


def test_an_op_whose_infer_refuses_the_batch_axis_is_looped(caplog):
    def infer(x):
        (_,) = x.shape
        return x

    op = pg.extend.numpy_op("Twice", family="elementwise", infer=infer)(lambda x: 2 * x)
    assert_allclose(pg.vectorized_map(op, values(4, 3)), 2 * values(4, 3))
    assert "Twice in a loop" in caplog.text
    with pytest.raises(ValueError, match="Twice has no batch function"):
        strictly(op, values(4, 3))


def test_a_batch_function_with_the_wrong_shape_is_named():
    op = pg.extend.numpy_op("Same", batch=lambda inputs, batched: inputs[0][0])(lambda x: x)
    with pytest.raises(pg.errors.PluginError, match="batch function of Same"):
        strictly(op, values(4, 3))


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_a_matrix_times_a_batch_of_columns(flip_a, flip_b):
    a, columns = values(*(3, 2)[:: 1 if flip_a else -1]), values(4, *(1, 3)[:: 1 if flip_b else -1])

    def product(b):
        return pg.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)

    assert_allclose(strictly(product, columns), looped(product, columns))


def test_a_tape_outside_sees_rules_for_one_example():
    @pg.custom_gradient
    def clipped(x):
        return x, lambda g: pg.clip_by_norm(g, 1.0)

    def captures(w, x):
        return pg.custom_gradient(lambda w: (w, lambda g: g * x))(w)

    def reads_captured(w, x):
        return pg.custom_gradient(lambda y: (y, lambda g: g.numpy() * x.numpy()))(w * x)

    def overridden(w, x):
        with pg.override_gradients({"Mul": lambda op, g: (g / pg.norm(g), None)}):
            return w * x

    frozen = pg.extend.formula_op("Frozen")(lambda x: x)
    pg.no_gradient(frozen)
    xs = values(4, 3)
    others = [lambda w, x: clipped(w * x), lambda w, x: frozen(w * x) + w]
    for f in (captures, reads_captured, overridden, *others):
        got, wanted = (
            vjp(lambda w, how=how, f=f: how(lambda x: f(w, x), xs) * xs, values(3))
            for how in (strictly, looped)
        )
        assert_allclose(got, wanted)


def test_each_example_draws_its_own_numbers():
    drawn = strictly(lambda x: pg.random.normal([2]), values(5))
    assert len(np.unique(drawn)) == 10


def test_reading_a_value_falls_back_to_a_loop():
    def swallows(x):
        try:
            return x * float(x[0])
        except Exception:
            return x

    numpy_unit = foreign_ops.unit(through_numpy=True)
    xs = values(4, 3)
    for f in (
        lambda x: x if x[0] > 0.7 else -x,
        lambda x: pg.reduce_sum(x[x > 0.7]),
        lambda x: vjp(numpy_unit, x),
        lambda x: pg.vectorized_map(lambda y: y * float(x[0]), x),
        swallows,
    ):
        assert_allclose(pg.vectorized_map(f, xs), looped(f, xs))
        with pytest.raises(ValueError, match="fallback_to_while_loop"):
            strictly(f, xs)
    with pytest.raises(ValueError, match="cannot stack"):
        pg.vectorized_map(lambda x: x[x > 0.7], xs)


def test_assignments_happen_once_for_each_example():
    count = pg.Variable(0)

    def f(x):
        count.assign_add(1)
        return x if x > 0.7 else -x

    pg.vectorized_map(f, values(4))
    assert count == 4


def test_an_example_cannot_be_assigned_or_leaked():
    v, leaked = pg.Variable(np.float64(0)), []
    with pytest.raises(ValueError, match="differs between the examples"):
        pg.vectorized_map(v.assign, values(4))
    assert v == 0
    strictly(leaked.append, values(4))
    assert "one of 4 examples" in f"{leaked[0]}"
    for use in (pg.sin, np.asarray, pg.Variable, lambda x: strictly(lambda y: x + y, values(4))):
        with pytest.raises(RuntimeError, match="outside that call"):
            use(leaked[0])


def test_a_layer_builds_inside():
    layer, xs = pg.layers.Dense(2), pg.random.normal([4, 1, 3])
    assert_allclose(strictly(layer, xs), layer(xs), atol=1e-6)


def test_a_tape_from_outside_can_be_asked_about_one_example():
    w, xs = pg.Variable(values(3)), values(4, 3)
    with pg.GradientTape(persistent=True) as tape:
        assert_allclose(pg.vectorized_map(lambda x: tape.gradient(w * x, w), xs), xs)
