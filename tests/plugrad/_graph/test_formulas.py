"""A large eager call of a formula op runs compiled, and nothing else about it changes."""

import gc
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import formula_op, hookimpl
from support.requirements import need_program


@pytest.fixture(autouse=True)
def _compiler():
    need_program("cc")


def large(seed=0):
    return pg.constant(np.random.default_rng(seed).normal(size=(200, 170)))


def centred(x, gain):
    shifted = x - pg.reduce_mean(x, -1, keepdims=True)
    return pg.tanh(shifted * gain) * pg.exp(-shifted * shifted)


def derivatives(function, x, gain):
    with pg.GradientTape() as outer:
        outer.watch([x, gain])
        with pg.GradientTape() as inner:
            inner.watch([x, gain])
            y = function(x, gain)
            loss = pg.reduce_sum(y * y)
        first = inner.gradient(loss, [x, gain])
        size = pg.reduce_sum(first[0] ** 2)
    return [y, *first, *outer.gradient(size, [x, gain])]


def test_values_and_two_derivatives_are_those_of_its_ops():
    op, arguments = formula_op("Centred")(centred), (large(), large(1)[0])
    for got, wanted in zip(
        derivatives(op, *arguments), derivatives(centred, *arguments), strict=True
    ):
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-11)


def test_the_tape_holds_one_record_and_only_the_inputs():
    op, x = formula_op("Centred")(centred), large()
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = op(x, 2 * large(1))
        assert len(tape._records) == 1
        loss, buffer = pg.reduce_sum(y), weakref.ref(y._buffer)
    del y
    gc.collect()
    assert buffer() is None
    assert tape.gradient(loss, x).shape == x.shape


def test_a_number_that_the_formula_closes_over_may_change():
    settings, x = {"gain": 2.0}, large()
    op = formula_op("Gained")(lambda x: pg.sin(x) * settings["gain"])
    for settings["gain"] in (2.0, 2.0, 3.0):
        np.testing.assert_allclose(op(x), np.sin(x) * settings["gain"], 1e-12)


def test_a_watched_tensor_that_it_closes_over_gets_its_gradient():
    x, gain = large(), pg.constant(2.0, pg.float64)
    op = formula_op("Gained")(lambda x: pg.sin(x) * gain)
    with pg.GradientTape() as tape:
        tape.watch([x, gain])
        y = op(x)
    np.testing.assert_allclose(tape.gradient(y, gain), np.sin(x).sum(), 1e-9)


def test_a_formula_that_reads_its_values_runs_op_by_op():
    op = formula_op("Flipped")(lambda x: pg.sin(x) * (1 if pg.reduce_min(x) > 0 else -1))
    for x in (large(), abs(large())):
        np.testing.assert_allclose(op(x), np.sin(x) * np.sign(np.min(x.numpy())), 1e-12)


def test_a_plugin_that_intercepts_still_sees_what_runs(register):
    seen, op, x = [], formula_op("Centred")(centred), large()

    class Watcher:
        @hookimpl
        def plugrad_execute(self, op):
            seen.append(op.name)

    register(Watcher())
    derivatives(op, x, x)
    assert {"Mean", "Tanh", "Exp"} <= set(seen)


@pytest.mark.parametrize("dtype", [pg.float16, pg.float64], ids=str)
@pytest.mark.parametrize(
    "function", [pg.tanh, pg.sigmoid, lambda x: x**3, lambda x: 2**x, lambda x: x / (x * x + 2)]
)
def test_a_large_elementwise_rule_gives_what_it_does_for_a_small_part(function, dtype):
    first = pg.grad(lambda x: pg.reduce_sum(function(x)))
    x, tolerance = pg.cast(large(), dtype), 1e-2 if dtype is pg.float16 else 1e-12
    for derivative in (first, pg.grad(lambda x: pg.reduce_sum(first(x)))):
        np.testing.assert_allclose(derivative(x)[:2], derivative(x[:2]), tolerance, tolerance)
