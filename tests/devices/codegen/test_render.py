"""The generator alone: a dialect of plain C, built by the system's compiler."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg
from plugrad_devices.codegen import expressions, iteration, render
from plugrad_devices.codegen.program import (
    Cast,
    Input,
    Literal,
    Program,
    Reduce,
)
from plugrad_devices.cpu import dialect
from support import programs
from support.requirements import need_program

F32 = pg.float32
# The CPU's C with the kernel exported, and with the workarounds that other devices' libraries need.
C = replace(dialect.C, kernel="void", apart="", sound_library=False, item="item_number")
C = replace(C, prelude=C.prelude + "long item_number;")


def layout_of(array, rank):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return iteration.broadcast((0, strides), array.shape, rank)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`run(program, shape, *operands, reduced=None)` fills the outputs and gives the fault."""
    compiler, folder, built = need_program("cc"), tmp_path_factory.mktemp("c"), {}

    def run(program, shape, *operands, reduced=None):
        layouts = [layout_of(array, len(shape)) for array in operands]
        route = iteration.plan(
            shape, layouts, iteration.Schedule(1, 1 << 10 if reduced else 5, 3), reduced
        )
        assert route.parts == 1
        source = render.render(program, C, route.rank)
        if source not in built:
            path = str(folder / f"{len(built)}.so")
            command = [compiler, "-shared", "-fPIC", "-fwrapv", "-xc", "-", "-lm", "-o", path]
            subprocess.run(command, input=source.text, text=True, check=True)
            built[source] = ctypes.CDLL(path)

        class IterationSpace(ctypes.Structure):
            _fields_ = (("bytes", ctypes.c_ubyte * len(route.argument)),)

        faults = np.zeros(3, np.int64)
        buffers = [*operands, *[faults] * source.can_fault]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in buffers]
        for item in range(route.items):
            ctypes.c_long.in_dll(built[source], "item_number").value = item
            built[source][render.NAME](*pointers, IterationSpace.from_buffer_copy(route.argument))
        return faults[0]

    return run


@pytest.mark.parametrize("dtype", programs.DTYPES, ids=str)
def test_every_op_agrees_with_the_cpu(run, dtype):
    program, inputs, wanted = programs.every_op(dtype)
    outputs = [np.empty_like(each) for each in wanted.values()]
    assert not run(program, inputs[0].shape, *inputs, *outputs)
    programs.assert_results(outputs, wanted)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16], ids=str)
def test_every_half_converts_exactly_and_ties_round_to_even(run, dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype.dtype)
    wide = np.empty(halves.shape, np.float32)
    run(Program.of(Input(dtype), Cast((0,), F32)), halves.shape, halves, wide)
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    with np.errstate(all="ignore"):
        ties = wide[1:] / 2 + wide[:-1] / 2
        near = np.concatenate([ties, np.nextafter(ties, 0), np.float32([65519, 65520, 3.4e38])])
        wanted, got = near.astype(dtype.dtype), np.empty(near.shape, dtype.dtype)
    run(Program.of(Input(F32), Cast((0,), dtype)), near.shape, near, got)
    np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))


@given(shape=st.lists(st.integers(0, 3), max_size=6), data=st.data())
def test_one_kernel_maps_and_reduces_over_any_layout(run, shape, data):
    axes = range(len(shape))
    order = data.draw(st.permutations(axes))
    reduced = tuple(axis for axis in axes if data.draw(st.booleans()))
    steps = [slice(None, None, data.draw(st.sampled_from([1, -1]))) for _ in axes]
    rng = np.random.default_rng(0)
    x = rng.random([shape[axis] for axis in order], np.float32).transpose(np.argsort(order))
    x = x[(*steps, ...)]
    y = rng.random([data.draw(st.sampled_from([1, size])) for size in shape], np.float32)
    nodes = [Input(F32), Input(F32), Literal(0.5, F32), programs.node("Mul", (0, 2), F32)]
    nodes += [programs.node("AddV2", (3, 1), F32), Reduce("Sum", 4, F32), Reduce("Max", 0, F32)]
    kept = [1 if axis in reduced else size for axis, size in enumerate(shape)]
    outputs = [np.full(each, np.nan, np.float32) for each in (shape, kept, kept)]
    run(Program(tuple(nodes), (4, 5, 6)), shape, x, y, *outputs, reduced=reduced)
    np.testing.assert_array_equal(outputs[0], x * 0.5 + y)
    np.testing.assert_allclose(outputs[1], np.sum(x * 0.5 + y, reduced, keepdims=True), 1e-6)
    np.testing.assert_array_equal(outputs[2], np.max(x, reduced, keepdims=True, initial=-np.inf))


def test_half_precision_is_rounded_after_each_op(run):
    half = pg.float16
    program = Program.of(
        Input(half), programs.node("Square", (0,), half), programs.node("Sqrt", (1,), half)
    )
    out = np.empty(2, np.float16)
    run(program, (2,), np.float16([3, 300]), out)
    assert out.tolist() == [3, np.inf]


def test_a_fault_is_reported(run):
    program = Program.of(Input(pg.int32), programs.node("FloorDiv", (0, 0), pg.int32))
    fault = run(program, (2,), np.int32([1, 0]), np.int32([0, 0]))
    assert type(expressions.error_for(fault, 0, 0)) is pg.errors.DivisionByZeroError


def test_literals_keep_their_sign_and_range(run):
    numbers = [(0.0, F32), (-0.0, F32), (-np.inf, F32), (1e99, F32), (-(2**63), pg.int64)]
    assert Literal(*numbers[0]) != Literal(*numbers[1])
    outputs = [np.empty((), dtype.dtype) for _, dtype in numbers]
    run(Program(tuple(Literal(*each) for each in numbers), (0, 1, 2, 3, 4)), (), *outputs)
    assert [repr(out.item()) for out in outputs] == ["0.0", "-0.0", "-inf", "inf", str(-(2**63))]


@pytest.mark.parametrize(
    "text", ["", "x; x", "x*2,5", "x) + (x", "(x", "x // c", "x /* c", "{x}", "#x", '"x"']
)
def test_text_that_is_not_one_expression_is_refused(text):
    with pytest.raises(pg.errors.InvalidArgumentError, match="not one C expression"):
        pg.extend.expression_kernel(text)


def test_the_generator_imports_no_backend(run_python):
    run_python("""
        import sys
        from plugrad_devices.codegen import calls, render
        assert not {"pyopencl", "cupy"} & set(sys.modules)
    """)
