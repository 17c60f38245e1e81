"""What the authors of native kernels use: C expressions, and the device's own methods."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Op, Plugin, PreparedKernel, Spec, expression_kernel
from support.opencl_forms import assert_like_cpu, values


@pytest.fixture
def define(register):
    """`define(text, formula, **fields)` gives an op with that expression on every device."""
    plugin = register(Plugin())

    def define(text, formula, **fields):
        op = plugin.formula_op("Mine", **{"family": "elementwise", **fields})(formula)
        plugin.kernel(op, None)(expression_kernel(text))
        return op

    return define


@pytest.mark.parametrize("dtype", [pg.float16, pg.float64], ids=str)
def test_an_expression_broadcasts_and_takes_attributes(device, define, dtype):
    op = define(
        "x > 0 ? fmax(x, 0.5) / n : y * (T)0.1",
        lambda x, y, n=1: pg.where(x > 0, pg.maximum(x, 0.5) / n, y * 0.1),
    )
    x, y = values(19, 3, dtype=dtype), values(19, dtype=dtype)
    assert_like_cpu(device, lambda x, y: [op(pg.transpose(x), y, n=n) for n in (2, 0.3)], x, y)
    assert any("fmax(x, 0.5" in source for source, _ in device._runtime.builder._kernels)


def test_plain_arithmetic_runs_on_vectors_with_the_built_in_functions(device, define):
    op = define("tanh(x) + 1e-1 * sin(x)", lambda x: pg.tanh(x) + 0.1 * pg.sin(x))
    assert_like_cpu(device, op, np.float32([1e-20, 1e20, 0.3]))
    source = next(text for text, _ in device._runtime.builder._kernels if "1e-1f" in text)
    assert "lanes0" not in source


def test_an_expression_may_give_a_bool_of_integers(opencl, define):
    op = define(
        "x % n",
        lambda x, n=256: x % n != 0,
        dtypes=[pg.int32],
        infer=lambda x, n: Spec(x.shape, pg.bool),
    )
    assert_like_cpu(opencl, lambda x: op(x, n=512), np.int32([0, 1, 256, 512]))


def test_parameters_may_have_the_names_of_c_keywords(opencl, define):
    op = define("half / T + local", lambda half, local, T=1.0: half / T + local)
    assert_like_cpu(opencl, lambda x: op(x, x, T=4.0), values(5))


def test_an_expression_that_does_not_build_shows_its_line(opencl, define):
    op = define("x + typo", lambda x: x)
    with pg.device("opencl"):
        with pytest.raises(
            pg.errors.DeviceError, match=r"(?s)does not build.*x \+ typo.*`expression` of Mine"
        ):
            op(1.0)
        assert float(pg.constant(1.0) + 1) == 2


def test_an_expression_needs_an_elementwise_op_and_numbers(opencl, define):
    with pg.device("opencl"):
        with pytest.raises(pg.errors.PluginError, match="family='elementwise'"):
            define("x", lambda x: x, family="other")(1.0)
        with pytest.raises(TypeError, match="mode to be a number"):
            define("x * mode", lambda x, mode="fast": x)(1.0)


SOURCE = """__kernel void scale(__global const float *x, __global float *out, float by) {
    out[get_global_id(0)] = x[get_global_id(0)] * by;
}"""


def test_a_hand_written_kernel_needs_only_the_device(opencl, register):
    plugin = register(Plugin())
    op = plugin.add_op(Op("Triple"))

    def prepare(call):
        device, launch = call.device, call.device.build(SOURCE, "scale")

        def kernel(x):
            out = device.empty(x.shape, x.dtype)
            launch([x.size], None, device.contiguous(x), out, np.float32(3))
            return out

        return kernel

    plugin.kernel(op, "opencl")(PreparedKernel(prepare))
    with pg.device("opencl"):
        x = pg.constant(values(4, 5))
        for view in (x, x[1:], pg.transpose(x), x[:0]):
            np.testing.assert_array_equal(op(view), view.numpy() * 3)


def test_a_wrong_launch_is_a_clear_error(opencl):
    launch, out = opencl.build(SOURCE, "scale"), opencl.empty([4], "float32")
    with pg.device("opencl"):
        view = pg.constant(values(8))[::2]._buffer
    assert (view.offset, view.strides) == (0, (2,))
    with pytest.raises(ValueError, match="strided view"):
        launch([4], None, view, out, np.float32(1))
    with pytest.raises(TypeError, match="NumPy scalar"):
        launch([4], None, out, out, 1.0)
    with pytest.raises(TypeError, match="takes 3 arguments"):
        launch([4], None, out, out)
    with pytest.raises(TypeError, match=r"Argument 2 of scale does not have the size"):
        launch([4], None, out, out, b"too many bytes")
    for wrong in (np.float64(1), np.int32(1), out):
        with pytest.raises(TypeError, match=r"2 \(by\) of scale is declared as float.*np.float32"):
            launch([4], None, out, out, wrong)
    with pytest.raises(TypeError, match=r"0 \(x\) of scale .* Pass a buffer"):
        launch([4], None, np.int64(1), out, np.float32(1))
    with pytest.raises(TypeError, match=r"0 \(x\) of scale .* a buffer of float64.*dtypes="):
        launch([4], None, opencl.empty([4], "float64"), out, np.float32(1))
    with pytest.raises(LookupError, match="It has: scale"):
        opencl.build(SOURCE, "shift")
