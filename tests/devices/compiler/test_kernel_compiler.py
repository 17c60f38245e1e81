"""`KernelCompiler`, as a vendor uses it."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Dialect, KernelCompiler, Op, PreparedKernel, errors, expression_kernel
from plugrad_core.host.placement import find_device
from support import compiled_device
from support.compiled_device import on
from support.opencl_forms import CALLS, assert_like_cpu, values
from support.reference_device import refdevice  # noqa: F401

raw = pg.raw_ops


@pytest.fixture
def chip(register, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    module = compiled_device.load()
    register(module.plugin, "chip")
    return module


@pytest.fixture
def launches(chip, monkeypatch):
    found, launch = [], chip.CCompiler.launch
    monkeypatch.setattr(chip.CCompiler, "launch", lambda *a: (found.append(a[2]), launch(*a)))
    return found


QUICK = ["broadcast and strided", "convolution", "gather", "scatter", "scans", "fused rows"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CALLS]
)
def test_a_device_with_no_kernel_agrees_with_the_cpu(chip, name):
    assert_like_cpu("chip:0", *CALLS[name])


@pytest.mark.parametrize("name", ["broadcast and strided", "six axes", "concat"])
def test_views_are_optional(chip, name):
    del chip.CCompiler.view, chip.CCompiler.layout
    assert_like_cpu("chip:0", *CALLS[name])


def test_with_views_moving_elements_launches_nothing(launches):
    (x,) = on("chip", values(4, 6))
    y = pg.broadcast_to(pg.transpose(pg.reshape(x[::-1], [4, 2, 3]))[1:], [5, 2, 2, 4])
    ones = pg.ones_like(y)
    assert not launches
    wanted = np.broadcast_to(values(4, 6)[::-1].reshape(4, 2, 3).T[1:], (5, 2, 2, 4))
    np.testing.assert_array_equal(y, wanted)
    np.testing.assert_array_equal(ones, np.ones_like(wanted))


@pytest.mark.parametrize("replaces", [False, True])
def test_the_plugins_own_kernel_runs_under_function_unless_the_compiler_replaces_it(
    chip, launches, replaces
):
    chip.CCompiler.replaces_kernels, calls = replaces, []
    chip.plugin.kernel("Tanh", "chip")(lambda x: calls.append(x) or x)
    f, (x,) = pg.function(lambda x: pg.tanh(x * x + x) * x + x), on("chip", [1.0, 2.0])
    f(x)
    calls.clear(), launches.clear()
    f(x)
    assert (len(calls), len(launches)) == ((0, 1) if replaces else (1, 2))


@pytest.mark.parametrize(
    "kernel", [lambda x, y: NotImplemented, PreparedKernel(lambda call: NotImplemented)]
)
def test_a_call_that_the_plugins_kernel_declines_is_compiled(chip, kernel):
    chip.plugin.kernel("AddV2", "chip")(kernel)
    (x,) = on("chip", [1.0, 2.0])
    assert [(x + x).numpy().tolist() for _ in range(2)] == [[2, 4]] * 2


def test_a_bad_index_raises_at_once_unless_the_device_defers_errors(chip):
    x, good, bad = on("chip", [1.0, 2.0], [1], [1, 7])
    with pytest.raises(errors.OutOfRangeError, match="index 7"):
        raw.Gather(x, bad)
    assert raw.Gather(x, good).numpy() == [2]
    compiler = find_device("chip").compiler
    compiler.defers_errors = True
    assert chip.mapped(compiler.check_indices(bad._buffer, 2)).tolist() == [1, 0]
    with pytest.raises(errors.OutOfRangeError, match="index 7"):
        compiler.raise_deferred()
    compiler.raise_deferred()


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_a_scatter_into_no_elements_still_checks_its_indices(chip, shape):
    updates, indices = on("chip", np.ones((1, shape[1]), "f4"), [3])
    with pytest.raises(errors.OutOfRangeError, match="index 3"):
        raw.ScatterAddRows(updates, indices, rows=shape[0])


def test_a_long_scatter_and_a_scan_lose_no_small_terms_without_float64(chip):
    chip.CDevice.dtypes = (pg.bool, pg.int32, pg.float32)
    x, rows = on("chip", np.float32([2**24, *[1] * 5000]), np.zeros(5001, "i4"))
    assert raw.ScatterAddRows(x, rows, rows=2).numpy().tolist() == [2**24 + 5000, 0]
    assert pg.cumsum(x).numpy()[-1] == 2**24 + 5000


def test_every_compiled_call_runs_within_the_devices_launch(chip, monkeypatch):
    inside, launch = [], chip.CCompiler.launch

    def entered(self, kernel, buffers):
        inside.append(True)
        result = kernel(*buffers)
        inside.pop()
        return result

    chip.CDevice.launch = entered
    monkeypatch.setattr(chip.CCompiler, "launch", lambda *a: inside[0] and launch(*a))
    f, (x,) = pg.function(lambda x: x * x + x), on("chip", [1.0, 2.0])
    assert [each(x).numpy().tolist() for each in (f, f, f, pg.square, pg.square)][2:4] == [
        [2, 6],
        [1, 4],
    ]


def test_a_graph_that_does_not_build_runs_op_by_op(chip, monkeypatch):
    def body(x):
        return x * x + x

    (x,) = on("chip", [1.0, 2.0])
    body(x)

    def refuse(self, source):
        raise errors.DeviceError("too long")

    monkeypatch.setattr(chip.CCompiler, "build", refuse)
    f = pg.function(body)
    with pytest.warns(errors.PluginWarning, match="too long"):
        assert [f(x).numpy().tolist() for _ in range(2)] == [[2, 6]] * 2


def test_a_build_that_returns_nothing_is_named(chip):
    chip.CCompiler.build = lambda self, source: None
    with pytest.raises(errors.PluginError, match=r"CCompiler\.build returned None"):
        pg.exp(*on("chip", [1.0]))


def test_the_cache_calls_make_once_for_a_key(chip, monkeypatch, tmp_path):
    monkeypatch.setenv("PLUGRAD_CACHE_DIR", str(tmp_path))
    cached = find_device("chip").compiler.cached
    assert [cached(lambda: b"1", "a"), cached(lambda: b"2", "a"), cached(lambda: b"3", "b")] == [
        b"1",
        b"1",
        b"3",
    ]


def _halve(backend):
    op = pg.extend.add_op(Op("Halve", family="elementwise", decomposition=lambda x: x * 0.5))
    pg.extend.kernel(op, backend)(expression_kernel("x / 2 + 100"))
    return op


@pytest.mark.parametrize("backend", ["chip", "cpu"])
def test_an_expression_kernel_runs_where_c_is_built(chip, backend):
    with warnings.catch_warnings(action="error"):
        assert _halve(backend)(*on(backend, [3.0])).numpy() == [101.5]


def test_an_expression_kernel_warns_where_it_cannot_be_used(refdevice):  # noqa: F811
    with pytest.warns(errors.PluginWarning, match=r"Halve\(float32\) is not used on refdevice:0"):
        assert _halve("refdevice")(*on(refdevice, [3.0])).numpy() == [1.5]


def test_a_bad_dialect_or_compiler_is_named(chip):
    c = Dialect.for_c()
    with pytest.raises(ValueError, match="not 100"):
        replace(c, threads=100)
    with pytest.raises(ValueError, match="`thread` and `barrier`"):
        replace(c, threads=64)
    with pytest.raises(ValueError, match="`group`"):
        KernelCompiler.__init__(object.__new__(chip.CCompiler), find_device("chip"), c)
    with pytest.raises(TypeError, match="add_compiler takes"):
        chip.plugin.add_compiler("chip", find_device("chip").compiler)
