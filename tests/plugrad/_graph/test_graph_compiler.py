"""What a `GraphCompiler` is given, and `PLUGRAD_CHECK_COMPILED`."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import PRIMITIVES, Call, GraphCompiler, Plugin, errors
from plugrad_core.host import placement
from plugrad_devices.cpu import kernels
from support.compiled_device import on
from support.reference_device import load_source

CONVOLUTION = {"Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput"}


def on_numpy(region, arrays, change=lambda name, y, *xs: y):
    values = {**region.constants, **dict(zip(region.inputs, arrays, strict=True))}
    for op, inputs, outputs, attrs in region.nodes:
        taken = [values[each] for each in inputs]
        if op.name == "Cond":
            results = on_numpy(attrs["branches"][int(taken[0])], taken)
        elif op.name == "While":
            results, rest = taken[: attrs["carries"]], taken[attrs["carries"] :]
            while results[0]:
                results = on_numpy(attrs["body"], [*results, *rest])
        else:
            specs = [tuple(region.specs[v] for v in each) for each in (inputs, outputs)]
            kernel = kernels.preparer(op)(Call(op, *specs, attrs, placement.host()))
            with np.errstate(all="ignore"):
                results = [
                    np.asarray(change(op.name, kernel(*taken), *taken), specs[1][0].dtype.dtype)
                ]
        values.update(zip(outputs, results, strict=True))
    return [values[each] for each in region.outputs]


@pytest.fixture
def vendor(register):
    """A compiler class for the device `vendor`, which has no kernel at all."""
    source = load_source()

    class Chip(source["SimulatedDevice"]):
        name = "vendor:0"

    class Vendor(GraphCompiler):
        regions, plugin, change = [], Plugin(), staticmethod(lambda name, y, *xs: y)

        def compile(self, region):
            names = [node.op.name for node in region.nodes]
            self.regions.append(names)
            region = region.lowered() if CONVOLUTION & {*names} else region
            change = [self.change] * (len(names) > 1)
            load, store = source["load"], source["store"]
            return lambda *xs: [*map(store, on_numpy(region, [*map(load, xs)], *change))]

    Vendor.plugin.add_backend("vendor", lambda: [Chip()])
    Vendor.plugin.add_compiler("vendor", Vendor)
    register(Vendor.plugin, "vendor")
    return Vendor


def graphs(vendor):
    return [names for names in vendor.regions if len(names) > 1]


def replayed(function, *inputs):
    f = pg.function(function)
    return [f(*inputs) for _ in range(2)][1]


def train(device, wrap):
    pg.random.set_seed(1)
    with pg.device(device):
        layers = pg.layers
        features = [layers.Conv2D(2, 2), layers.BatchNormalization(), layers.Conv2D(2, 2)]
        head = [layers.Flatten(), layers.Dropout(0.1), layers.Dense(3, "tanh")]
        model = pg.Sequential([*features, layers.MaxPooling2D(), *head])
        optimizer = pg.optimizers.SGD(0.1, momentum=0.5)
        x = pg.constant(np.random.default_rng(0).normal(size=(4, 6, 6, 2)), pg.float32)

        @wrap
        def step(x, y):
            with pg.GradientTape() as tape:
                losses = pg.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(losses, variables), variables, strict=True))
            return losses

        return [step(x, pg.constant([0, 1, 2, 1])).numpy() for _ in range(3)]


def test_a_training_step_is_one_region_of_primitives_and_kept_ops(vendor, monkeypatch):
    vendor.keep, calls = CONVOLUTION, []
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    pg.extend.kernel("Tanh", "vendor")(lambda x: calls.append(x) or NotImplemented)
    np.testing.assert_allclose(train("vendor", pg.function), train("cpu", lambda f: f), 1e-4)
    (names,) = graphs(vendor)
    assert {*names} - {*PRIMITIVES} == CONVOLUTION
    assert len(calls) == 1  # That of the trace.


def test_an_eager_call_that_no_kernel_takes_is_a_region_of_one_op(vendor):
    vendor.keep = "Expm1"
    assert pg.math.expm1(*on("vendor", 1e-7)).numpy() == np.float32(1e-7) + np.float32(5e-15)
    assert vendor.regions == [["Expm1"]]


@pytest.mark.parametrize("has_kernel", [False, True])
def test_a_kept_op_that_is_refused_runs_by_its_kernel_or_else_as_primitives(vendor, has_kernel):
    vendor.keep = ["Square"]
    vendor.takes = lambda self, c: c.op.name != "Square" and GraphCompiler.takes(self, c)
    if has_kernel:
        vendor.plugin.kernel("Square", "vendor")(lambda x: x)
    y = replayed(lambda x: pg.square(x * x + x) * x + x, *on("vendor", 2.0))
    assert float(y) == (14 if has_kernel else 74)
    assert [*map(len, graphs(vendor))] == ([2, 2] if has_kernel else [5])


def test_a_kept_op_of_its_own_that_is_redefined_arrives_as_its_new_formula(vendor, register):
    vendor.keep = ["Twice"]
    vendor.plugin.formula_op("Twice")(lambda x: x * x)
    other = Plugin(overrides=["Twice"])
    twice = other.formula_op("Twice")(lambda x: x + x)
    register(other)
    assert float(replayed(lambda x: twice(x) * x, *on("vendor", 3.0))) == 18


@pytest.mark.parametrize("takes", [False, True])
def test_control_flow_arrives_if_the_compiler_takes_it(vendor, takes, monkeypatch):
    vendor.control_flow = takes
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")

    def f(x):
        (x,) = pg.while_loop(lambda x: x < 50, lambda x: (pg.square(x) + 1,), (x,))
        return pg.cond(x > 100, lambda: x * 2 + 1, lambda: x - 1) * x

    assert float(replayed(f, *on("vendor", 2.0))) == 1355 * 677
    assert any({"While", "Cond", "Mul"} <= {*names} for names in vendor.regions) == takes


def test_a_compiler_for_another_plugins_device_leaves_its_eager_calls_alone(register):
    class Refusing(GraphCompiler):
        def compile(self, region):
            raise RuntimeError("no room")

    register(plugin := Plugin(), "refusing")
    plugin.add_compiler("cpu", Refusing)
    assert float(pg.constant(2.0) + 1) == 3
    with pytest.warns(errors.PluginWarning, match=r"'refusing' failed.*RuntimeError: no room"):
        assert float(replayed(lambda x: x * x + x, pg.constant(2.0))) == 6


def test_a_misspelt_op_and_an_object_that_is_no_compiler_are_named(vendor):
    vendor.keep = ["Conv2d"]
    with pytest.warns(errors.PluginWarning, match=r"'Conv2d', which is no op.*'Conv2D'"):
        pg.exp(*on("vendor", 1.0))
    vendor.plugin.add_compiler("cpu", lambda device: "XLA")
    with pytest.raises(errors.PluginError, match=r"GraphCompiler or None.*'XLA'"):
        replayed(lambda x: x * x + x, pg.constant(2.0))


def _simplifying(name, y, *xs):
    return np.float32([1e-7, 1e-3, 0.5]) if name == "Log" else y  # log(exp(x)) is x.


FAULTS = {
    "a simplified formula": (pg.math.expm1, _simplifying),
    "a slightly wrong sum": (
        lambda x: pg.reduce_sum(x * x),
        lambda name, y, *xs: y * 1.001 if name == "Sum" else y,
    ),
    "a NaN": (lambda x: pg.sqrt(x) + x, lambda name, y, *xs: y * np.nan),
    "an integer": (
        lambda x: pg.cast(x * 9, pg.int32) + 1,
        lambda name, y, *xs: y + (name == "AddV2"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_switch_finds_a_compiled_value_that_differs(vendor, monkeypatch, name):
    function, change = FAULTS[name]
    vendor.change, (x,) = staticmethod(change), on("vendor", [1e-7, 1e-3, 0.5])
    replayed(function, x)
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    with pytest.raises(errors.PluginError, match=r"plugin 'vendor' .* differs.*test_graph_comp"):
        replayed(function, x)


def test_the_switch_lets_pass_what_rounding_explains(vendor, monkeypatch):
    def rounding(name, y, *xs):
        if name == "Sum":
            return np.flip(xs[0], 0).sum(0).reshape(y.shape)
        return np.nextafter(y, 9) if name == "Sin" else y

    def f(x):
        centred = x - pg.reduce_mean(x, 0)
        return pg.sin(x) - x, pg.reduce_sum(centred, 0), pg.floor(pg.reduce_sum(centred, 0))

    vendor.change = staticmethod(rounding)
    (x,) = on("vendor", np.random.default_rng(0).normal(0, 0.01, (40, 300)).astype("f4"))
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    for ours, eager in zip(replayed(f, x), f(x), strict=True):
        assert not np.allclose(ours, eager, 1e-2, 0)


def test_the_switch_takes_only_0_or_1(vendor, monkeypatch):
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "yes")
    with pytest.raises(ValueError, match="0 or 1, not 'yes'"):
        replayed(lambda x: x * x + x, *on("vendor", 2.0))


def test_the_switch_finds_a_fault_that_the_compilers_eager_kernels_share(vendor, monkeypatch):
    vendor.compile = lambda self, region: lambda *xs: [xs[0]]
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    with pytest.raises(errors.PluginError, match="differs"):
        replayed(lambda x: pg.sin(pg.exp(x)), *on("vendor", 2.0))


def test_the_switch_finds_a_kernel_that_reuses_its_output(register, monkeypatch):
    class Reusing(GraphCompiler):
        def compile(self, region):
            out = np.zeros(1, "f4")
            return lambda x: [np.add(x * x, x, out=out)]

    register(plugin := Plugin())
    plugin.add_compiler("cpu", Reusing)
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    f = pg.function(lambda x: x * x + x)
    with pytest.raises(errors.PluginError, match="previous call returned"):
        [f(pg.constant([float(n)])) for n in range(3)]


def test_the_switch_finds_an_error_of_a_tenth_in_bfloat16(vendor, monkeypatch):
    vendor.change = staticmethod(lambda name, y, *xs: y * 1.1 if name == "AddV2" else y)
    monkeypatch.setenv("PLUGRAD_CHECK_COMPILED", "1")
    with pytest.raises(errors.PluginError, match="differs"):
        replayed(lambda x: x * x + x, pg.cast(*on("vendor", np.linspace(0.1, 2, 9)), pg.bfloat16))


def test_a_draw_from_a_computed_seed_does_not_split_the_step(vendor):
    def f(x, seed):
        y = x * x + x
        return y * pg.random.stateless_uniform([2], seed + 1) + y

    inputs = [1.0, 2.0], [3, 4]
    np.testing.assert_allclose(replayed(f, *on("vendor", *inputs)), f(*map(pg.constant, inputs)))
    assert len(graphs(vendor)) == 1


def test_another_plugins_kernel_beats_the_compilers_without_a_clash(vendor, register):
    register(other := Plugin(), "another")
    other.kernel("Exp", "vendor")(lambda x: x)
    assert float(pg.exp(*on("vendor", 2.0))) == 2


def test_a_compiler_for_a_misspelt_backend_is_named(vendor):
    vendor.plugin.add_compiler("CPU", vendor)
    with pytest.warns(errors.PluginWarning, match=r"compiler for 'CPU'.*Did you mean 'cpu'"):
        pg.exp(1.0)
