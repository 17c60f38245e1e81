"""Ops as a third party writes them: a NumPy kernel and one gradient rule."""

import numpy as np

import plugrad as pg
from plugrad.extend import Spec


def cube():
    """Elementwise."""
    op = pg.extend.numpy_op("Cube", family="elementwise")(lambda x: x**3)
    pg.RegisterGradient(op)(lambda op, g: 3 * g * op.inputs[0] ** 2)
    return op


def unit(through_numpy=False):
    """Of no family: a vector over its length."""
    op = pg.extend.numpy_op("Unit")(lambda x: x / np.sqrt((x * x).sum()))

    @pg.RegisterGradient(op)
    def rule(op, g):
        (x,), (y,) = op.inputs, op.outputs
        if through_numpy:
            x, y, g = x.numpy(), y.numpy(), g.numpy()
            return (g - y * (g * y).sum()) / np.sqrt((x * x).sum())
        return (g - y * pg.reduce_sum(g * y)) / pg.sqrt(pg.reduce_sum(x * x))

    return op


def unit_formula(x):
    return x / pg.sqrt(pg.reduce_sum(x * x))


def rounded_exp():
    """Its decomposition has no derivative, so only the rule, which reads the output, is right."""
    op = pg.extend.formula_op("RoundedExp")(lambda x: pg.exp(pg.stop_gradient(x)))
    pg.RegisterGradient(op, reads=["outputs"])(lambda op, g: g * op.outputs[0])
    return op


def sum_and_product():
    """Two outputs."""
    op = pg.extend.numpy_op("SumAndProduct", infer=lambda x, y: [Spec(x.shape, x.dtype)] * 2)(
        lambda x, y: (x + y, x * y)
    )
    pg.RegisterGradient(op)(lambda op, s, p: (s + p * op.inputs[1], s + p * op.inputs[0]))
    return op


def jvp(f, x, direction=None):
    x = pg.convert_to_tensor(x)
    with pg.autodiff.ForwardAccumulator(x, 1.0 if direction is None else direction) as forward:
        y = f(x)
    return forward.jvp(y)


def vjp(f, x, **options):
    x = pg.convert_to_tensor(x)
    with pg.GradientTape(**options) as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def jacobian(f, x, **options):
    x = pg.convert_to_tensor(x)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.jacobian(y, x, **options)


def looped(f, xs):
    return pg.stack([f(x) for x in pg.convert_to_tensor(xs)])


def values(*shape, seed=0):
    return pg.constant(np.random.default_rng(seed).uniform(0.2, 1.2, shape))
