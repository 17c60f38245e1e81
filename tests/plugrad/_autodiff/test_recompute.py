import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad_core.types import caches
from support.foreign_ops import values, vjp


@pg.custom_gradient
def scaled_gradient(x, scale):
    return x, lambda upstream: (upstream * scale, None)


def test_the_tape_keeps_no_intermediate_value():
    inner, x = [], pg.Variable(values(3))

    @pg.recompute_grad
    def block(x):
        inner.append(weakref.ref(hidden := pg.exp(x)))
        return pg.sin(hidden)

    with pg.GradientTape() as tape:
        y = block(x)
    assert [each() for each in inner] == [None]
    assert "PreventGradient" not in tape.to_dot()
    assert_allclose(tape.gradient(y, x), np.cos(np.exp(x)) * np.exp(x))
    assert len(inner) == 2


def test_random_draws_are_replayed_and_later_ones_undisturbed():
    def run(decorate):
        pg.random.set_seed(1)
        noisy = decorate(lambda x: x * x * pg.random.normal([3]))
        twice = decorate(lambda x: noisy(noisy(x)))
        gradients = vjp(lambda xs: pg.vectorized_map(twice, xs) + twice(xs), pg.ones([2, 3]))
        return gradients, pg.random.normal([2, 3])

    assert_allclose(run(pg.recompute_grad), run(lambda f: f), rtol=1e-5)


def test_variables_keep_their_values_and_assignments_are_not_repeated():
    w, x = pg.Variable(2.0), pg.Variable(3.0)

    @pg.recompute_grad
    def block(x):
        y = w * x
        w.assign_add(1.0)
        return y * w

    with pg.GradientTape() as tape:
        y = block(x)
    w.assign(100.0)
    assert_allclose(tape.gradient(y, [x, w]), [6, 15])
    assert w == 100


def test_captured_tensors_keywords_and_nests_get_gradients():
    a, b, c = pg.constant(2.0), pg.constant(3.0), pg.constant(5.0)
    with pg.GradientTape() as tape:
        tape.watch([a, b, c])
        d, items = a * a, [b]
        block = pg.recompute_grad(lambda items, *, k: {"y": sum(items) * d * k, "a": a, "n": 1})
        result = block(items, k=c)
        items.append(c)
    assert result["n"] == 1
    assert_allclose(tape.gradient([result["y"], result["a"]], [a, b, c]), [61, 20, 12])


def test_variables_may_be_made_in_the_first_call():
    layer, own = pg.layers.Dense(2), []

    def f(x):
        own[:] = own or [pg.Variable(pg.random.normal([2]))]
        return pg.tanh(layer(x) * own[0] * pg.random.normal([], stddev=0.0, mean=2.0))

    found = []
    for each in (pg.recompute_grad(f), f):
        with pg.GradientTape() as tape:
            y = each(pg.ones([1, 3]))
        found.append(tape.gradient(y, [*layer.trainable_variables, *own]))
    for got, wanted in zip(*found, strict=True):
        assert_allclose(got, wanted)


def test_overrides_and_the_training_flag_are_those_of_the_first_call():
    class Scale(pg.layers.Layer):
        def call(self, x, training=False):
            return pg.round(x) * (2.0 if training else 1.0)

    def f(x):
        with pg.override_gradients({"Round": lambda op, g: g}):
            return pg.Sequential([pg.recompute_grad(Scale())])(x, training=True)

    assert vjp(f, 1.3) == 2


def test_a_stateful_op_is_replayed_and_keeps_its_rule():
    counts = iter(range(2, 9))
    op = pg.extend.numpy_op("Counted", stateful=True)(lambda x: x * next(counts))
    pg.RegisterGradient(op)(lambda op, g: g * op.outputs[0] / op.inputs[0])
    assert_allclose(vjp(pg.recompute_grad(lambda x: op(x) ** 2), 3.0), 24)


def test_a_numpy_function_is_called_again():
    @pg.custom_gradient
    def exp(x):
        y = pg.numpy_function(np.exp, [x], pg.float32)
        return y, lambda g: g * y

    assert_allclose(vjp(pg.recompute_grad(exp), 1.0), np.e, rtol=1e-6)
    with pytest.raises(RuntimeError, match="random seed"):
        vjp(pg.recompute_grad(lambda x: pg.random.set_seed(0)), 1.0)


