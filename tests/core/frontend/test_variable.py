import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg


def test_assignments_replace_the_value_and_leave_earlier_reads_alone():
    v = pg.Variable([1.0, 2.0])
    before = v.read_value()
    assert v.assign([3, 4]).assign_add([1.0, 1.0]).assign_sub(np.array([0.5, 0.5])) is v
    assert (v.numpy().tolist(), before.numpy().tolist()) == ([3.5, 4.5], [1, 2])


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda v: v.assign([1.0, 2.0, 3.0]), ValueError),
        (lambda v: v.assign(pg.constant([1, 2])), TypeError),
        (lambda v: v.assign_add(1.0), ValueError),
        (lambda v: v[:1].assign([1.0, 2.0]), ValueError),
        (lambda v: v[0].assign(pg.constant(1)), TypeError),
        (lambda v: v[5].assign(1.0), IndexError),
    ],
)
def test_a_bad_assignment_leaves_the_variable_whole(action, error):
    v = pg.Variable([1.0, 2.0])
    with pytest.raises(error):
        action(v)
    assert v.numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "advice"),
    [(operator.iadd, "assign_add"), (operator.isub, "assign_sub"), (operator.imul, "assign")],
)
def test_in_place_operators_raise_and_point_to_assign(change, advice):
    with pytest.raises(RuntimeError, match=advice):
        change(pg.Variable(1.0), 1.0)


def test_sliced_assignment_replaces_values_that_are_not_finite():
    v = pg.Variable([np.nan, np.inf, 1.0])
    v[:2].assign(0.0)
    assert v.numpy().tolist() == [0, 0, 1]


def test_additions_from_several_threads_all_count():
    v = pg.Variable(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [v.assign_add(1) for _ in range(500)], range(4)))
    assert v == 2000


def test_a_variable_made_from_a_frozen_one_is_trainable():
    assert pg.Variable(pg.Variable(1.0, trainable=False)).trainable


def test_assigning_through_a_mask_writes_where_it_is_true():
    v = pg.Variable([1.0, 2.0])
    assert v[v > 1].assign(0.0).numpy().tolist() == [1, 0]


@pytest.mark.parametrize("indices", [[[2], [0], [2]], [2, 0, 2]])
@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("add", [1, 2, 11]),
        ("sub", [1, 2, -5]),
        ("update", [0, 2, 1]),
        ("max", [1, 2, 7]),
        ("min", [0, 2, 1]),
    ],
)
def test_a_scatter_writes_to_the_variable_or_leaves_it_whole(kind, wanted, indices):
    v = pg.Variable([1.0, 2.0, 3.0])
    scatter = getattr(v, f"scatter_nd_{kind}")
    with pytest.raises(pg.errors.OutOfRangeError, match="index 3"):
        scatter([[0], [3]], [9.0, -9.0])
    assert scatter(indices, [7.0, 0.0, 1.0]) is v
    assert v.numpy().tolist() == wanted
