"""When a function is traced, replayed, or run eagerly."""

import collections
import dataclasses
import gc
import inspect
import pickle
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad._graph import decorator
from plugrad.errors import TracingError, TracingWarning
from plugrad.extend import Plugin, Spec, formula_op, numpy_op
from support.toy_device import Toy


def counted(body, **options):
    """The traced function, and a list that grows each time that its Python code runs."""
    runs = []
    return pg.function(
        lambda *args, **kwargs: (runs.append(1), body(*args, **kwargs))[1], **options
    ), runs


def slope(f, x):
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


ONE, TWO = pg.constant(1.0), pg.constant(2.0)


def test_there_is_one_trace_for_each_signature(register):
    register(Toy())
    f, runs = counted(lambda x, factor: x * factor)
    calls = [(ONE, 2), (pg.ones(2), 2), (np.ones(()), 2), (ONE.to("toy"), 2), (ONE, 3)]
    for x, factor in calls:
        for scale in (1, 5, 7):
            assert (
                f(np.asarray(x * scale) if type(x) is np.ndarray else x * scale, factor).numpy()
                == scale * factor
            ).all()
    assert len(runs) == len(calls)


def test_python_values_that_compare_equal_are_told_apart():
    f = pg.function(lambda value: repr(value))
    assert [f(value) for value in (1, 1.0, True, 0.0, -0.0)] == ["1", "1.0", "True", "0.0", "-0.0"]


def test_nests_and_dataclasses_go_in_and_nests_come_out():
    Pair = collections.namedtuple("Pair", "a b")
    Config = dataclasses.make_dataclass("Config", ["x", "scale"])

    @pg.function
    def f(parts, config):
        return {"sum": Pair(parts["p"][0] + config.x * config.scale, None), "label": "text"}

    config = Config(ONE, 10)
    for config.x, config.scale in ((ONE, 10), (TWO, 10), (TWO, 100)):
        assert f({"p": [ONE]}, config=config) == {
            "sum": (1 + config.x * config.scale, None),
            "label": "text",
        }


def test_an_argument_is_not_confused_with_another_or_with_a_captured_tensor():
    f = pg.function(lambda a, b: a - b * 10 + ONE * 100)
    assert [f(ONE, ONE), f(TWO, ONE), f(ONE, TWO), f(TWO, TWO)] == [91, 92, 81, 82]
    g = pg.function(lambda a, b: slope(lambda x: x * b, a))
    assert [g(TWO, TWO), g(TWO, TWO + 0), g(TWO, TWO)] == [4, 2, 4]


def test_variables_are_read_and_written_in_order_and_results_are_snapshots():
    v = pg.Variable(1.0)

    @pg.function
    def bump(x):
        before = v * x
        v.assign_add(x)
        return before, v * x, v.assign(v * 2)

    first, second = bump(TWO), bump(ONE)
    v.assign(10.0)
    assert (first, second, bump(ONE), v) == ((2, 6, 6), (6, 7, 14), (10, 11, 22), 22)


def test_variables_as_arguments_go_by_identity():
    a, b, f = pg.Variable(1.0), pg.Variable(10.0), pg.function(lambda v: v.assign_add(1.0))
    assert [f(a), f(b), f(a), f(b)] == [2, 11, 3, 12]


def test_a_training_step_with_dropout_is_traced_once_and_equals_eager():
    def train(wrap):
        pg.random.set_seed(3)
        model, optimizer = (
            pg.Sequential([pg.layers.Dense(8, "tanh"), pg.layers.Dense(3)]),
            pg.optimizers.Adam(0.1),
        )

        def step(x, y):
            with pg.GradientTape() as tape:
                loss = pg.nn.sparse_softmax_cross_entropy_with_logits(
                    y, model(pg.nn.dropout(x, 0.2))
                )
            optimizer.apply_gradients(
                zip(tape.gradient(loss, model.variables), model.variables, strict=True)
            )

        step, runs = wrap(step)
        for index in range(5):
            optimizer.learning_rate = 0.1 / (1 + index)
            step(pg.random.normal([6, 4]), np.arange(6) % 3)
        return model.get_weights(), len(runs)

    (traced, count), (eager, _) = train(counted), train(lambda step: (step, []))
    assert count == 1
    for got, wanted in zip(traced, eager, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-6)


def test_random_ops_draw_afresh_and_keep_their_order_even_when_unused():
    def draw():
        pg.random.normal([2])
        return pg.random.normal([2]) - pg.random.normal([2])

    eager = [draw().numpy().tolist() for _ in range(3)]
    pg.random.set_seed(0)
    traced = pg.function(draw)
    assert [traced().numpy().tolist() for _ in range(3)] == eager


