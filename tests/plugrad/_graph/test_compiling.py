"""What is fused, what `plugrad_compile` is offered, and that none of it changes a result."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plugrad as pg
from plugrad._graph.executable import executable
from plugrad.errors import PluginError, PluginWarning
from plugrad.extend import PRIMITIVES, Call, formula_op, hookimpl
from plugrad_devices.compiler import failures, fusion, schedule
from plugrad_devices.cpu import building, kernels
from plugrad_ops import plugin as built_in
from support import cupy_stand_in
from support.requirements import need, need_program
from support.toy_device import Box, Toy


def kernels_of(f, *args):
    """The op names in each kernel of the function's graph."""
    nodes = executable(f.graph(*args)).draft.nodes
    return [[each.op.name for each in node.attrs.get("members", [node])] for node in nodes]


@pytest.fixture(params=["cpu", "opencl:0", "cuda:1"])
def device(request):
    need_program("cc")
    with cupy_stand_in.installed() if "cuda" in request.param else contextlib.nullcontext():
        need(request.param in pg.devices(), request.param)
        with pg.device(request.param):
            yield request.param


def test_a_formula_op_its_broadcasts_and_a_trailing_reduction_become_one_kernel(device):
    Bump = formula_op("Bump", family="elementwise")(lambda x, y: pg.exp(-x * x) * y)
    f = pg.function(lambda x, row: pg.reduce_mean(Bump(x, pg.broadcast_to(row, x.shape)), 0))
    x, row = pg.random.normal([70, 37]), pg.random.normal([37])
    assert kernels_of(f, x, row) == [["BroadcastTo", "Neg", "Mul", "Exp", "Mul", "Mean"]]
    np.testing.assert_allclose(f(x, row), np.mean(np.exp(-np.square(x)) * row.numpy(), 0), 1e-5)


def test_dead_and_repeated_work_goes(capsys):
    need_program("cc")
    w = pg.Variable(pg.eye(2))

    @pg.function
    def f(x):
        pg.cos(x)
        w.assign_add(w)
        return pg.tanh(x @ w + 1) * pg.tanh(x @ w + 1)

    assert kernels_of(f, pg.ones([2, 2])) == [["AddV2", "MatMul", "AddV2", "Tanh", "Mul"]]
    f.explain(pg.ones([2, 2]))
    assert "fused kernel of 5 ops" in capsys.readouterr().out
    assert w.numpy().tolist() == [[1, 0], [0, 1]]


def test_jit_compile_false_fuses_nothing():
    assert kernels_of(pg.function(lambda x: x * x + x, jit_compile=False), pg.ones(2)) == [
        ["Mul"],
        ["AddV2"],
    ]


@pytest.mark.parametrize("most_cost", [fusion.MOST_COST, 300])
def test_a_long_chain_and_its_gradient_are_one_call_however_they_are_cut(monkeypatch, most_cost):
    need_program("cc")
    monkeypatch.setattr(fusion, "MOST_COST", most_cost)

    def gradient(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in range(300):
                y = pg.sin(y) * 0.01 + y
        return tape.gradient(y, x)

    f, x = pg.function(gradient), pg.constant(np.linspace(0, 1, 5))
    f(x * 2)
    np.testing.assert_allclose(f(x), gradient(x), 1e-12)
    assert len(kernels_of(f, x)) == 1


@pytest.mark.slow
def test_a_program_in_stages_keeps_its_broadcasts_faults_and_reduction():
    def body(x, column, divisor):
        first = y = x // divisor
        for _ in range(200):
            y = (y * 3 + column) % 101
        return first, pg.reduce_max(y + first + x, 1)

    f, x = pg.function(body), pg.reshape(pg.range(21), [3, 7])
    arguments = x, x[:, :1], x[0] + 1
    f(*arguments)
    for got, wanted in zip(f(*arguments), body(*arguments), strict=True):
        np.testing.assert_array_equal(got, wanted)
    with pytest.raises(ZeroDivisionError):
        f(x, x[:, :1], x[0])


def test_a_fused_fault_raises_and_spare_lanes_raise_none(device):
    f = pg.function(lambda a, b: a // b + 1)
    a = pg.constant([7, -7, 9])
    assert [f(a, a * 0 + 2).numpy().tolist() for _ in range(2)] == [[4, -3, 5]] * 2
    with pytest.raises(ZeroDivisionError):
        f(a, a - 7).numpy()


@pytest.fixture
def sources(monkeypatch):
    """The distinct sources that are generated from now on. Each costs one build."""
    seen = set()

    def noting(*args):
        seen.add(
            (rendered := render(*args)).task.function.text(args[1])
            + "".join(rendered.task.function.definitions)
        )
        return rendered

    render = schedule.render
    monkeypatch.setattr(schedule, "render", noting)
    return seen


def replayed(body, *args):
    f = pg.function(body, strict=True)
    f(*args)
    return f(*args)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16, pg.float32, pg.float64], ids=str)
