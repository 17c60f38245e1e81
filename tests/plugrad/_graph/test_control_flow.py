"""Branches and loops: what they give, what is traced once, and what falls back."""

import _thread
import signal
import sys
import threading

import numpy as np
import pytest

import plugrad as pg
from plugrad._graph.executable import executable
from plugrad.errors import InvalidArgumentError, TracingWarning
from plugrad.extend import formula_op, numpy_op
from support.requirements import need
from support.toy_device import Toy

XS = np.float32([1, 2, 3, 4])


def names(graph):
    return [node.op.name for node in graph.nodes]


@pytest.fixture(params=["cpu", "opencl:0", "toy:0"])
def device(request, register):
    register(Toy())
    need(request.param in pg.devices(), request.param)
    with pg.device(request.param):
        yield


def in_array(xs):
    def body(i, array):
        return i + 1, array.write(i, array.read(i - 1) + xs[i])

    first = pg.TensorArray(pg.float32, 4).write(0, xs[0])
    return pg.while_loop(lambda i, _: i < 4, body, (1, first))[1].stack()


def nested_state(xs):
    def step(state, row):
        return {"sum": state["sum"] + row[0], "count": state["count"] + 1}

    found = pg.scan(step, (xs, xs), {"sum": 0.0, "count": 0})
    return found["sum"] / pg.cast(found["count"], pg.float32)


def limited(xs):
    return pg.while_loop(lambda i: xs[i] > 0, lambda i: i + 1, [0], maximum_iterations=4)[0]


@pytest.mark.parametrize(
    ("f", "wanted"),
    [
        (lambda xs: pg.scan(lambda a, x: a * 2 + x, xs), [1, 4, 11, 26]),
        (lambda xs: pg.scan(lambda a, x: a * 2 + x, xs, reverse=True), [49, 24, 11, 4]),
        (lambda xs: pg.scan(lambda a, x: a + x, xs[:1]), [1]),
        (lambda xs: pg.scan(lambda a, x: a + x, xs[:0], 1.0), np.zeros(0)),
        (lambda xs: pg.foldl(lambda a, x: a * 10 + x, xs), 1234),
        (lambda xs: pg.foldr(lambda a, x: a * 10 + x, xs, 5.0), 54321),
        (lambda xs: pg.map_fn(lambda x: x > 2, xs, fn_output_signature=pg.bool), [0, 0, 1, 1]),
        (lambda xs: pg.map_fn(lambda x: pg.stack([x, x]), xs[:0]), np.zeros((0, 2))),
        (lambda xs: pg.case([(xs[0] > 1, lambda: 1), (xs[1] > 1, lambda: [2][0])], lambda: 3), 2),
        (lambda xs: pg.switch_case(pg.cast(-xs[0], pg.int32), {1: lambda: 7, 0: lambda: 8}), 7),
        (lambda xs: pg.cond(xs[:1], lambda: xs[3], lambda: 0), 4),
        (in_array, [1, 3, 6, 10]),
        (nested_state, [1, 1.5, 2, 2.5]),
        (limited, 4),
        (
            lambda xs: pg.while_loop(
                lambda x: x < 99,
                lambda x: x * 2,
                [xs[0]],
                maximum_iterations=pg.cast(xs[2], pg.int32),
            )[0],
            8,
        ),
        (lambda xs: xs[0] / pg.cond(xs[0] > 0, lambda: 0.0, lambda: -0.0), np.inf),
    ],
)
def test_values_eagerly_and_replayed(f, wanted, device):
    traced = pg.function(f, strict=True)
    for call in (f, traced, traced):
        got = np.asarray(call(pg.constant(XS)))
        assert got.shape == np.shape(wanted)
        np.testing.assert_array_equal(got, wanted)


def test_gradients_state_and_draws_in_loops_on_each_device(device):
    w, total = pg.Variable(0.5), pg.Variable([0.0, 0.0], trainable=False)

    def f(xs):
        def step(h, x):
            total[1].assign(total[1] + x)
            noise = pg.random.uniform([])
            return pg.while_loop(lambda y: y < x, lambda y: y + w * noise + 0.5, [h * w])[0]

        with pg.GradientTape() as tape:
            ys = pg.scan(step, xs, 1.0)
        return ys, tape.gradient(ys, w)

    traced, found = pg.function(f, strict=True), []
    for call in (f, traced, traced):
        pg.random.set_seed(1)
        found.append(np.hstack(call(pg.constant(XS))))
    np.testing.assert_allclose(found[1:], found[:1] * 2, rtol=1e-6)
    assert total.numpy().tolist() == [0, 30]


