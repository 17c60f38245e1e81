"""One definition gives an op its kernels on every device, its fusion and its reference."""

import copy
import pickle

import numpy as np
import pytest

import plugrad as pg
import plugrad_ops
from plugrad.extend import Op, add_op
from plugrad.testing import conformance_cases
from plugrad_ops.define import elementwise
from support.requirements import need, need_program

X = np.float32([-3, -0.5, 0, 2])


@pytest.fixture(params=["cpu", "opencl:0"])
def device(request):
    need(request.param in pg.devices(), "an OpenCL device")
    need_program("cc")
    with pg.device(request.param):
        yield request.param


def add_hypot(name="Hypot", **fields):
    fields = {
        "attrs": {"scale": 1.0},
        "numpy": lambda x, y, scale: np.float64(scale) * np.hypot(x, y),
        "expression": "scale * hypot(x, y)",
    } | fields
    op = add_op(Op(name, ["x", "y"], family="elementwise", **fields))
    pg.no_gradient(op)
    return op


@pytest.mark.parametrize("name", ["Hypot", "Maximum"])
def test_a_third_party_op_runs_natively_and_fuses(device, name):
    op = add_hypot(name)
    with pg.profile() as profile:
        np.testing.assert_allclose(op(X, 4.0, scale=2), 2 * np.hypot(X, 4), 1e-6)
    assert {row["route"] for row in profile.rows() if row["op"] == name} == {"native"}
    step = pg.function(lambda x: pg.sin(op(x, 4.0, scale=2)), strict=True)
    assert "2 ops in 1 kernel" in step.explain(X)
    step(X)
    np.testing.assert_allclose(step(X), np.sin(2 * np.hypot(X, 4)), 1e-5)


def test_c_may_differ_by_kind_and_raise(device):
    statements = "if (x < 0) RAISE(OutOfRangeError, \"no 'negative' %s */\"); return x >> 1;"
    fields = {
        "expression": {"f": "x / 2", "iu": statements},
        "numpy": lambda x: x / 2 if x.dtype.kind == "f" else x >> 1,
    }
    op = add_op(Op("Halve", family="elementwise", dtypes=pg.extend.NUMBERS, **fields))
    step = pg.function(lambda x: op(x - 2) + 1)
    assert [step(pg.constant([7.0]))[0] for _ in range(2)] == [3.5, 3.5]
    assert [step(pg.constant([7]))[0] for _ in range(2)] == [3, 3]
    with pytest.raises(pg.errors.OutOfRangeError, match="no 'negative' %s"):
        step(pg.constant([1])).numpy()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("expression", "numpy"),
    [
        ("on ? -x : x", lambda x, on: -x if on else x),
        ("x ? x * on : (T)7", lambda x, on: np.where(x, x * on, 7)),
        ("max(x, 0) + min(abs(x), 2)", lambda x, on: np.fmax(x, 0) + np.fmin(abs(x), 2)),
    ],
)
def test_c_takes_any_number_as_a_condition_or_in_abs_max_and_min(device, expression, numpy, dtype):
    op = with_numpy(numpy, expression=expression, attrs={"on": True})
    x = X.astype(dtype)
    step = pg.function(lambda x, on: op(x, on=on) + 1, strict=True)
    assert "2 ops in 1 kernel" in step.explain(x, True)
    for on in (True, True, False, False):
        np.testing.assert_array_equal(step(x, on), numpy(x, on) + 1)


def test_a_function_that_c_lacks_is_named():
    need_program("cc")
    op = with_numpy(np.cbrt, expression="cuberoot(x)")
    step = pg.function(lambda x: op(x) + 1)
    with pytest.warns(pg.errors.PluginWarning, match="has no cuberootf?. Fix the `expression`"):
        assert [step(pg.constant([8.0]))[0] for _ in range(2)] == [3, 3]


SIZES = pytest.mark.parametrize("shape", [(), (3,), (1 << 15,), (1 << 19,)], ids=str)


def with_numpy(numpy, inputs=("x",), **fields):
    fields = {"family": "elementwise", "dtypes": pg.extend.NUMBERS} | fields
    return add_op(Op("Mine", inputs, numpy=numpy, **fields))


@SIZES
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8"])
@pytest.mark.parametrize(
    "numpy",
    [
        lambda x, out=None: np.where(x > 0, x * 3, 0),
        lambda x, out=None: np.multiply(x, 3, out=out),
        lambda x: x * np.int64(3),
    ],
)
def test_a_numpy_function_may_ignore_out_or_widen_its_result(numpy, dtype, shape):
    op = with_numpy(numpy)
    for value in (1, 2, 5):
        wanted = np.full(shape, 3 * value, dtype)
        np.testing.assert_array_equal(op(np.full(shape, value, dtype)).numpy(), wanted, strict=True)


def test_an_attribute_may_be_called_out():
    op = with_numpy(lambda x, out: x * out, attrs={"out": 2})
    assert all((op(pg.ones([1 << 15])).numpy() == 2).all() for _ in range(2))


@SIZES
@pytest.mark.parametrize(
    ("numpy", "dtype", "problem"),
    [
        (lambda x: x / 2, "int32", "float64, where the op's definition gives int32"),
        (lambda x, out=None: np.divide(x, 2, out=out), "int32", "float64, where"),
        (np.sqrt, "int32", "float64, where"),
        (lambda x: x * np.int64(300), "uint8", "int64 values that uint8 cannot hold"),
        (lambda x: x + 1j, "float32", "complex64, where"),
        (lambda x: None, "float16", "None"),
        (lambda x, out=None: None, "float32", "None"),
        (lambda x: x[None], "float32", "another shape"),
    ],
)
def test_a_wrong_numpy_result_is_refused_at_every_size(numpy, dtype, problem, shape):
    op = with_numpy(numpy)
    for _ in range(2):
        with pytest.raises(pg.errors.PluginError, match=f"`numpy` .* Mine returned {problem}"):
            op(np.ones(shape, dtype))