def test_what_only_the_first_call_does_is_not_replayed():
    state = []

    @pg.function
    def count():
        if not state:
            state.append(pg.Variable(0))
            state[0].assign(100)
        return state[0].assign_add(1)

    assert [count() for _ in range(4)] == [101, 102, 103, 104]


def threaded(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: x * 2).result() + 0


WEIGHT, TAPE = pg.Variable(3.0), pg.GradientTape()


def on_an_outer_tape(x):
    with TAPE:
        return x * WEIGHT


def catching(x):
    try:
        return pg.gather(pg.stack([x, x]), pg.cast(3 - x, pg.int32))
    except IndexError:
        return x * 0


UNTRACEABLE = [
    (lambda x: x if x > 1.5 else -x, "reads a tensor's value at"),
    (lambda x: x * x.numpy(), "reads a tensor's value at"),
    (lambda x: x * float(WEIGHT), "reads a tensor's value at"),
    (lambda x: pg.reduce_sum(pg.zeros([pg.cast(x, pg.int32)]) + 1), "reads a tensor's value at"),
    (lambda x: pg.reduce_sum(pg.range(3.0)[pg.range(3.0) < x]), "depends on data, at"),
    (lambda x: pg.cond(x > 1.5, lambda: x, lambda: -x * x.numpy()), "reads a tensor's value at"),
    (
        lambda x: pg.while_loop(lambda y: y < 5, lambda y: y + float(x), [x])[0],
        "reads a tensor's value at",
    ),
    (lambda x: x + pg.numpy_function(lambda: 1.0, [], pg.float32), "numpy_function at"),
    (lambda x: (pg.random.set_seed(1), x * pg.random.normal([]))[1], "random seed at"),
    (lambda x: pg.Variable(1.0).assign_add(x) + 0, "makes a variable in each call at"),
    (
        lambda x: pg.layers.Dense(1, kernel_initializer="ones")(x[None, None])[0, 0],
        "makes variables",
    ),
    (threaded, "another thread"),
    (catching, "catches an error from Gather"),
    (on_an_outer_tape, "tape that outlives"),
]


@pytest.mark.parametrize(("body", "words"), UNTRACEABLE)
def test_what_a_replay_would_get_wrong_runs_eagerly_with_one_warning(body, words):
    f = pg.function(body)
    with pytest.warns(TracingWarning, match=words) as caught:
        results = [float(f(x)) for x in (ONE, TWO, ONE, TWO)]
    assert results == [float(body(x)) for x in (ONE, TWO, ONE, TWO)]
    assert len(caught) == 1
    if words.endswith(" at"):
        assert f"{__file__}:{inspect.getsourcelines(body)[1]}" in str(caught[0].message)
    strict = pg.function(body, strict=True)
    with pytest.raises(TracingError, match=words):
        strict(ONE), strict(ONE)


def test_a_result_that_is_no_tensor_or_plain_value_runs_eagerly():
    f = pg.function(lambda x: collections.deque([x * 2]))
    with pytest.warns(TracingWarning, match="returns a deque"):
        assert [f(ONE)[0], f(TWO)[0]] == [2, 4]


def test_falling_back_repeats_no_assignment_and_strict_undoes_them():
    v = pg.Variable(0.0)

    def body(x):
        v.assign_add(1.0)
        return x if x > 0 else -x

    with pytest.raises(TracingError):
        pg.function(body, strict=True)(ONE)
    with pytest.warns(TracingWarning):
        pg.function(body)(ONE)
    assert v == 1


def test_reading_shapes_and_constants_is_traceable():
    f, runs = counted(lambda x: pg.reshape(x, [pg.shape(x)[0] * 2, -1]) * float(TWO), strict=True)
    assert [f(pg.fill([2, 2], value)).numpy().tolist() for value in (1.0, 2.0)] == [
        [[2]] * 4,
        [[4]] * 4,
    ]
    assert len(runs) == 1


def test_a_replay_that_fails_raises_the_eager_error_and_changes_no_variable():
    v = pg.Variable(0.0)
    f = pg.function(lambda i: (v.assign_add(1.0), pg.gather(pg.stack([v, v]), i)))
    f(pg.constant(0))
    with pytest.raises(IndexError, match="Gather"):
        f(pg.constant(5))
    assert v == 1


def test_tapes_outside_see_through_it_and_functions_nest():
    inner = pg.function(lambda x: x * x)
    outer, runs = counted(lambda x: inner(x) * x)
    assert (outer(TWO), outer(ONE), len(runs)) == (8, 1, 1)
    assert (slope(outer, TWO), slope(lambda x: slope(outer, x), TWO)) == (12, 12)


