"""Large arrays, which take the pooled, blocked and threaded kernels."""

import numpy as np
import pytest
from scipy import special

import plugrad as pg

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    "shapes",
    [
        ((300_001,), ()),
        ((701, 1), (503,)),
        ((1, 2, 200_001), (2, 1)),
        ((40_000,), (40_000,)),
        ((3, 5, 30_011), (3, 1, 1)),
    ],
    ids=str,
)
def test_blocks_cover_every_broadcast(shapes):
    a, b = (rng.normal(size=shape).astype("float32") for shape in shapes)
    x, y = pg.constant(a), pg.constant(b)
    np.testing.assert_array_equal(x * y, a * b)
    np.testing.assert_array_equal(pg.where(x > y, x, y), np.maximum(a, b))
    np.testing.assert_array_equal(pg.where(x > y, x, 0), np.where(a > b, a, 0))
    np.testing.assert_allclose(pg.sigmoid(pg.transpose(x + y)), special.expit(a + b).T, 1e-5)
    for axis in (0, -1):
        np.testing.assert_allclose(
            pg.nn.softmax(x + y, axis), special.softmax(np.float64(a + b), axis), 1e-4
        )


def test_an_error_in_a_block_reaches_the_caller():
    divisors = np.ones(1 << 20, np.int32)
    divisors[-1] = 0
    with pytest.raises(ZeroDivisionError):
        pg.constant(1) // divisors


def test_a_block_is_not_reused_while_a_view_of_it_lives():
    ones = pg.ones([1 << 18]) + 0
    view = pg.reshape(ones * 2, [512, 512])[::2, 1]
    others = [ones * 3 for _ in range(8)]
    assert (view.numpy() == 2).all() and len(others) == 8


def test_long_sums_down_columns_stay_accurate():
    x = pg.fill([1 << 21, 2], 0.1) + 0
    np.testing.assert_allclose(pg.reduce_sum(x, 0), 0.1 * (1 << 21), 1e-6)
    np.testing.assert_allclose(pg.cumsum(x)[-1], 0.1 * (1 << 21), 1e-6)
    np.testing.assert_allclose(
        pg.math.unsorted_segment_sum(x, np.zeros(1 << 21, "int32"), 1), 0.1 * (1 << 21), 1e-6
    )


def test_large_ops_work_after_a_fork_and_at_exit(run_python):
    result = run_python("""
        import atexit, os
        import plugrad as pg
        work = lambda: print(float(pg.reduce_max(pg.ones([1 << 20]) * 2)), flush=True)
        work()
        if hasattr(os, "fork") and not os.fork():
            work()
            os._exit(0)
        os.wait()
        atexit.register(work)
    """)
    assert result.stdout.split() == ["2.0"] * 3


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (1, 2), (0, 2), ()], ids=str)
@pytest.mark.parametrize("shape", [(3, 700, 5), (70, 2, 777), (1, 5000, 1)], ids=str)
def test_large_reductions_take_each_element_once(shape, axis):
    a = rng.integers(-9, 9, shape).astype("float32")
    a[0, 1, 0] = np.nan if axis == 2 else 100
    for x, wanted in ((pg.constant(a), a), (pg.constant(a)[:, ::-1], a[:, ::-1])):
        for keepdims in (False, True):
            for name in ("sum", "max", "min"):
                np.testing.assert_array_equal(
                    getattr(pg, f"reduce_{name}")(x, axis, keepdims).numpy(),
                    getattr(np, name)(wanted, axis, keepdims=keepdims),
                    strict=True,
                )


@pytest.mark.parametrize("shape", [(1 << 24,), (64, 511), (9, 100_003), (63, 4096)], ids=str)
def test_sums_of_equal_terms_stay_accurate_along_each_axis(shape):
    x = pg.fill(shape, 0.1) + 0
    for axis, size in enumerate(shape):
        np.testing.assert_allclose(pg.reduce_sum(x, axis), 0.1 * size, 1e-6)


@pytest.mark.parametrize("sizes", [(1, 1, 3), (3, 1, 1), (2, 1, 2), (1, 2, 2), (2, 2, 2)], ids=str)
def test_a_small_product_of_zeros_and_nans_is_nan(sizes):
    left, right = pg.zeros(sizes[:2]), pg.zeros(sizes[1:])
    for product in (left @ (right + np.nan), (left + np.inf) @ right):
        assert np.isnan(product).all()


@pytest.mark.parametrize("other", [(3,), (2000, 1)], ids=str)
def test_a_broadcast_over_very_short_rows_agrees_with_numpy(other):
    a, b = (rng.normal(size=shape).astype("float32") for shape in ((2000, 3), other))
    x, y = pg.constant(a), pg.constant(b)
    for _ in range(2):
        np.testing.assert_array_equal((y - x).numpy(), b - a, strict=True)
        np.testing.assert_array_equal((x < y).numpy(), a < b, strict=True)
        assert np.isinf(x / (y * 0)).all()
