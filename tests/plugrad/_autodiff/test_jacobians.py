import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad._autodiff import jacobians
from support import foreign_ops
from support.foreign_ops import jacobian, unit_formula, values


@pytest.mark.parametrize(
    "options", [{}, {"parallel_iterations": 4}, {"experimental_use_pfor": False}]
)
def test_the_result_has_the_targets_axes_and_then_the_sources(options):
    w = values(3, 3)
    wanted = np.einsum("ik,lj->ijkl", np.eye(3), w)
    assert_allclose(jacobian(lambda x: x @ w, values(3, 3), **options), wanted)


def test_an_ordinary_tape_gives_one_jacobian():
    v, idle = pg.Variable([1.0, 2.0]), pg.Variable([1.0])
    with pg.GradientTape() as tape:
        y = v * v
        got = tape.jacobian(y, {"v": v, "idle": idle}, "zero", parallel_iterations=1)
    assert_allclose(got["v"], [[2, 0], [0, 4]])
    assert_allclose(got["idle"], [[0], [0]])
    with pytest.raises(RuntimeError, match="used up"):
        tape.jacobian(y, v)


def test_a_jacobian_that_fails_leaves_the_tape_usable():
    op, v = pg.extend.numpy_op("Bare")(lambda x: 2 * x), pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        y = op(v)
    with pytest.raises(LookupError, match="Bare"):
        tape.jacobian(y, v)
    pg.RegisterGradient(op)(lambda op, g: 2 * g)
    assert_allclose(tape.jacobian(y, v), 2 * np.eye(2))


def test_odd_targets():
    assert jacobian(lambda x: x[:0], values(3)).shape == (0, 3)
    assert_allclose(jacobian(pg.reduce_sum, values(3)), np.ones(3))
    assert_allclose(jacobian(lambda x: x, values(3)), np.eye(3))
    assert jacobian(lambda x: x > 0, values(3)) is None
    with pytest.raises(ValueError, match="one tensor"):
        jacobian(lambda x: [x], values(3))
    with pytest.raises(ValueError, match="parallel_iterations"):
        jacobian(pg.sin, values(3), parallel_iterations=0)


def test_batch_jacobian_is_the_diagonal_of_the_jacobian():
    x, w = pg.Variable(values(4, 3)), values(3, 6)
    with pg.GradientTape(persistent=True) as tape:
        y = pg.reshape(pg.tanh(x @ w), [4, 2, 3])
    assert_allclose(tape.batch_jacobian(y, x), np.einsum("bijbk->bijk", tape.jacobian(y, x)))
    assert_allclose(tape.batch_jacobian(y, values(4, 1)), np.zeros((4, 2, 3, 1)))
    with pytest.raises(ValueError, match="same first"):
        tape.batch_jacobian(y, w)


def test_a_rule_is_called_once_unless_it_leaves_through_numpy():
    calls = []
    noted = pg.custom_gradient(lambda x: (x, lambda g: calls.append(1) or g))
    wanted = jacobian(lambda x: unit_formula(noted(x)), values(5))
    assert len(calls) == 1
    assert_allclose(jacobian(foreign_ops.unit(through_numpy=True), values(5)), wanted)


def test_chunks_bound_the_size_of_intermediate_gradients(monkeypatch, register):
    sizes = []

    class Sizes:
        @pg.extend.hookimpl(wrapper=True)
        def plugrad_execute(self):
            outputs = yield
            sizes.extend(8 * math.prod(y.shape) for y in outputs)
            return outputs

    def f(x):
        return pg.reduce_sum(pg.sin(x[:, None] * values(200)), 1)

    wanted = jacobian(f, values(16))
    monkeypatch.setattr(jacobians, "BUDGET", 300_000)
    register(Sizes())
    assert_allclose(jacobian(f, values(16)), wanted)
    assert 16 * 200 * 8 < max(sizes) <= 300_000