@pytest.mark.parametrize("make", [pg.Variable, pg.constant])
def test_a_function_that_changes_between_the_calls_is_refused(make):
    weights, x = [make(2.0), make(3.0)], pg.constant(1.0)
    with pg.GradientTape() as tape:
        tape.watch(weights)
        for w in weights:
            x = pg.recompute_grad(lambda x: x * w)(x)  # noqa: B023
    with pytest.raises(RuntimeError, match="the same when it is called again"):
        tape.gradient(x, weights)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, k: x * float(-k),
        lambda x, k: x * np.full(2, k, "f"),
        lambda x, k: x * pg.constant([1.0, k]),
        lambda x, k: pg.reduce_sum(pg.stack([x, x * x]), -k),
        lambda x, k: pg.sin(x) if k == 1 else pg.cos(x),
        lambda x, k: x * pg.random.normal([2], stddev=k),
        lambda x, k: x * pg.numpy_function(lambda: np.float32(k), [], pg.float32),
        lambda x, k: x * np.random.default_rng().random(),
        scaled_gradient,
        lambda x, k: scaled_gradient(x, pg.constant(float(k))),
        lambda x, k: pg.vectorized_map(lambda row: scaled_gradient(row, k), x),
    ],
)
def test_a_python_value_that_changes_between_the_calls_is_refused(use):
    y = x = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        for k in (1, 2):
            y = pg.recompute_grad(lambda x: use(x, k))(y)  # noqa: B023
    with pytest.raises(RuntimeError, match="used other numbers"):
        tape.gradient(y, x)


def test_equal_constants_a_cache_and_what_is_only_logged_are_no_change():
    cache, log = [], []

    def f(x):
        cache[:] = cache or [pg.exp(pg.constant(0.0))]
        log.append(x * len(log))
        caches.drop()  # The second call gets new literals.
        return x * 2 * np.array(3, "f") * cache[0]

    assert vjp(pg.recompute_grad(f), 1.0) == 6


def test_a_gradient_function_may_count_its_calls():
    calls = 0

    @pg.custom_gradient
    def counted(x):
        def gradient(upstream):
            nonlocal calls
            calls += 1
            return upstream

        return x, gradient

    block = pg.recompute_grad(counted)
    assert (vjp(lambda x: block(block(x)), 1.0), calls) == (1, 2)


def test_explain_names_the_call_or_a_line_that_leaves_through_numpy():
    def stopped(x):
        return pg.stop_gradient(x) * 2

    x = pg.Variable(1.0)
    for f, words in [
        (stopped, "through recompute_grad at"),
        (lambda x: pg.exp(np.sin(x)), "NumPy"),
    ]:
        with pg.GradientTape() as tape:
            y = pg.recompute_grad(f)(x * 2)
        assert tape.gradient(y, x) is None
        assert words in tape.explain(y, x)


@pytest.mark.parametrize("around", [lambda f, x: f(x), pg.vectorized_map, vjp])
@pytest.mark.parametrize("way", ["stored", "stored and returned", "in an object"])
def test_a_gradient_through_a_tensor_that_was_not_returned_is_refused(around, way):
    kept = SimpleNamespace()

    @pg.recompute_grad
    def block(x):
        kept.penalty = x * x
        return {"stored": x * 3, "stored and returned": kept.penalty, "in an object": kept}[way]

    def loss(x):
        block(x)
        return x + kept.penalty

    with pytest.raises(LookupError, match="under recompute_grad and stored"):
        vjp(lambda x: around(loss, x), values(3))


def test_a_stored_tensor_that_needs_no_gradient_is_allowed_and_not_kept():
    kept, x, scale = {}, pg.Variable(2.0), pg.Variable(5.0)

    @pg.recompute_grad
    def block(x):
        kept.update(logged=x * x, cut=pg.stop_gradient(x), flat=pg.floor(x), other=scale * 2)
        return x * 3

    with pg.GradientTape() as tape:
        y = block(x) * kept["cut"] * kept["flat"] * kept["other"]
    logged = weakref.ref(kept.pop("logged"))
    assert logged() is None
    assert tape.gradient(y, x) == 120


def test_a_tape_from_outside_cannot_be_paused_or_asked_inside():
    def paused(x):
        with tape.stop_recording():
            constant = x * x
        return x * constant

    x = pg.Variable(2.0)
    with pg.GradientTape(persistent=True) as tape:
        with pytest.raises(RuntimeError, match="stop_gradient"):
            pg.recompute_grad(paused)(x)
        with pytest.raises(RuntimeError, match="open a tape there"):
            pg.recompute_grad(lambda x: tape.gradient(x * x, x, None, "zero"))(x)
        with tape.stop_recording():
            pg.recompute_grad(pg.sin)(x)
        y = pg.recompute_grad(pg.grad(pg.square))(x)
    assert tape.gradient(y, x) == 2


@pytest.mark.parametrize(
    "inner", [lambda x: scaled_gradient(x, 1.0) ** 2, pg.recompute_grad(pg.square)]
)
def test_vectorising_inside_is_no_change_between_the_calls(inner):
    @pg.recompute_grad
    def block(x):
        return pg.vectorized_map(lambda factor: inner(x) * factor, pg.constant([1.0, 2.0]))

    assert vjp(block, 5.0) == 30
