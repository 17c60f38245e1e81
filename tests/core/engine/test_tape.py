import asyncio
import collections
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg
from plugrad.testing import check_gradients


def derivative(f, x, order=1):
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x) if order == 1 else derivative(f, x, order - 1)
    return tape.gradient(y, x, unconnected_gradients="zero")


def test_gradients_keep_the_nesting_of_the_sources():
    Pair = collections.namedtuple("Pair", "left right")
    a, b = pg.Variable(2.0), pg.Variable(5.0)
    with pg.GradientTape() as tape:
        y = a * b
    found = tape.gradient(y, {"z": Pair(a, [b]), "a": (a,)})
    assert list(found) == ["z", "a"]
    assert pg.nest.map_structure(float, found) == {"z": Pair(5.0, [2.0]), "a": (5.0,)}


def test_only_trainable_variables_and_what_is_watched_have_gradients():
    live, frozen = pg.Variable(2.0), pg.Variable(3.0, trainable=False)
    watched, plain = pg.constant(5.0), pg.constant(7.0)
    with pg.GradientTape() as tape:
        tape.watch(watched)
        y = live * frozen * watched * plain
    assert tape.watched_variables()[0] is live
    assert tape.gradient(y, [live, frozen, watched, plain]) == [105.0, None, 42.0, None]


def test_variables_can_be_left_unwatched():
    a, b = pg.Variable(2.0), pg.Variable(3.0)
    with pg.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(b)
        y = a * b
    assert tape.gradient(y, [a, b]) == [None, 2.0]


def test_intermediate_values_are_sources_even_after_floor():
    v = pg.Variable(2.5)
    with pg.GradientTape() as tape:
        middle, whole = v + 1, pg.floor(v)
        y = middle * middle * whole
    assert tape.gradient(y, [middle, whole, v, y, v]) == [14.0, 12.25, 14.0, 1.0, 14.0]


def test_targets_are_weighted_and_summed():
    v = pg.Variable(3.0)
    with pg.GradientTape(persistent=True) as tape:
        square, row = v * v, v * [1.0, 10.0]
    assert tape.gradient([square, square, row], v) == 23
    assert tape.gradient([square, row], v, [None, pg.constant([1.0, -1.0])]) == -3
    assert tape.gradient(row, v, [2.0, 1.0]) == 12
    assert tape.gradient(v, v) == 1


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"output_gradients": pg.ones(3)}, ValueError),
        ({"output_gradients": pg.ones(2, pg.float64)}, TypeError),
        ({"output_gradients": [pg.ones(2), pg.ones(2)]}, ValueError),
        ({"unconnected_gradients": "nought"}, ValueError),
        ({"sources": np.ones(2)}, TypeError),
        ({"target": 1.0}, TypeError),
    ],
)
def test_bad_arguments_do_not_use_the_tape_up(arguments, error):
    v = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        y = v * v
    with pytest.raises(error) as caught:
        tape.gradient(**{"target": y, "sources": v, **arguments})
    assert isinstance(caught.value, pg.errors.PlugradError)
    assert tape.gradient(y, v).numpy().tolist() == [2, 4]


def test_an_ordinary_tape_gives_one_set_of_gradients():
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        y = v * v
        assert tape.gradient(y, v) == 4
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, v)


def test_a_tape_can_be_opened_again_but_not_twice():
    v, tape = pg.Variable(2.0), pg.GradientTape()
    with tape:
        y = v * v
        with pytest.raises(RuntimeError, match="open already"), tape:
            pass
    with tape:
        z = y * v
    assert tape.gradient(z, v) == 12


def test_stop_recording_and_reset_leave_ops_off_the_tape():
    a, b, c = pg.Variable(2.0), pg.Variable(3.0), pg.Variable(5.0)
    with pg.GradientTape() as tape:
        early = c * c
        tape.reset()
        with tape.stop_recording():
            unseen = b * b
        y = a * early * unseen
    assert tape.gradient(y, [a, b, c]) == [225.0, None, None]


def test_the_backward_pass_sees_what_the_forward_pass_read():
    v = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        first = v * v
        v.assign(5.0)
        y = first + v * v
    v.assign(100.0)
    assert tape.gradient(y, v) == 16


def test_a_value_read_before_the_block_is_a_constant():
    v = pg.Variable(3.0)
    before = v.read_value()
    with pg.GradientTape() as tape:
        y = before * v
    assert tape.gradient(y, v) == 3


@pytest.mark.parametrize(
    ("order", "wanted"), [(1, 80), (2, 160), (3, 240), (4, 240), (5, 120), (6, 0)]
)
def test_tapes_nest_to_any_order(order, wanted):
    assert derivative(lambda x: x**5, pg.constant(2.0), order) == wanted


def test_nested_tapes_do_not_confuse_their_sources():
    x = pg.constant(3.0)
    assert derivative(lambda a: a * derivative(lambda b: a + b, pg.constant(1.0)), x) == 1


def test_tapes_may_close_out_of_order():
    v, first, second = pg.Variable(2.0), pg.GradientTape(), pg.GradientTape()
    first.__enter__()
    second.__enter__()
    square = v * v
    first.__exit__(None, None, None)
    cube = square * v
    second.__exit__(None, None, None)
    assert (first.gradient(cube, v), second.gradient(cube, v)) == (None, 12)