@pytest.mark.parametrize("size", [3, 1 << 19])
def test_a_numpy_function_gives_one_result_of_the_broadcast_shape(size):
    with pytest.raises(pg.errors.PluginError, match="another shape"):
        with_numpy(lambda a, b: a * 1, ["a", "b"])(1.0, pg.ones([size]))
    with pytest.raises(pg.errors.PluginError, match="one output, and Mine has 2"):
        with_numpy(lambda x: np.modf(x), infer=lambda x: [x, x])(pg.ones([size]))


def failures(name, device="cpu"):
    cases = conformance_cases(device, ops=[name])
    return {case.id.split("/")[1] for case in cases if case._result().status == "failed"}


@pytest.mark.slow
def test_the_kit_holds_the_cpus_own_kernel_to_the_definition(monkeypatch):
    from plugrad_devices.cpu import kernels

    assert not failures("Pow")
    monkeypatch.setitem(kernels._OWN, "Pow", lambda call: lambda x, y: np.asarray(x * y))
    pg.no_gradient("Pow")  # It also drops the plans.
    assert "values" in failures("Pow")


def test_the_kit_finds_c_or_a_formula_that_differs_from_the_numpy_function():
    need_program("cc")
    add_hypot(expression="scale * (x + y)", decomposition=lambda x, y, scale: x * y)
    assert failures("Hypot") == {"function", "decomposition"}


def test_each_built_in_elementwise_op_with_a_formula_or_a_kernel_has_both_fields():
    ops = [op for op in plugrad_ops.plugin.plugrad_ops() if op.family == "elementwise"]
    lacking = {op.name for op in ops if not (op.numpy and (op.expression or op.on_host))}
    # A kernel would keep a device from compiling their steps.
    formulas = {"Gelu", "GeluGrad", "BesselIeDerivative"}
    formulas |= {"Angle", "Conj"}  # Complex numbers have no C.
    assert (
        lacking == {"AddN", "Cast", "Identity", "OnesLike", "StopGradient", "ZerosLike"} | formulas
    )
    assert all(op.decomposition for op in ops if op.name in formulas)


def test_being_a_primitive_is_declared():
    with pytest.raises(pg.errors.PluginError, match="formula or primitive"):
        elementwise("Forgot(x): No formula.", np.exp, "exp(x)")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"numpy": np.exp}, "family='elementwise'"),
        ({"family": "elementwise", "expression": {"float": "x"}}, "kinds"),
        ({"family": "elementwise", "numpy": "exp"}, "numpy must be a function"),
        ({"traits": ["exakt"]}, "unlike 'exakt'"),
        *(({"traits": each}, "list of names") for each in (None, 3, {"exact": 0}, [["exact"]])),
        ({"traits": ["moves"]}, "'moves' needs an attribute 'device'"),
        ({"family": "elementwise", "numpy": lambda x, out: x}, "out=None.*'out'"),
        ({"family": "elementwise", "numpy": lambda x: x, "attrs": {"k": 1}}, "'k'"),
        ({"family": "elementwise", "numpy": np.modf}, "one output"),
        ({"family": "elementwise", "numpy": np.add}, "takes 2 inputs"),
        ({"family": "elementwise", "inputs": ["*v"], "expression": "v"}, "named inputs"),
        ({"family": "elementwise", "expression": {"f": "x // one"}}, "it has '//'"),
    ],
)
def test_a_wrong_field_is_refused(fields, problem):
    with pytest.raises(pg.errors.PlugradError, match=problem):
        Op("Wrong", **fields)


def test_a_numpy_op_has_no_second_numpy_function():
    with pytest.raises(ValueError, match="takes no other as `numpy`"):
        pg.extend.numpy_op(numpy=np.exp)(np.cbrt)
    assert pg.extend.numpy_op(numpy=np.cbrt)(np.cbrt)(8.0) == 2


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_registered_op_is_pickled_by_name(protocol):
    tanh, op = pg.raw_ops.Tanh, add_hypot()
    for each in (tanh, op, pg.raw_ops.Hypot):
        assert pickle.loads(pickle.dumps(each, protocol)) is each
    layer = pg.layers.Dense(2, activation=pg.extend.formula_op("Twice")(lambda x: x * 2))
    np.testing.assert_array_equal(layer(X[None]), pickle.loads(pickle.dumps(layer))(X[None]))
    assert copy.deepcopy(Op("Tanh", doc="Not registered.")).doc == "Not registered."


def test_a_third_party_identity_stops_gradients_and_vanishes_from_a_trace():
    op = add_op(Op("Detach", family="elementwise", traits=["identity", "compilable"]))
    pg.extend.kernel(op, backend=None)(lambda x: x)
    pg.no_gradient(op)
    v = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        y = op(v) * 3
    assert "stop_gradient" in tape.explain(y, v)
    assert "Detach" not in pg.function(lambda x: op(x) * 3).explain(X)


def test_dtypes_have_numpys_kinds():
    for dtype in pg.extend.ALL_DTYPES:
        assert dtype.kind == ("f" if dtype is pg.bfloat16 else dtype.dtype.kind)
        assert dtype.is_differentiable == dtype.is_floating == (dtype in pg.extend.FLOATS)
