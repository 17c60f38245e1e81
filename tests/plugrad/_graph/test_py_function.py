import functools
import gc
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad import py_function
from support.toy_device import Toy
from support.transforms import value_and_gradient

strictly = functools.partial(pg.function, strict=True, jit_compile=False)
each_way = pytest.mark.parametrize("wrap", [lambda f: f, strictly], ids=["eager", "traced"])
POINTS = [2.0, -3.0, 0.5]


@py_function(Tout=pg.float32)
def branchy(x):
    assert pg.is_tensor(x)
    return x**4 if x > 0 else x**3


def derivative(function):
    def differentiated(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return differentiated


def exact(x, order):
    return np.polyval(np.polyder([1, 0, 0, 0, 0] if x > 0 else [1, 0, 0, 0], order), x)


@pytest.mark.parametrize(("inside", "outside"), [(0, 0), (1, 0), (0, 1), (1, 1), (3, 0), (0, 2)])
def test_each_replay_branches_anew_and_differentiates_to_any_order(inside, outside):
    function = branchy
    for step in [derivative] * inside + [strictly] + [derivative] * outside:
        function = step(function)
    for x in POINTS:
        assert function(pg.constant(x)) == exact(x, inside + outside)


@each_way
def test_forward_mode_jacobians_and_maps_pass_through(wrap):
    @wrap
    def transformed(x):
        with pg.autodiff.ForwardAccumulator(x, pg.ones_like(x)) as accumulator:
            y = py_function(pg.square, [x], pg.float32)
        with pg.GradientTape() as tape:
            tape.watch(x)
            z = py_function(pg.square, [x], pg.float32)
        return accumulator.jvp(y), tape.jacobian(z, x), pg.vectorized_map(branchy, x, warn=False)

    for x in (np.float32(POINTS), -np.float32(POINTS)):
        wanted = 2 * x, np.diag(2 * x), [exact(each, 0) for each in x]
        for ours, theirs in zip(transformed(pg.constant(x)), wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@each_way
def test_it_runs_once_a_call_and_the_gradient_is_that_of_this_run(wrap):
    calls = []

    def scaled(x):
        calls.append(float(x))
        return x * len(calls)

    function = derivative(wrap(lambda x: py_function(scaled, [x], pg.float32)))
    assert [float(function(pg.constant(x))) for x in POINTS] == [1, 2, 3]
    assert calls == POINTS


@each_way
def test_captured_variables_and_tensors_get_gradients(wrap):
    v, c = pg.Variable(3.0), pg.constant(5.0)
    function = wrap(lambda x: py_function(lambda a, b: a * b * v * c, [x, c], pg.float32))
    for x in map(pg.constant, POINTS):
        with pg.GradientTape() as tape:
            tape.watch([x, c])
            y = function(x)
        assert tape.gradient(y, [x, v, c]) == [75, 25 * x, 30 * x]


@each_way
def test_assignments_inside_and_around_it_keep_their_order(wrap):
    v = pg.Variable(0.0)

    def double():
        v.assign(v * 2)

    @wrap
    def step():
        v.assign_add(1.0)
        py_function(double, [], [])
        return v + 0

    assert [float(step()) for _ in range(3)] == [2, 6, 14]


@each_way
def test_results_have_their_dtypes_and_the_inputs_device(wrap, register):
    register(Toy())

    def several(x, text):
        assert x.device == "toy:0"
        return x * 2, len(text.numpy())

    @wrap
    def function(x):
        y, count = py_function(several, [x, "abc"], [pg.TensorSpec([None]), pg.int64])
        assert count.dtype is pg.int64
        return y * pg.cast(count, pg.float32)

    for x in POINTS:
        y, gradient = value_and_gradient(function, pg.constant([x]).to("toy:0"))
        assert y.device == gradient.device == "toy:0"
        np.testing.assert_allclose([y, gradient], [[6 * x], [6 * np.cos(6 * x)]], 1e-5)


def test_a_run_is_freed_with_the_tape_that_needs_it():
    class Marker:
        pass

    alive = weakref.WeakSet()

    @pg.custom_gradient
    def marked(x):
        alive.add(marker := Marker())
        return x, lambda g, marker=marker: g

    function = derivative(strictly(lambda x: py_function(marked, [x], pg.float32)))
    assert [function(pg.constant(x)) for x in POINTS] == [1, 1, 1]
    gc.collect()
    assert not alive


def test_a_loop_that_calls_it_runs_eagerly():
    with pytest.warns(pg.errors.TracingWarning, match="calls py_function"):
        got = pg.function(lambda x: pg.map_fn(branchy, x))(pg.constant(POINTS))
    assert got.numpy().tolist() == [exact(x, 0) for x in POINTS]


def test_what_a_replay_would_get_wrong_is_refused():
    refused = functools.partial(pytest.raises, pg.errors.InvalidArgumentError)
    for uses in (lambda y: y * 2, float, lambda y: y):
        with refused(match="Pass it in `inp`"):
            strictly(lambda x, f=uses: py_function(lambda: f(x), [], pg.float32))(pg.constant(1.0))
    growing = strictly(lambda n: py_function(pg.range, [n], pg.int32))
    growing(pg.constant(2))
    with refused(match=r"shape \(3,\), and \(2,\)"):
        growing(pg.constant(3))
    v = pg.Variable(1.0, name="late")
    late = derivative(strictly(py_function(Tout=pg.float32)(lambda x: x if x > 0 else x * v)))
    late(pg.constant(1.0))
    with refused(match="'late"):
        late(pg.constant(-1.0))
    with refused(match="returned 1 values, and Tout lists 2"):
        py_function(pg.sin, [1.0], [pg.float32] * 2)