def test_a_missing_rule_raises_only_on_the_path_and_can_be_supplied_late():
    Opaque = pg.extend.numpy_op("Opaque")(lambda x: 2 * x)
    v, w = pg.Variable(1.0), pg.Variable(4.0)
    with pg.GradientTape() as tape, pg.GradientTape() as other:
        y = Opaque(v) * w
    assert other.gradient(y, w) == 2
    with pytest.raises(LookupError, match=r"Opaque.*test_tape\.py.*RegisterGradient"):
        tape.gradient(y, v)
    pg.RegisterGradient("Opaque")(lambda op, g: g * op.outputs[0] / op.inputs[0])
    assert tape.gradient(y, v) == 8


def test_rules_off_the_path_are_not_called():
    calls = []
    v, w = pg.Variable(1.0), pg.Variable(2.0)
    with pg.GradientTape() as tape, pg.override_gradients({"Sin": lambda op, g: calls.append(1)}):
        y = pg.sin(v) + w
        pg.sin(w)
    assert tape.gradient(y, w) == 1
    assert not calls


def test_an_exception_in_the_block_or_in_a_rule_leaves_all_usable():
    v = pg.Variable(2.0)
    with pytest.raises(KeyError), pg.GradientTape() as tape:
        y = v * v
        raise KeyError
    assert tape.gradient(y, v) == 4
    with pg.GradientTape() as tape, pg.override_gradients({"Sin": lambda op, g: 1 / 0}):
        y = pg.sin(v)
    with pytest.raises(ZeroDivisionError, match="rule for Sin"):
        tape.gradient(y, v)
    assert derivative(pg.square, pg.constant(3.0)) == 6


@pytest.fixture
def no_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_tape_keeps_only_what_rules_read_and_frees_it_in_passing(no_gc):
    v, rectified, summed, alive = pg.Variable(np.ones(10)), [], [], []

    def count(op, g):
        alive.append(sum(ref() is not None for ref in rectified))
        return g

    with pg.GradientTape() as tape:
        with pg.override_gradients({"Identity": count}):
            x = pg.identity(v)
        for _ in range(50):
            x = pg.nn.relu(x)
            rectified.append(weakref.ref(x._buffer))
            x = x * 2 + v
            summed.append(weakref.ref(x._buffer))
    assert all(ref() is not None for ref in rectified)
    assert all(ref() is None for ref in summed[:-1])
    tape.gradient(x, v)
    assert alive == [0]


def test_training_leaves_no_garbage(no_gc):
    @pg.custom_gradient
    def doubled(x):
        return x * 2, lambda g: g * 2

    model, optimizer = (
        pg.Sequential([pg.layers.Dense(3, doubled), pg.layers.Dense(2)]),
        pg.optimizers.Adam(),
    )
    for step in range(4):
        if step == 2:
            gc.collect()
        with pg.GradientTape(persistent=bool(step % 2)) as tape:
            loss = pg.nn.sparse_softmax_cross_entropy_with_logits(
                [0, 1], model(pg.random.normal([2, 4]))
            )
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
    assert gc.collect() == 0


def test_a_long_tape_needs_no_recursion():
    v = pg.Variable(1.0)
    with pg.GradientTape() as tape:
        x = v
        for _ in range(20_000):
            x = x + v
    assert tape.gradient(x, v) == 20_001


def test_eight_threads_with_a_tape_each_get_their_own_gradients():
    shared, barrier = pg.Variable(2.0), threading.Barrier(8)

    def work(factor):
        found = set()
        for _ in range(20):
            with pg.GradientTape() as tape:
                y = shared * shared
                barrier.wait(60)
                y = y * factor
            found.add(float(tape.gradient(y, shared)))
        return found

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{4.0 * factor} for factor in range(8)]


def test_a_tape_records_only_in_its_thread_and_only_while_open():
    v = pg.Variable(2.0)

    async def later():
        return v * v

    async def main():
        with pg.GradientTape(persistent=True) as tape:
            threaded = await asyncio.to_thread(lambda: v * v)
            task = asyncio.create_task(later())
            here = v * v
        return [tape.gradient(y, v) for y in (threaded, await task, here)]

    assert asyncio.run(main()) == [None, None, 4.0]


STEPS = [
    lambda a, b: a + b,
    lambda a, b: pg.tanh(a * b),
    lambda a, b: pg.sin(a) - b,
    lambda a, b: a / (2 + pg.cos(b)),
    lambda a, b: pg.reduce_mean(a) * pg.sigmoid(b),
    lambda a, b: pg.nn.softmax(pg.stack([a + 0 * b, b + 0 * a]), 0)[0],
]


@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)),
        min_size=1,
        max_size=6,
    )
)
def test_random_programs_match_finite_differences(program):
    def run(*values):
        values = list(values)
        for step, a, b in program:
            values.append(step(values[a % len(values)], values[b % len(values)]))
        return values[-2:]

    check_gradients(run, np.array([[0.3], [-0.8]]), np.array([0.5, 1.1]), np.array(0.7))
