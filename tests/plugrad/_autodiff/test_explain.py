"""Each case marks the line that the explanation must name with `# here`."""

import inspect
import re
import weakref

import numpy as np
import pytest

import plugrad as pg

CASES = {}


def case(words):
    return lambda function: CASES.setdefault(function, words) and function


@case("a tensor that is not watched")
def tensor():
    x = pg.constant(1.0)
    with pg.GradientTape() as tape:  # here
        y = x * x
    return tape, y, x


@case("frozen")
def frozen():
    v = pg.Variable(1.0, trainable=False)
    with pg.GradientTape() as tape:  # here
        y = v * pg.Variable(2.0)
    return tape, y, v


@case("rebound")
def rebound():
    v = pg.Variable(1.0)
    for _ in range(3):
        v = v - 0.5
    with pg.GradientTape() as tape:  # here
        y = v * 2
    return tape, y, v


@case("watch_accessed_variables")
def unwatched_variable():
    v = pg.Variable(1.0)
    with pg.GradientTape(watch_accessed_variables=False) as tape:  # here
        y = v * 2
    return tape, y, v


@case("not watched yet")
def watched_too_late():
    x = pg.constant(1.0)
    with pg.GradientTape() as tape:  # here
        y = x * x
        tape.watch(x)
    return tape, y, x


@case("outside")
def before_the_block():
    v = pg.Variable(1.0)
    early = pg.exp(v * 2)
    with pg.GradientTape() as tape:  # here
        y = early * 3
    return tape, y, v


@case("outside")
def after_the_block():
    v = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:  # here
        y = v * v
    return tape, pg.reduce_sum(y), v


@case("outside")
def under_an_earlier_tape():
    v = pg.Variable(1.0)
    with pg.GradientTape():
        early = v * 2
    with pg.GradientTape() as tape:  # here
        y = early * 3
    return tape, y, v


@case("NumPy")
def numpy_function_call():
    v = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        square = v * v
        mean = np.mean(square)  # here
        y = pg.reduce_sum(mean)
    return tape, y, v


@case("NumPy")
def python_float():
    v, w = pg.Variable(1.0), pg.Variable(1.0)
    with pg.GradientTape() as tape:
        number = float(v)  # here
        y = w * number
    return tape, y, v


@case("NumPy")
def numpy_function_op():
    v = pg.Variable(1.0)
    with pg.GradientTape() as tape:
        y = pg.numpy_function(np.sin, [v], pg.float32)  # here
        y = y * 2
    return tape, y, v


@case("integer")
def integer_on_the_way():
    v = pg.Variable(1.5)
    with pg.GradientTape() as tape:
        whole = pg.cast(v, pg.int32)  # here
        y = pg.cast(whole, pg.float32) * 2
    return tape, y, v


@case("integer")
def integer_source():
    x = pg.constant(3)
    with pg.GradientTape() as tape:  # here
        tape.watch(x)
        y = x * x
    return tape, y, x


@case("string")
def string_source():
    x = pg.constant("x")
    with pg.GradientTape() as tape:  # here
        tape.watch(x)
    return tape, x, x


@case("assignment")
def assignment():
    step, total = pg.Variable(2.0), pg.Variable(1.0)
    with pg.GradientTape() as tape:
        total.assign_add(step)  # here
        y = total**2
    return tape, y, step


@case("assignment")
def new_variable():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        w = pg.Variable(v * 2)  # here
        y = w * 3
    return tape, y, v


@case("stop_gradient")
def stopped_beside_an_unrelated_cut():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        pg.floor(v).numpy()
        stopped = pg.stop_gradient(v * v)  # here
        y = pg.sin(stopped) * pg.constant(2.0)
    return tape, y, v


@case("Floor at .* non-differentiable")
def floor():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        whole = pg.floor(v)  # here
        y = whole * 2
    return tape, y, v


@case("stop_recording")
def paused():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        with tape.stop_recording():  # here
            unseen = v * v
        y = unseen * 2
    return tape, y, v


@case("unused")
def unused_though_printed_and_assigned_later():
    v, w, data = pg.Variable([1.0, 2.0]), pg.Variable([1.0, 2.0]), pg.ones(2) * 2
    with pg.GradientTape() as tape:  # here
        (v * 2).numpy()
        y = w * data * 3
        w.assign(v)
    return tape, y, v


@pytest.mark.parametrize("build", CASES, ids=lambda function: function.__name__)
def test_the_cause_and_its_line_are_named_before_and_after_gradient(build):
    lines, first = inspect.getsourcelines(build)
    line = first + next(i for i, text in enumerate(lines) if text.endswith("# here\n"))
    tape, target, source = build()
    before = tape.explain(target, source)
    assert tape.gradient(target, source) is None
    assert tape.explain(target, source) == before
    assert f"{__file__}:{line}" in before
    assert re.search(CASES[build], before)
    assert "connected" not in before


def test_a_target_that_numpy_computed_is_explained_too():
    v = pg.Variable([2.0])
    with pg.GradientTape() as tape:
        y, line = np.mean(v * 2), inspect.currentframe().f_lineno
    assert f"NumPy at {__file__}:{line}" in tape.explain(y, v)
    assert "slice" in tape.explain(v, v[0])


def test_one_whole_path_makes_it_connected():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        y = pg.stop_gradient(v) * float(v) + pg.sin(v)
    assert "is connected" in tape.explain(y, v)
    assert tape.gradient(y, v) is not None
    assert "is connected" in tape.explain(y, v)


def test_a_rule_that_returned_none_is_named():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        y = pg.custom_gradient(lambda x: (x * 2, lambda g: None))(v)
    assert tape.gradient(y, v) is None
    assert "returned None" in tape.explain(y, v)


def test_explaining_keeps_no_tensor_alive():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        middle = pg.stop_gradient(v) * 2
        y, gone = pg.sin(middle), weakref.ref(middle)
        del middle
    assert gone() is None
    assert "stop_gradient" in tape.explain(y, v)