def test_opaque_and_stateful_ops_are_called_in_order():
    log, v = [], pg.Variable(0.0)
    Log = numpy_op("Note", stateful=True)(
        lambda x: log.append((float(x), float(v._value._buffer))) or x
    )
    Halve = numpy_op("Halve")(lambda x: x / 2)
    Peek = formula_op("Peek")(lambda x: x if x > 1.5 else -x)
    f, runs = counted(lambda x: (Log(x), v.assign(Halve(x)), Log(x), Peek(x))[-1])
    assert (f(ONE), f(TWO), len(runs)) == (-1, 2, 1)
    assert log == [(1, 0), (1, 0.5), (2, 0.5), (2, 1)]


def test_an_op_with_a_data_dependent_shape_runs_eagerly():
    Unique = numpy_op("Unique", data_dependent=True, infer=lambda x: Spec((None,), x.dtype))(
        lambda x: np.unique(x)
    )
    f = pg.function(lambda x: Unique(x) * 2)
    with pytest.warns(TracingWarning, match="Unique"):
        assert [len(f(np.array(x))) for x in ([1.0, 1.0], [1.0, 2.0])] == [1, 2]


def test_no_stale_trace_survives_a_change_of_rules_kernels_or_device(register):
    f = pg.function(lambda x: slope(lambda y: pg.sin(y) * 2, x))
    zero = pg.constant(0.0)
    assert (f(zero), f(zero)) == (2, 2)
    with pg.override_gradients({"Sin": lambda op, g: g * 3}):
        assert (f(zero), f(zero)) == (6, 6)
    assert f(zero) == 2
    register(Plugin()).kernel("Cos")(lambda x: x + 5)
    assert (f(zero), f(zero)) == (10, 10)
    pg.RegisterGradient("Sin")(lambda op, g: g * 7)
    register(Toy())
    assert (f(zero), f(zero)) == (14, 14)
    g = pg.function(pg.exp)
    assert g(zero).device == "cpu"
    with pg.device("toy"):
        assert g(zero).device == "toy:0"


def test_the_tools_see_each_op():
    f = pg.function(lambda x: pg.sqrt(x - 2) * 3)
    assert (f(TWO), f(TWO)) == (0, 0)
    with pg.profile() as p:
        f(TWO)
    assert {row["op"] for row in p.rows()} == {"Sub", "Sqrt", "Mul"}
    with pytest.raises(FloatingPointError, match="Sqrt"), pg.debugging.check_numerics():
        f(ONE)


def test_steady_retracing_warns_once_with_the_cause_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(decorator, "_MOST_BYTES", 1 << 20)
    f = pg.function(lambda x, step: x * step)
    with pytest.warns(TracingWarning, match="changed from 5 to 6") as caught:
        assert [f(ONE, step) for step in range(200)] == list(range(200))
    assert len(caught) == 1
    assert 32 < len(f._entries) < 64
    assert f(TWO, 199) == 398


def test_each_instance_has_its_own_traces_which_do_not_keep_it_alive():
    class Counter(pg.Module):
        def __init__(self, step):
            self.step, self.total = step, pg.Variable(0)

        @pg.function
        def bump(self):
            return self.total.assign_add(self.step)

    for step in range(1, 20):
        counter = Counter(step)
        assert [counter.bump(), counter.bump()] == [step, 2 * step]
    gone = weakref.ref(counter.total)
    del counter
    gc.collect()
    assert gone() is None


def test_a_layers_mode_is_part_of_the_signature():
    class Mode(pg.layers.Layer):
        def call(self, inputs, training=False):
            return inputs + training

    class Net(pg.keras.Model):
        inner = Mode()

        @pg.function
        def call(self, inputs):
            return self.inner(inputs)

    net = Net()
    assert [net(ONE, training=mode) for mode in (True, False, True, False)] == [2, 1, 2, 1]


def test_threads_may_share_a_function():
    f = pg.function(lambda x: slope(lambda y: y * y * y, x))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: float(f(pg.constant(float(n)))), range(200)))
    assert results == [3 * n * n for n in range(200)]


def test_cond_returns_a_sequence_of_one_as_it_is():
    assert pg.cond(pg.constant(True), lambda: [1], lambda: [2]) == [1]
    assert pg.cond(pg.constant(False), lambda: (1,), lambda: (2,)) == (2,)


def test_while_loop_keeps_its_structure_and_limit():
    count, found = pg.while_loop(
        lambda i, d: True,
        lambda i, d: (i + 1, {"x": d["x"] * 2}),
        (0, {"x": 1.0}),
        maximum_iterations=3,
    )
    assert (count, found) == (3, {"x": 8})
    with pytest.raises(ValueError, match="differ"):
        pg.while_loop(lambda i: True, lambda i: (i, i), [0])


