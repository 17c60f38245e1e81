"""A Python value that a function reads without being passed it never goes stale."""

import collections
import dataclasses
import functools
import gc
import types
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad.errors import TracingWarning

ONE = pg.constant(1.0)
SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_a_global_that_a_called_function_reads_is_watched(monkeypatch):
    f = pg.function(lambda x: scaled(x) + 1)
    assert (f(ONE), f(ONE)) == (3, 3)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert f(ONE) == 6
    monkeypatch.setitem(globals(), "scaled", lambda x: -x)
    assert f(ONE) == 0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 2.0


class Shared:
    scale = 2.0


class Behind:
    _scale = 2.0

    @property
    def scale(self):
        return self._scale

    @scale.setter
    def scale(self, value):
        self._scale = value


def settings():
    module = types.ModuleType("settings")
    module.scale = 2.0
    return module


def apply(config, x):
    return x * config.scale


@pytest.mark.parametrize(
    "make",
    [
        lambda: types.SimpleNamespace(scale=2.0),
        lambda: type("Settings", (), {"scale": 2.0}),
        Slotted,
        Shared,
        Behind,
        settings,
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, pg.function, pg.recompute_grad, functools.partial])
def test_an_attribute_that_is_read_further_down_is_watched(make, wrap):
    config, runs = make(), []
    inner = wrap(lambda x: apply(config, x))
    f = pg.function(lambda x: (runs.append(1), inner(x))[1])
    assert (f(ONE), f(ONE), len(runs)) == (2, 2, 1)
    config.scale = 3.0
    assert (f(ONE), f(ONE), len(runs)) == (3, 3, 2)


def test_items_of_containers_and_small_arrays_are_watched():
    config, terms, array = {"scale": 2.0, "epoch": 0}, [ONE], np.zeros(2, "float32")
    runs = []

    @pg.function
    def f(x):
        runs.append(1)
        return pg.reduce_sum(x * config["scale"] * pg.add_n(terms) + array)

    assert f(ONE) == 4
    config["epoch"] = 1
    assert (f(ONE), len(runs)) == (4, 1)
    config["scale"] = 3.0
    assert f(ONE) == 6
    terms.append(ONE)
    assert f(ONE) == 12
    terms[0] = ONE * 2
    assert f(ONE) == 18
    array[0] = 100
    assert f(ONE) == 118


def test_a_name_that_is_given_another_variable_or_snapshot_is_noticed():
    first = v = pg.Variable(1.0)
    snapshot = v.read_value()
    f = pg.function(lambda: v * 10 + snapshot)
    assert f() == 11
    v = pg.Variable(2.0)
    assert f() == 21
    first.assign(5.0)
    snapshot = first.read_value()
    assert f() == 25


def test_freezing_a_layer_and_changing_an_optimizer_take_effect():
    def train(wrap):
        pg.random.set_seed(0)
        model = pg.Sequential([pg.layers.Dense(3), pg.layers.Dropout(0.0), pg.layers.Dense(1)])
        optimizer = pg.optimizers.SGD(0.1, momentum=0.5)

        @wrap
        def step(x):
            with pg.GradientTape() as tape:
                loss = pg.reduce_mean(model(x, training=True) ** 2)
            weights = model.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)

        for owner, name, value in [
            (model, "trainable", True),
            (model.layers[0], "trainable", False),
            (optimizer, "momentum", 0.9),
            (model.layers[1], "rate", 0.5),
            (model.layers[0], "activation", pg.tanh),
            (model, "trainable", True),
        ]:
            setattr(owner, name, value)
            for _ in range(3):
                step(pg.ones([4, 2]))
        return model.get_weights()

    for got, wanted in zip(train(pg.function), train(lambda step: step), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-6)


def test_what_the_body_counts_or_appends_spoils_no_other_trace():
    count, counts, log = 0, {"traces": 0}, []

    @pg.function
    def f(x):
        nonlocal count
        count += 1
        counts["traces"] += 1
        log.append(x * 2)
        return x

    for size in (1, 2, 1, 2):
        f(pg.ones([size]))
    assert (count, counts["traces"], len(log)) == (2, 2, 2)


