"""Functions under tapes and transforms, and the graphs that they give."""

import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad.errors import InvalidArgumentError, TracingError, TracingWarning
from plugrad.extend import PRIMITIVES, numpy_op

X = pg.constant([0.5, -1.0, 2.0])


def counted(body):
    runs = []
    return pg.function(lambda *args: runs.append(1) or body(*args), strict=True), runs


def taped(f, x, *others):
    with pg.GradientTape() as tape:
        tape.watch([x, *others])
        y = f(x)
    return tape.gradient(y, [x, *others])


def jacobian(f, x):
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.jacobian(y, x)


def pushed(f, x):
    with pg.autodiff.ForwardAccumulator(x, x * x) as forward:
        y = f(x)
    return forward.jvp(y)


@pytest.mark.parametrize(
    "use",
    [
        taped,
        jacobian,
        pushed,
        lambda f, x: taped(lambda x: taped(f, x)[0], x),
        lambda f, x: pushed(lambda x: taped(f, x)[0], x),
        lambda f, x: pg.vectorized_map(f, pg.stack([x, 2 * x])),
        lambda f, x: pg.vectorized_map(lambda x: taped(f, x), pg.stack([x, 2 * x])),
        lambda f, x: taped(pg.recompute_grad(lambda x: f(f(x))), x),
    ],
)
def test_a_function_replays_under_each_transform(use):
    w, x = pg.Variable(np.float64([1, 2, 3])), pg.cast(X, pg.float64)

    def body(x):
        y = pg.while_loop(lambda y: y[0] < 2, lambda y: y + pg.exp(x), [pg.nn.softmax(w * x)])[0]
        return pg.sin(y) * x

    f, runs = counted(body)
    counts = []
    for each in (x, x * 0.5, -x, x + 1):
        np.testing.assert_allclose(use(f, each), use(body, each), rtol=1e-9, atol=1e-12)
        counts.append(len(runs))
    assert counts == counts[:1] * 4


def test_sources_may_be_captured_tensors_and_other_results_or_stay_unconnected():
    c, unused = pg.constant(3.0), pg.Variable(1.0)
    f, runs = counted(lambda x: (h := x * (c + 1), h * h, unused * 2))
    for x in (1.0, 2.0, 3.0):
        with pg.GradientTape() as tape:
            tape.watch(c)
            h, y, _ = f(pg.constant(x))
        assert tape.gradient(y, [h, c, unused]) == [8 * x, 8 * x * x, None]
    assert len(runs) == 1


def test_a_forward_kernel_runs_once_for_a_value_and_its_gradient():
    ran = []
    Slow = numpy_op("Slow", family="elementwise")(lambda x: ran.append(1) or np.exp(x))
    pg.RegisterGradient("Slow")(lambda op, g: g * op.outputs[0])
    f = pg.function(lambda x: Slow(x) * 2, strict=True)
    for _ in range(3):
        np.testing.assert_allclose(taped(f, X)[0], 2 * np.exp(X), rtol=1e-6)
    assert len(ran) == 3


def test_a_custom_gradient_sees_each_calls_values_and_is_not_called_without_a_tape():
    asked = []

    @pg.custom_gradient
    def odd(x):
        return x * 2, lambda g: asked.append(1) or g * x

    f = pg.function(lambda x: odd(x + 1), strict=True)
    f(X), f(X)
    assert not asked
    for x in (X, 2 * X, 3 * X):
        np.testing.assert_array_equal(taped(f, x)[0], x + 1)


def test_a_rules_python_state_is_watched():
    scale = 1.0
    Same = numpy_op("Same", family="elementwise")(lambda x: x + 0)
    pg.RegisterGradient("Same")(lambda op, g: g * scale)
    f = pg.function(Same)
    for scale in (1.0, 2.0, 3.0):
        assert [taped(f, X)[0][0] for _ in range(2)] == [scale] * 2


def test_recompute_grad_inside_keeps_only_its_inputs():
    block = pg.recompute_grad(lambda x: pg.sin(pg.sin(pg.sin(x))))
    f = pg.function(block, strict=True)
    for x in (X, 2 * X):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        assert [len(record.outputs) for record in tape._records] == [1]
        np.testing.assert_allclose(tape.gradient(y, x), taped(block, x)[0], rtol=1e-6)


def test_what_runs_eagerly_under_a_tape_warns():
    penalties, tape = [], pg.GradientTape(persistent=True)
    collects = pg.function(lambda x: penalties.append(x * x) or x)
    watches = pg.function(lambda x: tape.watch(x) or x * 3)
    collects(X)
    with tape, pytest.warns(TracingWarning) as caught:
        tape.watch(X)
        ys = [watches(collects(X)) + penalties[-1] for _ in range(2)]
    assert ["keeps a tensor" in str(caught[0]), "tape from outside" in str(caught[1])] == [True] * 2
    np.testing.assert_array_equal(tape.gradient(ys[1], X), 3 + 2 * X)


def test_seventy_lengths_are_each_traced_once():
    f, runs = counted(pg.reduce_sum)
    with pytest.warns(TracingWarning, match="traced again"):
        assert [f(pg.ones([n])) for n in [*range(70)] * 3] == [*range(70)] * 3
    assert len(runs) == 70


