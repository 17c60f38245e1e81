"""The gradient of several slices of one tensor, which are taken together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import plugrad as pg

SHAPE = (6, 4)


def assert_gradients_of_cubes(keys):
    """Checks two orders of derivatives, with another weight for each slice."""
    array, weights = np.arange(24.0).reshape(SHAPE), np.zeros(SHAPE)
    x = pg.Variable(array)
    with pg.GradientTape() as outer:
        with pg.GradientTape() as tape:
            parts = [x[key] ** 3 * weight for weight, key in enumerate(keys, 1)]
        first = tape.gradient(parts, x)
    for weight, key in enumerate(keys, 1):
        weights[key] += weight
    np.testing.assert_array_equal(first, 3 * weights * array**2)
    np.testing.assert_array_equal(outer.gradient(first, x), 6 * weights * array)


@pytest.mark.parametrize(
    "keys",
    [
        np.s_[2:5, :2, 5:],
        [np.s_[:, 1:], np.s_[:, :1]],
        [3, 1, 0, 5, 4, 2],
        np.s_[:3, 3:3, 3:],
        np.s_[:3, 2:5],  # As many elements as the whole, but with an overlap and a gap.
        np.s_[:3, :3],
        np.s_[::2, 1::2],
        np.s_[:3, :2:-1],
        [np.s_[:3, ::-1], np.s_[3:, ::-1]],
        [np.s_[:3], np.s_[:, 2:]],
    ],
    ids=str,
)
def test_slices_add_up_whether_or_not_they_tile_the_tensor(keys):
    assert_gradients_of_cubes(keys)


@given(st.lists(arrays.basic_indices(SHAPE), min_size=1, max_size=12))
def test_any_slices_add_up(keys):
    assert_gradients_of_cubes(keys)


def test_the_gradient_of_slices_that_tile_a_tensor_is_one_concatenation(register):
    x, names = pg.ones(SHAPE), []

    class Watcher:
        @pg.extend.hookimpl(wrapper=True)
        def plugrad_execute(self, op):
            names.append(op.name)
            return (yield)

    with pg.GradientTape() as tape:
        tape.watch(x)
        parts = [x[:, 1:3], x[:, 3:], x[:, :1]]
    register(Watcher())
    tape.gradient(parts, x, parts)
    assert names == ["ConcatV2"]