def test_the_graph_of_a_scan_does_not_grow_with_its_length():
    runs = []

    @pg.function
    def f(xs):
        return pg.scan(lambda a, x: runs.append(1) or pg.tanh(a + x), xs, 0.0)

    short, long = f.graph(pg.ones([10])), f.graph(pg.ones([10_000]))
    assert names(short) == names(long) == ["Scan"]
    assert short.nodes[0].attrs["body"] == long.nodes[0].attrs["body"]
    assert len(runs) == 2


@pytest.mark.parametrize("late_read", [False, True])
@pytest.mark.parametrize("rows", [4, 16])
def test_rows_are_written_in_place_unless_the_old_ones_are_needed(rows, late_read):
    def f(xs):
        def body(i, array, total):
            new = array.write(i, array.read(i) * xs[i] * xs[3 - i])
            return i + 1, new, total + (array if late_read else new).read(3 - i)

        with pg.GradientTape() as tape:
            tape.watch(xs)
            first = pg.TensorArray(pg.float32, rows).unstack(xs)
            _, array, total = pg.while_loop(lambda i, *_: i < 4, body, (0, first, 0.0))
            y = array.stack() + total
        return y, tape.gradient(y, xs)

    traced, xs = pg.function(f, strict=True), pg.constant(np.resize(XS, rows), pg.float32)
    np.testing.assert_array_equal([traced(xs), traced(xs)], [f(xs)] * 2)
    np.testing.assert_array_equal(xs, np.resize(XS, rows))
    attrs = next(n.attrs for n in traced.graph(xs).nodes if n.op.name == "WhileGrad")
    assert executable(attrs["body"], attrs["carries"]).overwrites == ([] if late_read else [2])
    assert len(attrs["places"]) - 1 in executable(attrs["backward"], 3).overwrites


def test_a_body_may_count_its_traces():
    traces, by_name = 0, {"step": 0}

    def step(a, x):
        nonlocal traces
        traces += 1
        by_name["step"] += 1
        return a + x

    f = pg.function(lambda xs: pg.foldl(step, xs), strict=True)
    assert ([f(XS), f(2 * XS)], traces, by_name) == ([10, 20], 1, {"step": 1})


def test_a_scan_runs_once_for_its_value_and_its_gradient():
    ran = []
    Exp = numpy_op("Counted", family="elementwise")(lambda x: ran.append(1) or np.exp(x))
    pg.RegisterGradient("Counted")(lambda op, g: g * op.outputs[0])
    body = pg.value_and_grad(lambda a: pg.reduce_sum(pg.scan(lambda a, x: Exp(-a * x), XS, a)))
    f, x = pg.function(body, strict=True), pg.constant(0.5)
    wanted = body(x), f(x), ran.clear()
    np.testing.assert_allclose(f(x), wanted[0], rtol=1e-5)
    assert len(ran) == len(XS)


def test_a_stateful_formula_beside_a_variable_falls_back():
    count = pg.Variable(0.0, trainable=False)
    Bump = formula_op("Bump", stateful=True)(lambda x: x + count.assign_add(1.0))
    f = pg.function(lambda xs: pg.map_fn(lambda x: Bump(x) * count, xs))
    with pytest.warns(TracingWarning, match="beside Bump"):
        assert f(XS).numpy().tolist() == [2, 8, 18, 32]


def test_an_update_is_skipped_when_it_is_not_finite():
    w, optimizer = pg.Variable([1.0, 2.0]), pg.optimizers.Adam(0.1)

    @pg.function(strict=True)
    def step(x):
        with pg.GradientTape() as tape:
            loss = pg.reduce_sum(w * x)
        gradient = tape.gradient(loss, w)
        pg.cond(pg.math.is_finite(loss), lambda: optimizer.apply([gradient], [w]), lambda: None)

    for x in (np.nan, 1, np.inf, 1):
        step(pg.constant(float(x)))
    np.testing.assert_allclose(w, [0.8, 1.8], rtol=1e-5)
    assert optimizer.iterations == 2


def test_a_layer_builds_itself_in_a_body():
    layer = pg.layers.Dense(2)
    f = pg.function(lambda xs: pg.map_fn(lambda x: layer(x[None])[0], xs), strict=True)
    for xs in pg.random.normal([3, 4, 5]):
        np.testing.assert_allclose(f(xs), layer(xs), rtol=1e-5, atol=1e-6)


def test_only_the_taken_branch_runs_a_stateful_op_and_no_gradient_repeats_it(capsys):
    def f(x):
        def loud():
            pg.print("at", x, output_stream=sys.stderr)
            return x * x

        with pg.GradientTape() as tape:
            tape.watch(x)
            y = pg.foldl(lambda a, _: pg.cond(x > 0, loud, lambda: a), XS[:2], x)
        return tape.gradient(y, x)

    f = pg.function(f, strict=True)
    assert [f(pg.constant(x)) for x in (-1.0, 2.0, -3.0, 4.0)] == [1, 4, 1, 8]
    assert capsys.readouterr().err == "at 2\nat 2\nat 4\nat 4\n"