def test_transforms_inside_are_replayed_with_fresh_random_draws():
    w = pg.Variable(pg.eye(3) + 0.5)
    block = pg.recompute_grad(lambda x: pg.nn.dropout(pg.tanh(x @ w), 0.5))

    def body(x):
        with pg.autodiff.ForwardAccumulator(x, x) as forward, pg.GradientTape() as tape:
            y = pg.tanh(x @ w)
        with pg.GradientTape() as other:
            z = block(x)
        rows = pg.vectorized_map(pg.grad(lambda row: pg.reduce_sum(pg.sin(row))), x)
        return forward.jvp(y), tape.jacobian(y, w), other.gradient(z, w), rows

    def results(f):
        pg.random.set_seed(0)
        return pg.nest.flatten([f(pg.random.normal([2, 3])) for _ in range(3)])

    traced = pg.function(body, strict=True, jit_compile=False)
    for got, wanted in zip(results(traced), results(body), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_tape_from_outside_gives_its_gradients():
    f = pg.function(lambda tape, y: tape.gradient(y, WEIGHT))
    for factor in (1.0, 2.0):
        with pg.GradientTape() as tape:
            y = WEIGHT * WEIGHT * factor
        with warnings.catch_warnings(action="ignore", category=TracingWarning):
            assert f(tape, y) == 6 * factor


def test_an_argument_that_is_also_captured_has_its_eager_gradient():
    f = pg.function(lambda x: slope(lambda y: y * TWO, x))
    assert [f(x) for x in (TWO + 0, TWO, TWO + 1, TWO)] == [2, 4, 2, 4]


def test_changes_to_a_container_argument_reach_the_caller():
    @pg.function
    def f(state, x):
        state["h"][0] = state["h"][0] + x

    inner = [ONE, np.ones(1)]
    state = {"h": inner}
    with pytest.warns(TracingWarning, match="changes a list"):
        for _ in range(3):
            f(state, ONE)
    assert state["h"] is inner and inner[0] == 4 and type(inner[1]) is np.ndarray


def test_all_attributes_of_plain_data_count_and_other_containers_run_eagerly():
    f = pg.function(lambda batch: batch.x * 2)
    batch = types.SimpleNamespace()
    assert [f(batch) for batch.x in (ONE, TWO)] == [2, 4]
    g, queue = pg.function(lambda queue: queue[-1] * 2), collections.deque()
    with pytest.warns(TracingWarning, match="deque"):
        assert [g(queue) for x in (ONE, TWO) if not queue.append(x)] == [2, 4]


def test_named_numbers_and_tensors_are_watched_but_a_count_of_traces_is_no_change():
    class Net:
        def __init__(self):
            self.scale, self.traces, self.h = 2.0, 0, ONE

        @pg.function
        def scaled(self, x):
            self.traces += 1
            return x * self.scale + offset

        @pg.function
        def accumulate(self, x):
            self.h = self.h + x
            return self.h

    net, offset = Net(), ONE + 0
    assert (net.scaled(ONE), net.scaled(TWO), net.traces) == (3, 5, 1)
    net.scale = 10.0
    assert net.scaled(ONE) == 11
    offset = TWO + 0
    assert (net.scaled(ONE), net.scaled(ONE), net.traces) == (12, 12, 3)
    with pytest.warns(TracingWarning, match="stores a tensor in 'h'"):
        assert [net.accumulate(ONE) for _ in range(3)] == [2, 3, 4]


def test_additions_from_several_threads_all_count():
    v, x = pg.Variable(0), pg.ones([100, 100])
    f = pg.function(lambda x: (v.assign_add(1), x @ x))
    f(x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(f, [x] * 200))
    assert v == 201


def test_it_works_under_vectorized_map_as_any_kind_of_method_and_around_a_layer():
    class Holder(pg.Module):
        double = pg.function(staticmethod(lambda x: x * 2))
        named = pg.function(classmethod(lambda cls, x: (cls.__name__, x)))

    holder = Holder()
    holder.layer = pg.function(pg.layers.Dense(2))
    holder.layer(pg.ones([1, 1]))
    assert len(holder.trainable_variables) == 2
    assert holder.named(ONE) == ("Holder", 1)
    assert pg.vectorized_map(holder.double, pg.ones([2])).numpy().tolist() == [2, 2]
    assert pickle.loads(pickle.dumps(pg.function(pg.exp)))(pg.constant(0.0)) == 1


def test_explain_leaves_the_random_stream_alone():
    class Noise:
        @pg.function
        def draw(self, count):
            return pg.random.normal([count])

    noise, first = Noise(), pg.random.normal([1])
    pg.random.set_seed(0)
    assert "RandomKey" in noise.draw.explain(1)
    assert noise.draw(1) == first


def test_the_repr_of_a_traced_tensor_shows_no_values_and_ends_no_trace():
    shown = pg.function(lambda x: (repr(x), repr(pg.constant(7))), strict=True)(pg.constant(5))
    assert shown[0] == "Tensor(<traced>, shape=(), dtype=int32, device=cpu)"
    assert shown[1] == repr(pg.constant(7)) == str(pg.constant(7))
