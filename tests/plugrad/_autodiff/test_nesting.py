import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import plugrad as pg
from support import foreign_ops
from support.foreign_ops import jacobian, jvp, looped, unit_formula, values, vjp
from support.requirements import need

WEIGHTS = np.array([0.7, -1.3, 0.4])


@pg.custom_gradient
def sine(x):
    return pg.stop_gradient(pg.sin(x)), lambda g: g * pg.cos(x)


def functions():
    """Pairs of a function of a 3-vector in third-party ops, and the same in built-in ones."""
    cube, unit, both = foreign_ops.cube(), foreign_ops.unit(), foreign_ops.sum_and_product()
    exp, w = foreign_ops.rounded_exp(), pg.Variable(values(3, 3))

    def layer(x):
        return pg.nn.softmax(pg.linalg.matvec(w, x)) * pg.gather(x, [2, 0, 0])

    return [
        (cube, lambda x: x**3),
        (unit, unit_formula),
        (exp, pg.exp),
        (sine, pg.sin),
        (lambda x: both(x, x[::-1])[1] * both(x, x)[0], lambda x: x * x[::-1] * 2 * x),
        (layer, layer),
    ]


def reverse(f):
    return lambda x: vjp(lambda x: f(x) * WEIGHTS, x)


def forward_by_tapes(f):
    return lambda x: pg.stack(
        [pg.reduce_sum(vjp(lambda x, i=i: f(x)[i], x) * WEIGHTS) for i in range(3)]
    )


def mapped(how):
    return lambda f: lambda x: pg.reduce_sum(how(f, pg.stack([x, 0.5 * x[::-1]])) ** 2, 0)


# Each maps 3-vector functions to 3-vector functions, and has a twin made of tapes and loops.
TRANSFORMS = {
    "tape": (reverse, reverse),
    "strong": (lambda f: lambda x: vjp(lambda x: f(x) * WEIGHTS, x, strong_zeros=True), reverse),
    "grad": (lambda f: pg.grad(lambda x: pg.reduce_sum(f(x) * WEIGHTS)), reverse),
    "jacobian": (lambda f: lambda x: pg.reduce_sum(jacobian(f, x) * WEIGHTS[:, None], 0), reverse),
    "forward": (lambda f: lambda x: jvp(f, x, WEIGHTS), forward_by_tapes),
    "map": (mapped(lambda f, xs: pg.vectorized_map(f, xs, warn=False)), mapped(looped)),
    "recompute": (pg.recompute_grad, lambda f: f),
}


def check(pair, names):
    # The square keeps every derivative from vanishing.
    ours, theirs = (lambda x, f=f: pg.sin(f(x)) + x * x for f in pair)
    for name in names:
        ours, theirs = TRANSFORMS[name][0](ours), TRANSFORMS[name][1](theirs)
    got, wanted = ours(values(3)), theirs(values(3))
    assert got.device == wanted.device
    assert_allclose(got, wanted, rtol=1e-8, atol=1e-10, err_msg=str(names))


@pytest.mark.parametrize("inner", TRANSFORMS)
def test_every_pair_of_transforms_nests(inner):
    for pair in functions():
        for outer in TRANSFORMS:
            check(pair, [inner, outer])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 5), st.lists(st.sampled_from([*TRANSFORMS]), min_size=3, max_size=4))
def test_deeper_nestings_agree_with_tapes_and_loops(index, names):
    check(functions()[index], names)


def test_transforms_nest_on_opencl(monkeypatch):
    need("opencl:0" in pg.devices(), "opencl:0")
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    x = values(3).to("opencl:0")
    ours = theirs = foreign_ops.unit()
    for name in ("recompute", "map", "jacobian", "forward"):
        ours, theirs = TRANSFORMS[name][0](ours), TRANSFORMS[name][1](theirs)
    got = ours(x)
    assert got.device == "opencl:0"
    assert_allclose(got, theirs(values(3)), rtol=1e-8)


@pytest.mark.parametrize("name", ["Identity", "Reshape", "BroadcastTo", "Pack", "Unpack"])
def test_the_ops_that_transforms_use_themselves_keep_their_true_gradient(name):
    unit, xs = foreign_ops.unit(), values(2, 3)

    def f(x):
        return unit(x) * pg.reduce_sum(x)

    def gradient():
        return vjp(lambda xs: pg.vectorized_map(pg.recompute_grad(f), xs, warn=False), xs)

    wanted = gradient()
    with pg.override_gradients({name: None}):
        assert_allclose(gradient(), wanted)
    pg.no_gradient(name)
    assert_allclose(gradient(), wanted)