def test_third_party_ops_and_overrides_keep_their_rules_in_a_body():
    Triple = numpy_op("Triple", family="elementwise")(lambda x: 3 * x)
    pg.RegisterGradient("Triple")(lambda op, g: 5 * g)
    Noisy = formula_op("Noisy")(lambda x: x + 0 * pg.random.normal([]))

    def step(a, x):
        with pg.override_gradients({"Floor": lambda op, g: g * x}):
            return Noisy(Triple(pg.floor(a)))

    f = pg.function(pg.grad(lambda a: pg.foldl(step, XS[1:3], a)), strict=True)
    assert [f(pg.constant(x)) for x in (1.5, 2.5)] == [150, 150]


def test_cholesky_is_retried_with_jitter():
    @pg.function(strict=True)
    def factor(a):
        first = pg.linalg.cholesky(a, raise_on_failure=False)
        retry = lambda: pg.linalg.cholesky(a + 5 * pg.eye(2))  # noqa: E731
        return pg.cond(pg.reduce_all(pg.math.is_finite(first)), lambda: first, retry)[0, 0]

    assert [factor(x * pg.eye(2)) for x in (9.0, -1.0, 16.0)] == [3, 2, 4]


def appends(x, log):
    return pg.while_loop(lambda y: y < 4, lambda y: log.append(y) or y + 1, [x])[0]


def counts(x, log):
    return pg.foldl(lambda a, _: log.append(0) or a + len(log), XS[:2], x)


def draws(x, log):
    numbers = iter([1.0, 2.0])
    return pg.foldl(lambda a, _: a + next(numbers), XS[:2], x)


def sets(x, log):
    scale = 1.0

    def never():
        nonlocal scale
        scale = 5.0
        return x

    return pg.cond(x < 0, never, lambda: x) * scale


def averages(x, log):
    rounds = []
    return pg.foldl(lambda a, y: rounds.append(0) or a + y, XS, x) / len(rounds)


def catches(x, log):
    def careful():
        try:
            return pg.gather(XS, pg.cast(x * 9, pg.int32))
        except InvalidArgumentError:
            return x

    return pg.cond(x > 0, careful, lambda: x)


def grows(x, log):
    return pg.while_loop(lambda y: pg.reduce_sum(y) < 4, lambda y: pg.concat([y, y], 0), [x[None]])[
        0
    ]


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (appends, "stores a tensor from a body"),
        (sets, "changes 'scale' in a body"),
        (averages, "changes 'rounds' in a body"),
        (catches, "raises OutOfRangeError"),
        (lambda x, log: x * pg.cond(x > 0, lambda: 1, lambda: -1), "raises ArgumentTypeError"),
        (lambda x, log: pg.cond(x > 0, lambda: {1: x, 2: x}, lambda: {2: x, 1: x})[1], "differ"),
        (counts, "rounds differ by a Python value"),
        (draws, "uses 'numbers' in a body"),
        (grows, r"from float32\[1\] to float32\[2\]"),
        (lambda x, log: pg.map_fn(lambda y: y * float(x), XS), "reads a tensor's value"),
        (lambda x, log: pg.cond(x > 0, lambda: x, lambda: x[3]), "raises OutOfRangeError"),
        (
            lambda x, log: pg.cond(x > 0, lambda: x, lambda: (x, x)),
            r"false_fn gives \(float32\[\], float32\[\]\), and true_fn gives float32\[\]",
        ),
        (
            lambda x, log: pg.cond(x > 0, lambda: x, lambda: pg.cast(x, pg.int32)),
            r"false_fn gives int32\[\], and true_fn gives float32\[\]",
        ),
    ],
)
def test_a_body_that_cannot_be_traced_runs_eagerly_and_only_then_has_its_effects(f, reason):
    x, eager_log, log = pg.constant(1.0), [], []
    with pytest.warns(TracingWarning, match=rf"{reason}.* at .*test_control_flow.py:\d+"):
        traced = pg.function(lambda x: f(x, log))
        got = [traced(x), traced(x)]
    np.testing.assert_array_equal(got, [f(x, eager_log), f(x, eager_log)])
    assert [*map(float, log)] == [*map(float, eager_log)]
    strict = pg.function(lambda x: f(x, log), strict=True)
    with pytest.raises(pg.errors.PlugradError):
        strict(x), strict(x)


def test_a_loop_with_a_static_condition_may_use_its_counter_in_python():
    @pg.function(strict=True)
    def f(x):
        _, y = pg.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * [2, 3][i]), (0, x))
        count, y = pg.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y + 1), (0, y))
        return pg.fill([int(count)], y)

    assert [f(pg.constant(x)).numpy().tolist() for x in (1.0, 2.0)] == [[8, 8], [14, 14]]


