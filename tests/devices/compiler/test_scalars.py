"""Single elements in compiled code: ops, conversions and constants."""

import numpy as np
import pytest

import plugrad as pg
from support import programs
from support.requirements import need_program


@pytest.fixture(autouse=True)
def _compiler():
    need_program("cc")


@pytest.mark.parametrize("dtype", programs.DTYPES, ids=str)
def test_every_op_agrees_with_numpy(dtype):
    programs.check_every_op("cpu", dtype)


@pytest.mark.parametrize(
    "dtype", [pg.float16, pg.bfloat16, pg.float8_e4m3fn, pg.float8_e5m2], ids=str
)
def test_every_small_float_converts_exactly_and_ties_round_to_even(dtype):
    every = np.arange(1 << 8 * dtype.size, dtype=f"u{dtype.size}").view(dtype.dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(
            programs.compiled(lambda x: pg.cast(x, pg.float32), every), wide
        )
        ordered = np.sort(wide[np.isfinite(wide)])
        beyond = ordered[-1] + (ordered[-1] - ordered[-2]) / 2
        ties = np.append(ordered[:-1] / 2 + ordered[1:] / 2, np.float32([beyond, -beyond, 3.4e38]))
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        got = programs.compiled(lambda x: pg.cast(x, dtype), near).numpy()
        wanted = near.astype(dtype.dtype)
    np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))
    np.testing.assert_array_equal(
        *(np.signbit(each[near == near].astype(np.float32)) for each in (got, wanted))
    )


def test_half_precision_is_rounded_after_each_op():
    assert programs.compiled(lambda x, y: x + y - x, np.float16(2048), np.float16(1)) == 0


def test_literals_keep_their_sign_and_range():
    assert programs.compiled(lambda x: x // -(2**63) + 1, np.int64(-(2**63))) == 2
    assert programs.compiled(lambda x: x // (2**64 - 2), np.uint64(2**64 - 1)) == 1
    assert programs.compiled(lambda x: 1 + x**-np.inf, 0.5) == np.inf


@pytest.mark.parametrize(
    "text", ["", "x; x", "x*2,5", "x) + (x", "(x", "x // c", "x /* c", "{x}", "#x", '"x"']
)
def test_text_that_is_not_one_expression_is_refused(text):
    with pytest.raises(pg.errors.InvalidArgumentError, match="not one C expression"):
        pg.extend.expression_kernel(text)


def test_the_compiler_imports_no_backend(run_python):
    run_python("""
        import sys
        from plugrad_devices.compiler import queues
        assert not {"pyopencl", "cupy"} & set(sys.modules)
    """)


def test_a_constant_exponent_may_be_the_larger_operand():
    result = programs.compiled(lambda x: pg.reduce_sum(x ** pg.fill([3, 2], 2.0)), [1.0, 2.0])
    assert result == 15
