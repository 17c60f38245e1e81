import numpy as np
import pytest

import plugrad as pg


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, -1])
def test_equal_elements_keep_their_order_in_both_directions(dtype, axis):
    x = np.random.default_rng(0).integers(0 if dtype == "uint8" else -4, 5, (3, 600))
    for direction, sign in [("ASCENDING", 1), ("DESCENDING", -1)]:
        wanted = np.argsort(sign * x, axis, kind="stable")
        order = pg.argsort(x.astype(dtype), axis, direction)
        assert order.dtype is pg.int32
        np.testing.assert_array_equal(order, wanted)
        values = pg.sort(x.astype(dtype), axis, direction)
        np.testing.assert_array_equal(values, np.take_along_axis(x, wanted, axis))
    top = pg.math.top_k(x.astype(dtype), 70).indices
    np.testing.assert_array_equal(top, np.argsort(-x, kind="stable")[:, :70])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_nan_is_the_largest_and_both_zeros_are_equal(dtype):
    x = pg.constant([np.nan, 0.0, -np.inf, -0.0, -np.nan, np.inf, -1.0], dtype)
    assert pg.argsort(x).numpy().tolist() == [2, 6, 1, 3, 5, 0, 4]
    assert pg.argsort(x, direction="DESCENDING").numpy().tolist() == [0, 4, 5, 1, 3, 6, 2]


def test_the_extremes_of_an_integer_type_sort():
    x = np.array([0, -(2**31), 2**31 - 1], np.int32)
    assert pg.argsort(x, direction="DESCENDING").numpy().tolist() == [2, 0, 1]


def test_top_k_names_its_parts_and_passes_gradients_to_the_chosen():
    x = pg.Variable([[1.0, 5.0, 3.0], [4.0, 4.0, 9.0]])
    with pg.GradientTape() as tape:
        top = pg.nn.top_k(x, pg.constant(2), index_type=pg.int64)
        loss = top.values * [10.0, 1.0]
    assert (top.indices.dtype, top.indices.numpy().tolist()) == (pg.int64, [[1, 2], [2, 0]])
    assert tape.gradient(loss, x).numpy().tolist() == [[0, 10, 1], [1, 0, 10]]


def test_empty_tensors_sort():
    assert pg.sort(pg.zeros([2, 0])).shape == (2, 0)
    assert pg.sort(pg.zeros([0, 3])).shape == (0, 3)
    assert pg.math.top_k(pg.zeros([2, 300]), 0).values.shape == (2, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.math.top_k([1.0], 2), "between 0 and the 1"),
        (lambda: pg.math.top_k(1.0), "scalar"),
        (lambda: pg.math.top_k([1.0], index_type=pg.float32), "index_type"),
        (lambda: pg.sort([1.0], direction="UP"), "direction"),
        (lambda: pg.sort([1.0], axis=1), "out of range"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()


@pytest.mark.parametrize("direction", ["ASCENDING", "DESCENDING"])
def test_uint32_sorts_over_its_whole_range(direction):
    values = [5, 2**32 - 1, 2**31, 0, 2**31 - 1]
    found = pg.sort(np.array(values, np.uint32), direction=direction).numpy().tolist()
    assert found == sorted(values, reverse=direction == "DESCENDING")