def test_another_float_or_attribute_builds_nothing(device, sources, dtype):
    def body(x, number):
        return pg.nn.leaky_relu(x, alpha=0.1 + number % 1) * number + 1.25

    x, counts = pg.constant(np.linspace(-2, 2, 37), dtype), []
    for number in (0.7, 0.0, -0.0, 1.0, -2.5, 1e-7, 6e4):
        got, wanted = (np.asarray(y, float) for y in (replayed(body, x, number), body(x, number)))
        np.testing.assert_allclose(got, wanted, 1e-2 if dtype.size == 2 else 1e-6)
        counts.append(len(sources))
    assert counts[0] == counts[-1] > 0


def test_constants_of_all_sizes_reach_one_kernel_exactly(device, sources):
    def body(x, byte, wide, fraction, flag):
        kept = pg.logical_and(x > byte, flag)
        return pg.where(kept, pg.cast(pg.cast(x, pg.int64) + wide, pg.float64), fraction)

    x, counts = pg.constant([1, 100, 255], pg.uint8), []
    for numbers, wanted in [
        ((7, 2**40, 0.1, True), [0.1, 2**40 + 100, 2**40 + 255]),
        ((254, -(2**63), np.nan, True), [np.nan, np.nan, -(2.0**63)]),
        ((0, 5, -np.inf, False), [-np.inf] * 3),
    ]:
        np.testing.assert_array_equal(replayed(body, x, *numbers), wanted)
        counts.append(len(sources))
    assert counts[0] == counts[-1] > 0


def test_a_kernel_takes_more_constants_than_it_has_room_for_arguments(device):
    def body(x):
        for number in range(300):
            x = x + number
        return pg.reduce_sum(x)

    assert replayed(body, pg.ones([9000], pg.int32)) == 9000 * (1 + sum(range(300)))


def test_exponents_divisors_and_ones_are_written_into_the_source(sources):
    need_program("cc")
    result = replayed(lambda x: (x**13 + 6007) % 7001 * 5003, pg.constant([2]))
    assert result == (2**13 + 6007) % 7001 * 5003
    (text,) = sources
    assert [f"{n}L" in text for n in (13, 7001, 6007, 5003)] == [True, True, False, False]
    sources.clear()
    assert replayed(lambda x: pg.ones([2]) * x + x, pg.constant([2.0, 3.0]))[1] == 6
    assert ["(1.0f)" in text for text in sources] == [True]


