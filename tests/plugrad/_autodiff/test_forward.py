import contextvars
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.autodiff import ForwardAccumulator
from support import foreign_ops
from support.foreign_ops import jacobian, jvp, values, vjp


def test_tangents_follow_nests_variables_and_their_slices():
    v, x = pg.Variable([1.0, 2.0, 3.0]), pg.constant(2.0)
    with ForwardAccumulator({"v": v, "x": x}, {"v": pg.constant([1.0, 10, 100]), "x": 1}) as acc:
        y, z = v[1:] * x, pg.floor(x)
    tangents = acc.jvp([y, z, v])
    assert_allclose(tangents[0], [22, 203])
    assert tangents[1] is None
    assert_allclose(tangents[2], [1, 10, 100])
    assert acc.jvp(z, "zero") == 0


def test_a_broadcast_or_cast_input_gets_the_whole_tangent():
    got = jvp(lambda x: pg.cast(x, pg.float64) * values(2, 3) + pg.cast(x, pg.float64), 2.0)
    assert_allclose(got, values(2, 3) + 1)


def test_an_elementwise_rule_may_undo_the_broadcast_itself():
    op = pg.extend.numpy_op("Times", family="elementwise")(lambda x, y: x * y)
    pg.RegisterGradient(op)(
        lambda op, g: [pg.extend.unbroadcast(g * op.inputs[1], op.inputs[0].shape), None]
    )
    assert_allclose(jvp(lambda x: op(x, values(2, 3)), values(3)), values(2, 3))


def test_a_rule_from_a_script_wins_over_the_family():
    pg.RegisterGradient("ReverseV2")(lambda op, g: 2 * pg.reverse(g, [0]))
    assert_allclose(jvp(lambda x: pg.reverse(x, [0]), [1.0, 2.0], [1.0, 0.0]), [0, 2])
    with pg.override_gradients({"Identity": lambda op, g: pg.roll(g, 1, 0), "Mul": None}):
        assert_allclose(jvp(pg.identity, values(3), [1.0, 0, 0]), [0, 0, 1])
        assert jvp(lambda x: x * x, 1.0) is None
        assert_allclose(jvp(pg.sin, 0.0), 1)
    pg.no_gradient("Tile")
    assert jvp(lambda x: pg.tile(x, [2]), [1.0]) is None


def test_a_missing_rule_raises_only_on_the_path():
    op, x = pg.extend.numpy_op("Bare", family="linear")(lambda x: 2 * x), values(2)

    @pg.custom_gradient
    def covered(x):
        return op(x), lambda g: 2 * g

    with ForwardAccumulator(x, 1.0) as acc:
        lost, kept = pg.sin(op(x)) + x, covered(x) + pg.stop_gradient(op(x))
    assert_allclose(acc.jvp(kept), 2)
    with pytest.raises(LookupError, match="Bare"):
        acc.jvp(lost)


def test_a_numpy_rule_gives_the_right_tangent_or_raises():
    cube = foreign_ops.cube()
    pg.RegisterGradient(cube)(lambda op, g: 3 * g.numpy() * op.inputs[0].numpy() ** 2)
    assert_allclose(jvp(cube, 2.0), 12)
    with pytest.raises(LookupError, match="NumPy"):
        jvp(lambda x: jvp(cube, x), 2.0)
    with pytest.raises(LookupError, match="NumPy"):
        jvp(lambda x: vjp(cube, x), 2.0)
    with pytest.raises(LookupError, match=r"Unit.*NumPy"):
        jvp(foreign_ops.unit(through_numpy=True), values(3))


def test_a_custom_gradient_computed_in_numpy_is_not_taken_for_a_constant():
    @pg.custom_gradient
    def exp(x):
        y = pg.constant(np.exp(x.numpy()))
        return y, lambda g: g * y

    assert_allclose(jvp(exp, 1.0), np.e, rtol=1e-6)
    with pytest.raises(LookupError, match="NumPy"):
        jvp(lambda x: vjp(lambda x: exp(2 * x), x), 1.0)


def test_a_rule_that_uses_a_non_differentiable_op_raises():
    op, back = (pg.extend.numpy_op(name)(lambda x: x[::-1]) for name in ("Flip", "FlipGrad"))
    pg.no_gradient(back)
    pg.RegisterGradient(op)(lambda op, g: back(g))
    with pytest.raises(LookupError, match="FlipGrad"):
        jvp(op, values(3))


def test_forward_and_reverse_jacobians_agree():
    x, unit = values(3), foreign_ops.unit()
    columns = pg.vectorized_map(lambda direction: jvp(unit, x, direction), np.eye(3))
    assert_allclose(pg.transpose(columns), jacobian(unit, x))


def test_an_accumulator_can_be_asked_inside_vectorized_map():
    xs = values(4)
    with ForwardAccumulator(xs, 1.0) as acc:
        assert_allclose(pg.vectorized_map(lambda x: acc.jvp(x * x), xs), 2 * xs)


def test_a_tangent_dies_with_its_tensor():
    x = values(3)
    with ForwardAccumulator(x, 1.0) as acc:
        y = pg.sin(x)
        references = [weakref.ref(y), weakref.ref(acc.jvp(y))]
        y = pg.sin(y)
        assert [each() for each in references] == [None, None]
    assert_allclose(acc.jvp(y), np.cos(np.sin(x)) * np.cos(x))


def test_other_threads_and_later_ops_are_ignored():
    x, found = pg.constant(1.0), []
    with ForwardAccumulator(x, 1.0) as acc:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[lambda: found.append(x * 2)])
        thread.start()
        thread.join()
    assert acc.jvp([found[0], context.run(lambda: x * 2)]) == [None, None]


def test_bad_arguments_are_refused():
    x = values(3)
    with pytest.raises(ValueError, match=r"Tangent 0.*\(2,\)"):
        ForwardAccumulator(x, values(2))
    with pytest.raises(TypeError, match="float64"):
        ForwardAccumulator(x, pg.ones(3))
    with pytest.raises(ValueError, match="twice"):
        ForwardAccumulator([x, x], [x, x])
    with pytest.raises(ValueError, match="structures"):
        ForwardAccumulator([x], [x, x])
    with ForwardAccumulator(x, x) as acc, pytest.raises(RuntimeError, match="open already"):
        acc.__enter__()


def solved_by_iteration(tolerance):
    """`x / 4`, with a rule that solves `4 * gradient == upstream` until the residual is small."""

    def rule(upstream):
        gradient = upstream
        while pg.reduce_max(abs(residual := 4 * gradient - upstream)) > tolerance:
            gradient -= residual / 8
        return gradient

    return pg.custom_gradient(lambda x: (x / 4, rule))


def test_a_rule_whose_branches_suit_only_the_probe_is_refused():
    with pytest.raises(LookupError, match="branches on its upstream gradient"):
        jvp(solved_by_iteration(1e-2), values(3), values(3))


def test_a_rule_that_branches_and_is_linear_gives_a_tangent():
    f, x = solved_by_iteration(1e-12), pg.constant(values(3), pg.float64)
    assert_allclose(jvp(f, x, x), x / 4)
    rows = pg.vectorized_map(lambda v: jvp(f, x, v), pg.eye(3, dtype=pg.float64))
    assert_allclose(rows, np.eye(3) / 4)
