"""Ctrl-C, raised in turn at each place where Python can raise it."""

import contextvars
import dis
import functools
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad._api.training import training_flag
from plugrad_core.engine import scope


def interrupted(work, place):
    """Whether `work` reached its `place`-th start of a function or return from one in C."""
    places = itertools.count()

    def profile(frame, event, function):
        code = frame.f_code
        # Nothing can guard the start of `__exit__`, and Python ignores errors in finalizers.
        unguarded = event == "call" and (code.co_name == "__exit__" or is_generator(code))
        inside = (
            "forget" in (code.co_name, frame.f_back.f_code.co_name) or "weakref" in code.co_filename
        )
        if event in ("call", "c_return") and not (unguarded or inside) and next(places) == place:
            sys.setprofile(None)
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@functools.cache
def is_generator(code):
    return any(each.opname == "YIELD_VALUE" for each in dis.get_instructions(code))


def at_each_place(work, check, stride=1):
    """Run `work` until no interrupt is in time, and `check` after each in the same context."""

    def trial(place):
        stopped = interrupted(work, place)
        active = scope.current()
        assert not (active.interpreters or active.device or active.backward), place
        assert not active.overrides and training_flag.get() is None, place
        check()
        return stopped

    work()  # So that later runs take the same way.
    check()
    count = sum(
        1
        for _ in itertools.takewhile(
            lambda p: contextvars.copy_context().run(trial, p), itertools.count(0, stride)
        )
    )
    assert count > 10


@pytest.mark.slow
def test_no_block_stays_open():
    v, layer = pg.Variable([[1.0, 2.0]]), pg.layers.Dropout(0.5)

    def work():
        with pg.device("cpu"), pg.autodiff.ForwardAccumulator(v, v), pg.GradientTape() as tape:
            with tape.stop_recording(), pg.override_gradients({"Sin": None}):
                pass
            y = layer(v, training=True)
        tape.gradient(y, v)

    at_each_place(work, lambda: None)


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function], ids=["eager", "function"])
def test_a_step_is_applied_whole_or_not_at_all_and_leaves_no_lock(wrap):
    weights, optimizer = [pg.Variable(0.0), pg.Variable([0.0])], pg.optimizers.SGD(1.0, momentum=1)
    gradients = [pg.ones([]), pg.ones([1])]
    step = wrap(lambda: optimizer.apply(gradients, weights))

    def check():
        steps = int(optimizer.iterations)
        assert [float(each) for each in weights] == [-steps * (steps + 1) / 2] * 2
        assert [float(each) for each in optimizer.variables[2:]] == [-steps] * 2
        for variable in (*weights, *optimizer.variables):
            pool.submit(variable.assign, variable).result(timeout=20)

    with ThreadPoolExecutor(1) as pool:
        step()
        at_each_place(step, check)


def test_weights_are_set_together_or_not_at_all():
    layer, values = pg.layers.Dense(1), itertools.count(1.0)
    layer.build((None, 1))
    layer.set_weights([[[0.0]], [0.0]])

    def work():
        value = next(values)
        layer.set_weights([[[value]], [value]])

    at_each_place(work, lambda: np.testing.assert_equal(float(layer.kernel), float(layer.bias)))


def test_a_build_that_is_cut_short_is_done_again_from_the_start():
    layers, x = [pg.layers.Dense(1)], pg.ones([1, 2])

    def check():
        layers[0](x)
        assert [each.name for each in layers[0].variables] == ["kernel:0", "bias:0"]
        layers[0] = pg.layers.Dense(1)

    at_each_place(lambda: layers[0](x), check, stride=3)


def test_an_iterator_goes_on_with_at_most_the_element_lost_that_it_was_handing_out():
    dataset = (
        pg.data.Dataset.from_tensor_slices(np.arange(7)).shuffle(3, 1, False).batch(2).repeat()
    )
    wanted = [each.tolist() for each in dataset.take(4).as_numpy_iterator()]
    iterator, places = dataset.as_numpy_iterator(), [3]

    def check():
        places.append(wanted.index(next(iterator).tolist()))
        assert (places[-1] - places[-2]) % 4 in (1, 2)

    at_each_place(lambda: next(iterator), check)


@pytest.mark.parametrize(
    "make",
    [
        pg.profile,
        pg.debugging.check_numerics,
        lambda: pg.device("cpu"),
        lambda: pg.override_gradients({}),
    ],
)
def test_a_block_can_be_used_again_and_as_a_decorator(make):
    block = make()
    for _ in range(2):
        with block, pytest.raises(RuntimeError, match="open already"), block:
            pass
    assert block(pg.negative)(1.0) == block(pg.negative)(1.0) == -1


def test_each_use_of_a_profile_block_counts_its_own_ops():
    block, x = pg.profile(), pg.ones(2)
    with block as first:
        pg.sin(x)
    with block as second:
        pg.cos(x)
    assert [[row["op"] for row in each.rows()] for each in (first, second)] == [["Sin"], ["Cos"]]
