"""The compiler's CUDA C: NVRTC builds it, and the stand-in runs it thread by thread."""

import os
import threading
from dataclasses import replace

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Plugin, expression_kernel
from plugrad_core.host import placement
from support import opencl_forms, programs
from support.cupy_stand_in import calls, raw
from support.requirements import need


@pytest.mark.parametrize("dtype", programs.DTYPES, ids=str)
def test_every_op_builds_for_an_h100_and_agrees_with_the_cpu(cupy, dtype):
    programs.check_every_op("cuda:1", dtype)


@pytest.mark.parametrize("name", ["convolution", "pooling", "uniform", "fused rows"])
def test_windows_draws_and_rows_agree_with_the_cpu(cupy, name):
    opencl_forms.assert_like_cpu("cuda:1", *opencl_forms.CALLS[name])


def test_nvrtc_builds_compiled_source_into_a_cubin(cupy):
    need(raw.nvrtc(), "CuPy and NVRTC")
    before = {*raw.cubins}
    with pg.device("cuda:1"):
        assert programs.compiled(lambda x: pg.math.erfc(x % 7.25) * np.inf, 1.0) == np.inf
    (source,) = raw.cubins.keys() - before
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
def test_a_fused_program_gives_its_values_and_their_mean(cupy, shape, axes):
    rng = np.random.default_rng(0)
    x, y = rng.random(shape, "float32"), rng.random(shape[-1:], "float32")
    mean = pg.reduce_mean(np.asarray(x * y), axes).numpy()
    with pg.device("cuda:1"):
        results = programs.compiled(lambda x, y: (x * y, pg.reduce_mean(x * y, axes)), x, y)
    np.testing.assert_array_equal(results[0].numpy(), x * y, strict=True)
    np.testing.assert_allclose(results[1].numpy(), mean, rtol=1e-5, strict=True)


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


def test_a_large_formula_and_its_gradient_agree_with_the_cpu(cupy):
    def step(x):
        return pg.value_and_grad(lambda x: pg.reduce_sum(pg.nn.gelu(x)))(x)

    opencl_forms.assert_like_cpu("cuda:1", step, opencl_forms.values(40, 900))


def test_the_kernels_of_a_graph_are_built_at_once(cupy, monkeypatch):
    class Waiting(raw.CountedKernel):
        def compile(self):
            together.wait(30)

    together, compiler = threading.Barrier(2), placement.find_device("cuda:1")._compiler
    assert compiler.parallel_builds == min(os.cpu_count(), 16)
    monkeypatch.setattr(compiler, "parallel_builds", 2)
    monkeypatch.setattr(cupy, "RawKernel", Waiting)
    x = pg.ones([3] * 4).to("cuda:1")
    with calls() as made:
        pg.nn.conv2d(x, x, 1, "SAME")  # It pads, and then multiplies.
    assert [kind for kind, _ in made].count("launch") == 2


def test_independent_launches_join_and_temporaries_share_memory_without_harm(cupy):
    def f(*xs):
        return [pg.reduce_sum(pg.exp(x - pg.reduce_max(x, 0)), 0) for x in xs]

    compiler = placement.find_device("cuda:1")._compiler
    compiler.dialect = replace(compiler.dialect, threads=4, max_serial_work=0)
    arrays = [opencl_forms.values(*shape) for shape in [(300, 3), (9, 5), (200, 7)]]
    with pg.device("cuda:1"), calls() as made:
        results = programs.compiled(f, *arrays)
    kinds = [kind for kind, _ in made]
    assert kinds.count("launch") == 5 and kinds.count("allocation") == len(results) + 1
    for ours, x in zip(results, arrays, strict=True):
        np.testing.assert_allclose(ours.numpy(), np.exp(x - x.max(0)).sum(0), rtol=1e-5)