def test_a_graph_takes_and_gives_variables_and_the_random_state():
    w = pg.Variable(2.0, name="w")
    f = pg.function(lambda x: w.assign_add(1.0) * x + pg.random.uniform([]))
    pg.random.set_seed(3)
    graph, (reads, writes) = f.graph(X), f.captures(X)
    assert [v.name for v in reads] == [v.name for v in writes] == ["w:0", "random state:0"]
    assert not any(node.op.stateful for node in graph.nodes)
    y, *assigned = graph(X, *reads)
    assert (w, assigned[0]) == (2, 3)
    np.testing.assert_array_equal(y, f(X))
    np.testing.assert_array_equal(assigned[1], reads[1])
    with pytest.raises(InvalidArgumentError, match="takes 3 inputs, not 1"):
        graph(X)


def test_a_graph_is_hashable_printable_differentiable_and_can_be_lowered():
    def body(x, k=2.0):
        return pg.cond(x[0] > 0, lambda: pg.nn.softmax(x) * k, lambda: pg.tanh(x))

    graph = pg.function(body).graph(X)
    assert isinstance(graph, pg.extend.Graph)
    assert len({graph, pg.function(body).graph(-X), pg.function(body).graph(X, 3.0)}) == 2
    assert "= Softmax(" in str(graph).partition("branches[1]:")[2]
    np.testing.assert_allclose(taped(graph, -X), taped(body, -X), rtol=1e-6)
    low = graph.lowered(keep=["Tanh"])
    inner = {node.op.name for each in low.nodes[-1].attrs["branches"] for node in each.nodes}
    assert inner - {*PRIMITIVES, "StopGradient", "Identity"} <= {"Tanh"} < inner
    np.testing.assert_allclose(low(X)[0], body(X), rtol=1e-6)
    with pytest.raises(TracingError, match="has no graph: it reads"):
        pg.function(lambda x: x * float(x[0])).graph(X)


def late_variable(wrap):
    scale = pg.Variable(1.0, trainable=False)
    f = wrap(pg.custom_gradient(lambda x: (x + 0, lambda g: scale * g)))

    def use(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        scale.assign_add(1.0)
        return tape.gradient(y, x)

    return use


def late_name(wrap):
    def body(h):
        h = pg.custom_gradient(lambda x: (x + 0, lambda g: g * h))(h)
        h = h * 3
        return h

    f = wrap(body)
    return lambda x: taped(f, x)


def stored_penalty(wrap):
    w, penalties = pg.constant(2.0), []
    f = wrap(lambda x: penalties.append(w * w) or x * w)
    return lambda x: taped(lambda x: f(x) + penalties[-1], x, w)[1]


def numpy_rule_recomputed(wrap):
    Same = numpy_op("Same", family="elementwise")(lambda x: x + 0)
    pg.RegisterGradient("Same")(lambda op, g: g * op.inputs[0].numpy())
    f = pg.recompute_grad(wrap(lambda x: pg.sin(Same(x))))
    return lambda x: taped(f, x)


@pytest.mark.parametrize("make", [late_variable, late_name, stored_penalty, numpy_rule_recomputed])
def test_what_only_an_outer_tape_minds_stays_right_and_only_warns(make):
    eager = make(lambda f: f)
    wanted = [eager(X * k) for k in (1, 2, 3)]
    traced = make(lambda f: pg.function(f, strict=True))
    with pytest.warns(TracingWarning, match="runs eagerly"):
        np.testing.assert_allclose([traced(X * k) for k in (1, 2, 3)], wanted, rtol=1e-6)


def test_a_tape_keeps_and_follows_no_more_of_a_replay_than_it_needs():
    NoRule = numpy_op("NoRule", family="elementwise")(lambda x: x + 0)
    f = pg.function(lambda x: (x + 1, pg.stop_gradient(x) * 2))
    for _ in range(3):
        with pg.GradientTape() as tape:
            tape.watch(X)
            y, constant = f(inner := X * 1)
            y *= NoRule(constant)
        inner = weakref.ref(inner)
        assert inner() is None
        np.testing.assert_array_equal(tape.gradient(y, X), 2 * X)


def test_overrides_around_a_gradient_reach_the_second_derivative():
    def slope(f, x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        with pg.override_gradients({"Cos": lambda op, g: g * 0}):
            return tape.gradient(y, x)

    f = pg.function(pg.sin)
    for _ in range(3):
        np.testing.assert_array_equal(taped(lambda x: slope(f, x), X)[0], [0, 0, 0])


def test_recompute_grad_repeats_the_draws_of_a_formula():
    Noisy = pg.extend.formula_op("Noisy")(lambda x: x * pg.random.normal(x.shape))
    with pg.GradientTape() as tape:
        tape.watch(x := pg.ones([3]))
        y = pg.recompute_grad(Noisy)(x)
    np.testing.assert_array_equal(tape.gradient(y, x), y)


def test_a_watched_tensor_that_a_formula_captures_has_its_gradient_in_a_replay_too():
    gain, x = pg.constant(2.0), pg.constant(3.0)
    amplify = pg.extend.formula_op("Amplify")(lambda x: x * gain)
    f = pg.function(lambda x: amplify(x), strict=True)
    for _ in range(3):
        with pg.GradientTape() as tape:
            tape.watch([x, gain])
            y = f(x)
        assert tape.gradient(y, gain) == 3
