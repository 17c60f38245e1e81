"""Random programs with nested control flow are the same eagerly and replayed, in every mode."""

import random

import numpy as np
import pytest

import plugrad as pg


@pg.custom_gradient
def halved_gradient(x):
    y = pg.tanh(x)
    return y, lambda g: 0.5 * g * (1 - y * y)


def program(rng, depth, state):
    """A function of two vectors of three elements, to one."""
    if depth == 0:
        scale = rng.uniform(0.5, 1.5)
        return rng.choice(
            [
                lambda a, b: pg.sin(a * b),
                lambda a, b: pg.tanh(a + scale * b),
                lambda a, b: pg.cos(a) * state["weight"],
                lambda a, b: halved_gradient(a - b),
                lambda a, b: pg.sigmoid(pg.stop_gradient(a) * b),
                lambda a, b: b,
                *[lambda a, b: a * pg.random.uniform([3], dtype=pg.float64)] * state["effects"],
                *[lambda a, b: pg.sin(a * state["count"].assign_add(0.25))] * state["effects"],
            ]
        )
    f, g = (program(rng, rng.randrange(depth), state) for _ in range(2))
    reverse = rng.random() < 0.5

    def loop(a, b):
        def body(t, y):
            return t + 0.4 + pg.stop_gradient(y[0] * y[0]), f(y, b)

        return pg.while_loop(lambda t, y: t < 1.0, body, (a[0] * a[0], a))[1]

    def array(a, b):
        def body(i, ys):
            return i + 1, ys.write(i, f(a * pg.cast(i, a.dtype), b))

        ys = pg.while_loop(lambda i, _: i < 2, body, (0, pg.TensorArray(a.dtype, 2)))[1]
        return ys.read(0) * ys.stack()[1]

    return rng.choice(
        [
            lambda a, b: f(g(a, b), a),
            lambda a, b: pg.cond(a[0] > b[1], lambda: f(a, b), lambda: g(b, a)),
            lambda a, b: pg.switch_case(
                pg.cast(a[1] * 3, pg.int32), [lambda: f(a, b), lambda: a, lambda: g(a, b)]
            ),
            lambda a, b: pg.reduce_mean(pg.scan(f, pg.stack([a, b]), b, reverse=reverse), 0),
            lambda a, b: pg.foldr(f, pg.stack([a, b, a * b])),
            lambda a, b: pg.reduce_mean(pg.map_fn(lambda x: f(x, b), pg.stack([a, b])), 0),
            loop,
            array,
        ]
    )


def derivatives(f, x, weight):
    with pg.GradientTape() as outer:
        outer.watch(x)
        with pg.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        first = inner.gradient(y, [x, weight], unconnected_gradients="zero")
        total = pg.reduce_sum(pg.sin(first[0]) + first[1])
    return y, first, outer.gradient(total, [x, weight], unconnected_gradients="zero")


def tangents(f, x, weight):
    with pg.autodiff.ForwardAccumulator([x, weight], [x * x, pg.ones_like(x)]) as forward:
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        gradient = tape.gradient(y, x, unconnected_gradients="zero")
    return forward.jvp([y, gradient], "zero")


def batches(f, x, weight):
    with pg.GradientTape() as tape:
        ys = pg.vectorized_map(f, pg.stack([x, -x, x * x]), warn=False)
    return ys, tape.gradient(ys, weight, unconnected_gradients="zero")


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_is_the_same_eagerly_and_replayed(seed):
    mode = [derivatives, derivatives, tangents, batches][seed % 4]
    weight, count = (
        pg.Variable(x, t, dtype=pg.float64) for x, t in [([1, 0.5, -1], True), (0, False)]
    )
    state = {"weight": weight, "count": count, "effects": mode is not batches}
    body = program(random.Random(seed), 3, state)

    def f(x):
        return body(x, pg.cos(x[::-1]))

    traced = pg.function(f, jit_compile=seed < 2, strict=True)
    whole = pg.function(lambda x: mode(f, x, weight), jit_compile=seed < 2, strict=True)
    for x in pg.constant(np.random.default_rng(seed).uniform(-1, 1, (4, 3))):
        found = []
        for call in (lambda x: mode(f, x, weight), whole, lambda x: mode(traced, x, weight)):
            pg.random.set_seed(seed)
            count.assign(0)
            results = [*pg.nest.flatten(call(x)), count, pg.random.uniform([], dtype=pg.float64)]
            found.append(np.hstack([np.ravel(y) for y in results]))
        np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-9, atol=1e-11)