def test_new_lengths_reuse_the_kernels_of_a_mean_and_its_gradient(device, sources):
    def body(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            loss = pg.reduce_mean(pg.square(x / x.shape[0] ** 0.5))
        return loss, tape.gradient(loss, x)

    counts = []
    for n in range(3, 73, 7 if "cuda" in device else 1):
        loss, gradient = replayed(body, pg.fill([n, 4], 3.0))
        np.testing.assert_allclose(loss, 9 / n, 1e-5)
        np.testing.assert_allclose(gradient, np.full((n, 4), 1.5 / n**2), 1e-5)
        counts.append(len(sources))
    assert 0 < counts[len(counts) // 4] == counts[-1] <= 12


@pytest.mark.parametrize("error", [pg.errors.DeviceError("no compiler"), OSError("disk full")])
def test_a_view_whose_kernel_does_not_build_is_copied(monkeypatch, error):
    need_program("cc")
    f, attempts = pg.function(lambda x, y: (x * x + y, pg.reduce_sum(x * x + y, 1))), []
    whole, y = pg.reshape(pg.range(60.0), [3, 20]), pg.constant(2.0)
    f(pg.ones([3, 10]), y)

    def fail(*args):
        attempts.append(args)
        raise error

    monkeypatch.setattr(building, "addresses", fail)
    monkeypatch.setattr(failures, "_told", set())
    wanted = whole.numpy()[:, ::2] ** 2 + 2
    with pytest.warns(PluginWarning, match=str(error)):
        results = [f(whole[:, ::2], y) for _ in range(2)]
    for values, sums in results:
        np.testing.assert_array_equal(values, wanted)
        np.testing.assert_array_equal(sums, wanted.sum(1))
    assert len(attempts) == 1


class GraphCompiler(Toy):
    """A vendor that takes whole regions, and knows the primitives alone."""

    def __init__(self):
        super().__init__()
        self.offered, self.runs = [], 0

    @hookimpl
    def plugrad_compile(self, region, device):
        if device.backend != "toy":
            return None
        region = region.lowered()
        self.offered.append({node.op.name for node in region.nodes})

        def kernel(*boxes):
            self.runs += 1
            values = {
                **region.constants,
                **{v: box.array for v, box in zip(region.inputs, boxes, strict=True)},
            }
            for op, inputs, outputs, attrs in region.nodes:
                specs = [tuple(region.specs[v] for v in each) for each in (inputs, outputs)]
                values[outputs[0]] = kernels.preparer(op)(Call(op, *specs, attrs, device))(
                    *(values[v] for v in inputs)
                )
            return [Box(values[value]) for value in region.outputs]

        return kernel


def test_a_graph_compiler_is_offered_a_whole_training_step_in_primitives(register):
    vendor = register(GraphCompiler())
    formula_op("Soft")(lambda x: x / (1 + abs(x)))

    def train(device, wrap):
        pg.random.set_seed(1)
        with pg.device(device):
            model, optimizer = (
                pg.Sequential([pg.layers.Dense(5, pg.raw_ops.Soft), pg.layers.Dense(3)]),
                pg.optimizers.Adam(0.1),
            )

            @wrap
            def step(x, y):
                with pg.GradientTape() as tape:
                    loss = pg.nn.sparse_softmax_cross_entropy_with_logits(
                        y, model(pg.nn.dropout(x, 0.1))
                    )
                optimizer.apply_gradients(
                    zip(tape.gradient(loss, model.variables), model.variables, strict=True)
                )
                return loss

            return [
                step(pg.random.normal([4, 2]), pg.constant([0, 1, 2, 1])).numpy() for _ in range(4)
            ]

    np.testing.assert_allclose(train("toy", pg.function), train("cpu", lambda step: step), 1e-4)
    assert (len(vendor.offered), vendor.runs) == (1, 3)
    assert {"MatMul", "Gather"} <= vendor.offered[0] <= set(PRIMITIVES)


def test_lowering_replaces_native_ops_by_primitives(register):
    seen = []

    class Looker:
        @hookimpl
        def plugrad_compile(self, region):
            seen.extend(
                {node.op.name for node in each.nodes} for each in (region, region.lowered())
            )

    register(Looker())
    pg.function(lambda x: pg.nn.softmax(pg.cumsum(x)))(pg.ones(5))
    assert seen[0] == {"Cumsum", "Softmax"}
    assert {"Exp", "ConcatV2"} <= seen[1] <= set(PRIMITIVES)


def test_a_broken_compiler_is_named(register):
    class Crashes:
        plugrad_compile = hookimpl(lambda self, region: 1 / 0)

    class Lies:
        plugrad_compile = hookimpl(lambda self, region: lambda x: [x[:1]])

    f, x = pg.function(lambda x: x * x + x), pg.ones(2)
    register(Crashes(), "crashes")
    with pytest.warns(PluginWarning, match="'crashes'.*ZeroDivisionError"):
        assert [f(x).numpy().tolist() for _ in range(2)] == [[2, 2]] * 2
    pg.extend.plugin_manager().unregister(name="crashes")
    register(Lies(), "lies")
    with pytest.raises(PluginError, match=r"'lies'.*float32\[2\].*float32\[1\]"):
        f(x), f(x)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: pg.tanh(a * b),
    lambda a, b: pg.where(a > b, pg.sin(a), b * 0.5),
    lambda a, b: pg.maximum(a, 0.1) / (1 + b * b),
    lambda a, b: pg.reduce_sum(a * b, -1, keepdims=True) * 0.1,
    lambda a, b: pg.reduce_mean(a - b, 0, keepdims=True),
    lambda a, b: pg.reduce_max(a + b) * pg.ones([1, 1], a.dtype),
    lambda a, b: pg.reverse(a, [0]) ** 2 - pg.stop_gradient(b),
    lambda a, b: pg.nn.softmax(a + b),
    lambda a, b: pg.sigmoid(a @ pg.transpose(a))[:, :1] + b,
    lambda a, b: pg.broadcast_to(a, (a + b).shape),
]
PROGRAMS = st.lists(
    st.tuples(
        st.integers(0, len(STEPS) - 1), st.integers(0, 99), st.integers(0, 99), st.booleans()
    ),
    min_size=1,
    max_size=7,
)


def check_program(program, rows, columns):
    def run(wrap):
        state = pg.Variable(pg.zeros([rows, columns], pg.float64))

        @wrap
        def step(*inputs):
            with pg.GradientTape() as tape:
                tape.watch(inputs)
                values = [*inputs, state.read_value()]
                for kind, a, b, stores in program:
                    values.append(STEPS[kind](values[a % len(values)], values[b % len(values)]))
                    if stores:
                        values.append(state.assign(state * 0.5 + values[-1]) * 1)
            return values[-2:], tape.gradient(values[-3:], inputs, unconnected_gradients="zero")

        rng = np.random.default_rng(0)
        shapes = [(rows, columns), (1, columns), (rows, 1)]
        return pg.nest.flatten(
            [[step(*(pg.constant(rng.normal(size=s)) for s in shapes)) for _ in range(3)], state]
        )

    for traced, eager in zip(run(pg.function), run(lambda step: step), strict=True):
        np.testing.assert_allclose(traced, eager, 1e-9, 1e-11, strict=True)


@settings(max_examples=15)
@given(PROGRAMS, st.sampled_from([1, 3, 70]), st.sampled_from([1, 5, 33, 130]))
def test_random_programs_are_equal_traced_and_eager(program, rows, columns):
    check_program(program, rows, columns)


@pytest.mark.slow
@settings(max_examples=8)
@given(PROGRAMS)
def test_random_programs_are_equal_on_opencl(program):
    need("opencl:0" in pg.devices(), "OpenCL")
    with pg.device("opencl:0"):
        check_program(program, 9, 37)


@pytest.mark.parametrize("dtype", (pg.bool, *pg.extend.NUMBERS), ids=str)
def test_every_elementwise_op_is_the_same_fused_at_the_edges_of_each_dtype(dtype):
    edges = [0, 1, 2, 3, 7, 100] if not dtype.is_bool else [0, 1]
    if dtype.is_floating:
        edges += [-0.0, -1, 0.5, -2.5, 1e-6, -90, dtype.max, np.inf, -np.inf, np.nan]
    grid = np.meshgrid(
        np.array(edges, dtype.dtype), np.array(edges[dtype.is_integer :], dtype.dtype)
    )
    x, y = (pg.constant(each.ravel()) for each in grid)
    ops = [
        op
        for op in built_in.plugrad_ops()
        if op.family == "elementwise"
        and dtype in op.dtypes
        and op.name not in ("Cast", "SelectV2")
        and not op.on_host
    ]
    attrs = {op: op.draw_samples(pg.extend.Sampler(dtype))[0].attrs for op in ops}

    def chained(group, x, y):  # Each depends on the last, so that a group is one kernel.
        results, last = [], x
        for op in group:
            kept = pg.where(last == last, x, x)
            last = op(*(kept, y)[: len(op.inputs)], **attrs[op])
            results.append(last)
        return results

    tolerance = {2: 1e-2, 4: 1e-6, 8: 1e-14}.get(dtype.size, 0) * dtype.is_floating
    for start in range(0, len(ops), 20):
        group = ops[start : start + 20]
        f = pg.function(functools.partial(chained, group))
        f(x, y)
        for op, got, wanted in zip(group, f(x, y), chained(group, x, y), strict=True):
            np.testing.assert_allclose(
                np.asarray(got, float), np.asarray(wanted, float), tolerance, 1e-37, err_msg=op.name
            )


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("shape", [(1 << 20, 3), (1500, 1501)], ids=str)
def test_long_fused_reductions_on_threads_stay_accurate(shape, axis):
    x = pg.random.uniform(shape)
    f = pg.function(lambda x: (pg.reduce_mean(pg.exp(x), axis), pg.reduce_min(x * x + 1, axis)))
    f(x)
    wide = np.asarray(x, float)
    for got, wanted in zip(
        f(x), (np.exp(wide).mean(axis), (wide * wide + 1).min(axis)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, 5e-7)


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2)])
def test_fused_kernels_count_each_element_once_whatever_the_shape_and_layout(axis):
    def body(x, row, column):
        y = x * row + column
        return y, pg.reduce_sum(y, axis)

    f, rng = pg.function(body), np.random.default_rng(0)
    for shape in [(2, 3, 5), (3, 17, 16), (2, 5, 33), (70, 2, 131), (1, 300, 1), (3, 2, 500)]:
        x, row, column = (
            pg.constant(rng.integers(9, size=s)) for s in (shape, shape[2:], (shape[1], 1))
        )
        for view in (x, x, x[::-1, :, ::-1], pg.transpose(pg.transpose(x) + 0)):
            for got, wanted in zip(f(view, row, column), body(view, row, column), strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        f = pg.function(body)


def test_a_wrapper_of_the_hook_sees_the_best_kernel_and_may_replace_it(register):
    class Plain:
        @pg.extend.hookimpl
        def plugrad_compile(self, region):
            return lambda x: [x + 1]

    class Wrapper:
        @pg.extend.hookimpl(wrapper=True)
        def plugrad_compile(self, device):
            kernel = yield
            return lambda x: [kernel(x)[0] * 10]

    register(Wrapper(), "wrapper")
    register(Plain(), "plain")
    step, x = pg.function(lambda x: pg.sin(x) * 0), pg.constant([1.0])
    assert [float(step(x)) for _ in range(2)] == [0, 20]


def test_a_broken_wrapper_of_the_hook_costs_one_warning(register):
    class Wrapper:
        @pg.extend.hookimpl(wrapper=True)
        def plugrad_compile(self):
            return (yield).nmae

    register(Wrapper(), "wrapper")
    step = pg.function(lambda x: pg.exp(x * 0) + 1)
    with pytest.warns(pg.errors.PluginWarning, match="'wrapper'.*nmae") as caught:
        assert step(pg.constant([1.0])) == step(pg.constant([2.0])) == 2
    assert len(caught) == 1
