"""How many passes over memory a program makes, and what it stores on the way."""

import numpy as np
import pytest

import plugrad as pg
from plugrad_devices.compiler import regions
from plugrad_devices.compiler.schedule import Launch
from plugrad_devices.cpu.assembly import Assembly
from support.requirements import need_program


@pytest.fixture
def program_of(monkeypatch):
    """The program of a function's value and gradient. It also checks the results."""
    need_program("cc")
    made, original = [], regions.program_for

    def noting(*args):
        made.append(original(*args))
        return made[-1]

    def program(body, *shapes):
        def step(*inputs):
            with pg.GradientTape() as tape:
                tape.watch(inputs[:-1])
                y = body(*inputs[:-1])
            return [y, *tape.gradient(y, inputs[:-1], output_gradients=inputs[-1])]

        inputs = [pg.random.normal(shape, dtype=pg.float64) for shape in shapes]
        inputs.append(pg.random.normal(body(*inputs).shape, dtype=pg.float64))
        wanted, f = step(*inputs), pg.function(step, strict=True)
        monkeypatch.setattr(regions, "program_for", noting)
        f(*inputs)
        for got, expected in zip(f(*inputs), wanted, strict=True):
            np.testing.assert_allclose(got, expected, 1e-8, 1e-9)
        return made[-1]

    return program


def passes(program, elements):
    """The launches that touch a tensor of so many elements."""
    launches = [step for step in program.steps if isinstance(step, Launch)]
    return sum(any(value.size >= elements for value in step.operands) for step in launches)


def largest_temporary(program):
    return max(value.size for _, born, _ in program.lifetimes() for value in born)


def normalized(x, scale, axis):
    centred = x - pg.reduce_mean(x, axis, keepdims=True)
    return centred * pg.math.rsqrt(pg.reduce_mean(centred**2, axis, keepdims=True) + 1e-5) * scale


def test_a_normalization_of_rows_and_its_gradient_are_one_pass(program_of):
    program = program_of(lambda x, scale: normalized(x, scale, -1), (512, 300), (300,))
    assert passes(program, 512 * 300) == 1


def test_a_softmax_and_its_gradient_are_one_pass(program_of):
    assert passes(program_of(pg.nn.softmax, (16, 40, 200)), 16 * 40 * 200) == 1


def test_a_stencil_stores_nothing_but_its_results(program_of):
    def stencil(u):
        return pg.roll(u, 1, 0) + pg.roll(u, -1, 1) - 2 * u

    program = program_of(stencil, (40, 50))
    assert not [value for _, born, _ in program.lifetimes() for value in born]


@pytest.mark.parametrize(("groups", "strides"), [(1, 1), (1, 2), (3, 1), (12, 1), (12, 2)])
def test_a_convolution_and_its_gradients_store_no_patches(program_of, groups, strides):
    def convolve(x, filter):
        return pg.raw_ops.Conv2D(x, filter, strides=strides, padding="SAME")

    program = program_of(convolve, (4, 30, 31, 12), (5, 5, 12 // groups, 12))
    assert largest_temporary(program) <= 3 * (
        4 * 30 * 31 * 12
    )  # Patches would take 25 / 4 times or more.


def test_the_arena_is_shared_by_values_that_do_not_live_together(program_of):
    def chain(x):
        for _ in range(12):
            x = pg.stop_gradient(x @ x / 99) + pg.eye(96, dtype=x.dtype)
        return x

    program = program_of(lambda x: chain(x) * x, (96, 96))
    assembly = Assembly(program, dict.fromkeys(program.functions(), 0), 1)
    assert assembly.scratch_bytes < 6 * 96 * 96 * 8