def test_a_name_that_the_body_only_spells_or_assigns_is_not_watched(monkeypatch):
    class Trainer:
        runs = 0

        @pg.function
        def step(self, x):
            self.runs += 1
            self.size = x.shape[0]
            return {"SCALE": x.shape, "loss": x * 2}

    trainer = Trainer()
    for index in range(4):
        trainer.loss = trainer.step(pg.ones([index % 2]))["loss"]
        for name in ("SCALE", "shape"):
            monkeypatch.setitem(globals(), name, index)
    assert trainer.runs == 2


def test_a_result_that_a_called_layer_keeps_makes_the_function_run_eagerly():
    class Keeps(pg.layers.Layer):
        def call(self, inputs):
            self.last = inputs * 2
            return inputs

    layer = Keeps()
    f = pg.function(lambda x: layer(x))
    with pytest.warns(TracingWarning, match=r"stores a tensor in 'layer\.last'"):
        f(ONE), f(ONE * 3)
    assert layer.last == 6


def accumulate(state, x):
    state.total += x
    return state.total


def store(state, x):
    state.metrics["loss"] = x * 2
    return x


def decay(state, x):
    state.rate = state.rate * 0.5
    return x * state.rate


def swap(state, x):
    state.a, state.b = state.b, state.a
    return x * state.a


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (accumulate, "stores a tensor in 'state.total'"),
        (store, "stores a tensor in .*'loss'"),
        (decay, "reads 'state.rate' and changes it"),
        (swap, "reads 'state.a' and changes it"),
        (lambda state, x: x * next(state.batches), "iterator 'state.batches'"),
    ],
)
def test_a_body_that_moves_python_state_on_runs_eagerly(body, words):
    def results(wrap):
        state = types.SimpleNamespace(total=0.0, metrics={}, rate=ONE, batches=iter(range(9)))
        state.a, state.b = pg.Variable(1.0), pg.Variable(2.0)
        f = wrap(lambda x: body(state, x))
        return [f(ONE * n) for n in range(1, 6)], state.metrics

    with pytest.warns(TracingWarning, match=words):
        assert results(pg.function) == results(lambda f: f)


def test_a_flag_that_the_body_clears_acts_once():
    total, reset = pg.Variable(5.0), True

    @pg.function
    def add(x):
        nonlocal reset
        if reset:
            total.assign(0.0)
            reset = False
        return total.assign_add(x)

    assert [add(ONE) for _ in range(3)] == [1, 2, 3]
    reset = True
    assert [add(ONE) for _ in range(3)] == [1, 2, 3]


def test_defaults_sets_reloaded_code_and_a_dict_that_the_body_adds_to_are_watched():
    config, frozen, counts = {"beta": 1.0}, {"a"}, collections.Counter()

    def helper(x, *, config=config):
        return x * config.setdefault("gain", 1.0) * config["beta"]

    @pg.function
    def f(x):
        counts[x.shape] += 1
        return helper(x) + ("b" in frozen)

    assert [f(ONE), f(ONE[None]), f(ONE), counts.total()] == [1, 1, 1, 2]
    config["beta"] = 3.0
    assert f(ONE) == 3
    frozen ^= {"a", "b"}
    assert f(ONE) == 4
    helper.__code__ = (lambda x, *, config: -x).__code__
    assert f(ONE) == 0


def test_watching_runs_no_property_and_keeps_nothing_alive():
    class Net:
        def __init__(self):
            self.parts = types.SimpleNamespace(net=self, scale=[lambda x: x * self.two])
            self.two = 2

        @property
        def unused(self):
            raise AssertionError

        @pg.function
        def run(self, x):
            return self.parts.net.parts.scale[0](x) if x is not None else self.unused

    net = Net()
    assert (net.run(ONE), net.run(ONE)) == (2, 2)
    gone = weakref.ref(net)
    del net
    gc.collect()
    assert gone() is None


def test_a_variable_that_becomes_trainable_is_watched_by_an_older_function():
    w = pg.Variable(3.0, trainable=False)

    @pg.function
    def slope():
        with pg.GradientTape() as tape:
            y = w * w
        return tape.gradient(y, w)

    assert slope() is None
    w.trainable = True
    assert slope() == 6