def test_a_rule_that_cannot_be_traced_is_run_eagerly():
    Same = numpy_op("Same", family="elementwise")(lambda x: x + 0)
    pg.RegisterGradient("Same")(lambda op, g: g * float(op.inputs[0]))
    f = pg.function(pg.grad(lambda a: pg.foldl(lambda a, x: Same(a) * x, XS[1:3], a)))
    with pytest.warns(TracingWarning, match="reads a tensor's value"):
        assert f(pg.constant(1.0)) == 12
    assert f(pg.constant(2.0)) == 48


def test_an_error_in_a_body_names_the_line_and_the_op_and_changes_no_variable():
    total = pg.Variable(0.0)

    def add(i):
        return total.assign_add(pg.gather(XS, i)) + 0

    @pg.function
    def f(indices):
        total.assign_add(100.0)
        return pg.map_fn(add, indices)

    for before in (0, 103):
        with pytest.raises(InvalidArgumentError) as raised:
            f(pg.constant([0, 9]))
        line = add.__code__.co_firstlineno + 1
        assert any("Gather" in n and f"flow.py:{line}" in n for n in raised.value.__notes__)
        assert total == before
        f(pg.constant([0, 1]))


def test_ctrl_c_ends_an_endless_loop(request):
    # A process in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    v = pg.Variable(0.0)
    f = pg.function(
        lambda x: pg.while_loop(lambda y: y > 0, lambda y: y + 0 * v.assign_add(1.0), [x])
    )
    f(pg.constant(-1.0))
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        f(pg.constant(1.0))
    assert v == 0


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function])
def test_case_checks_its_conditions(wrap):
    f = wrap(lambda x: pg.case([(x > 0, lambda: x), (x > 1, lambda: -x)], exclusive=True))
    assert f(pg.constant(0.5)) == 0.5
    for x, message in [(2.0, "Several conditions"), (-1.0, "No condition")]:
        with pytest.raises(InvalidArgumentError, match=message):
            f(pg.constant(x))


def test_a_tensor_array_eagerly():
    empty = pg.TensorArray(pg.float32, 0, dynamic_size=True, infer_shape=False)
    array = empty.write(0, [1, 2]).write(1, [3])
    assert (array.concat().numpy().tolist(), array.size(), empty.size()) == ([1, 2, 3], 2, 0)
    assert empty.split(XS, [1, 3]).read(1).numpy().tolist() == [2, 3, 4]
    array = pg.TensorArray(pg.float32, 4).unstack(XS).scatter([3, 0], [8, 9])
    assert array.gather([0, 1, 3]).numpy().tolist() == [9, 2, 8]
    assert pg.TensorArray(pg.int32, 2).write(1, 5).stack().numpy().tolist() == [0, 5]


def test_dropping_the_result_of_a_write_gives_a_warning():
    array = pg.TensorArray(pg.float32, 2, element_shape=[])
    array.write(0, 1.0)
    with pytest.warns(pg.errors.PlugradWarning, match="returns a new array"):
        array.stack()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.TensorArray(pg.float32, 2).write(2, 1.0), "Index 2 is outside"),
        (lambda: pg.TensorArray(pg.float32, 2).write(0, 1.0).write(1, [1.0]), r"unlike \(1,\)"),
        (lambda: pg.TensorArray(pg.float32, 2).stack(), "returns a new array"),
        (lambda: pg.scan(max, (XS, XS[:2])), "first axes have one size"),
        (lambda: pg.foldl(max, XS[:0]), "needs an initializer"),
        (lambda: pg.map_fn(lambda x: XS[: int(x)], XS), "cannot stack"),
        (lambda: pg.map_fn(lambda x: x, XS, pg.int32), "Expected int32"),
        (lambda: pg.switch_case(0, {1: list}), "count up from 0"),
        (lambda: pg.case([(True, 3)]), "functions of no arguments"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function(strict=True)])
def test_a_scan_with_a_carry_stacks_only_its_second_result(wrap):
    @wrap
    def run(xs):
        with pg.GradientTape() as tape:
            tape.watch(xs)
            last, ys = pg.scan_with_carry(lambda c, x: (c * x, (c + x, None)), xs, 1.0, True)
        return last, ys, tape.gradient(last, xs)

    for _ in range(2):
        last, (ys, nothing), gradient = run(pg.constant([2.0, 3.0, 4.0]))
        assert (last.numpy(), ys.numpy().tolist(), nothing) == (24, [14, 7, 5], None)
        assert gradient.numpy().tolist() == [12, 8, 6]
    with pytest.raises(ValueError, match="a pair"):
        pg.scan_with_carry(lambda c, x: c, pg.ones([2]), 1.0)
