"""The generator's CUDA C: NVRTC builds it, and the stand-in runs it thread by thread."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Plugin, expression_kernel
from plugrad_core.host import placement, registry
from plugrad_devices.codegen import expressions, render
from plugrad_devices.codegen.program import Input, Literal, Position, Program, Reduce
from plugrad_devices.cuda.dialect import CUDA, OPTIONS
from support import programs
from support.cupy_stand_in import raw
from support.requirements import need


@pytest.fixture
def run(cupy):
    device = placement.find_device("cuda:1")

    def run(program, shape, *arrays, **keywords):
        buffers = [device.upload(np.array(x.T, order="C")).transpose() for x in arrays]
        kernel = device._program_kernel(program, shape, [x.shape for x in arrays], **keywords)
        results = kernel(*buffers)
        return [device.download(x) for x in (results if type(results) is list else [results])]

    return run


@pytest.mark.parametrize("dtype", [pg.bool, *pg.extend.NUMBERS], ids=str)
def test_every_op_and_reduction_builds_for_an_h100_and_agrees_with_the_cpu(run, dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.uniform(low, 4, (5, 7)).astype(dtype.dtype) for low in (-4 * dtype.is_floating, 1))
    nodes, expected = [Input(dtype), Input(dtype)], []
    for name in sorted(programs.OPS.keys() - {"LeakyRelu", "SelectV2"}):
        op = registry.current().op(name)
        if dtype in op.dtypes:
            expected.append(op(*(x, y)[: len(op.inputs)]))
            nodes.append(programs.node(name, (0, 1)[: len(op.inputs)], dtype, expected[-1].dtype))
    for name in expressions.REDUCTIONS:
        op = registry.current().op(name)
        if dtype in op.dtypes and (name != "Mean" or dtype.is_floating):
            expected.append(op(y, axis=[1]))
            nodes.append(Reduce(name, 1, dtype))
    program = Program(tuple(nodes), tuple(range(2, len(nodes))))
    results = run(program, (5, 7), x, y, reduced=(1,))
    for node, result, wanted in zip(nodes[2:], results, expected, strict=True):
        assert result.dtype == wanted.dtype
        np.testing.assert_allclose(
            result.astype("float64"),
            wanted.numpy().astype("float64"),
            rtol=1e-2 if dtype.size == 2 else 1e-5,
            err_msg=str(node),
        )


def test_nvrtc_builds_generated_source_into_a_cubin(cupy):
    need(raw.nvrtc(), "CuPy and NVRTC")
    program = Program.of(
        Input(pg.float32), Literal(np.inf, pg.float32), programs.node("Mul", (0, 1), pg.float32)
    )
    source = render.render(program, CUDA, 4).text
    placement.find_device("cuda:1")._built(source, render.NAME, OPTIONS)
    assert raw.cubins[source].startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 5), (0, 1)),
        ((3, 9000), (1,)),
        ((700, 130), (0,)),
        ((2, 3, 4, 3, 2), (0, 2, 4)),
        ((0, 3), (0,)),
        ((0, 3), (1,)),
        ((), ()),
    ],
)
def test_a_fused_program_gives_its_values_and_their_mean(run, shape, axes):
    rng, f32 = np.random.default_rng(0), pg.float32
    x, y = rng.random(shape, "float32"), rng.random(shape[-1:], "float32")
    nodes = (Input(f32), Input(f32), programs.node("Mul", (0, 1), f32), Reduce("Mean", 2, f32))
    mean = pg.reduce_mean(np.asarray(x * y), axes).numpy()
    arrays = np.asarray(x), np.asarray(y)
    results = run(Program(nodes, (2, 3)), shape, *arrays, reduced=axes)
    np.testing.assert_array_equal(results[0], x * y, strict=True)
    np.testing.assert_allclose(results[1], mean, rtol=1e-5, strict=True)


def test_a_position_counts_the_elements_or_those_of_the_reduced_axes(run):
    (result,) = run(Program.of(Position(pg.int32)), (2, 300))
    np.testing.assert_array_equal(result, np.arange(600).reshape(2, 300))
    last = Program.of(Position(pg.int32), Reduce("Max", 0, pg.int32))
    assert run(last, (2, 300), reduced=(1,), keep_dims=True)[0].tolist() == [[299], [299]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_one_expression_serves_broadcast_reversed_and_empty_inputs(cupy, register, dtype):
    plugin = Plugin()

    @plugin.numpy_op(family="elementwise")
    def Blend(x, y, weight=0.5):
        return weight * x / (1.0 + np.abs(y))

    plugin.kernel(Blend, "cuda")(expression_kernel("weight * x / (1.0 + fabs(y))"))
    register(plugin)
    x = pg.constant(np.linspace(-2, 2, 900).reshape(3, 300), dtype)
    for key in (np.s_[::-1, ::-2], np.s_[:0], np.s_[1, 2]):
        results = [Blend(each[key], each[:, :1, None], weight=3) for each in (x, x.to("cuda:1"))]
        np.testing.assert_allclose(*results, rtol=10 * np.finfo(dtype).eps, strict=True)


def test_an_expression_that_does_not_build_names_its_plugin_and_the_cause(cupy, register):
    plugin = Plugin()
    op = plugin.formula_op("Typo", family="elementwise")(lambda x: x)
    plugin.kernel(op, "cuda")(expression_kernel("fabz(x)"))
    register(plugin, "careless")
    with pytest.raises(pg.errors.DeviceError, match=r"(?s)does not build.*fabz.*'careless'"):
        op(pg.constant(1.0).to("cuda:1"))


def test_a_fault_in_a_generated_kernel_raises_at_the_next_read(run):
    program = Program.of(Input(pg.int32), programs.node("FloorDiv", (0, 0), pg.int32))
    with pytest.raises(pg.errors.DivisionByZeroError):
        run(program, (2,), np.array([1, 0], "int32"))
    assert run(program, (2,), np.array([1, 2], "int32"))[0].tolist() == [1, 1]
