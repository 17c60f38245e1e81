"""Scatters, segments, counts, searches and slices: their values, transforms and errors."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.testing import check_gradients
from support.toy_device import Toy

m, NAN, INF = pg.math, np.nan, np.inf
X = np.random.default_rng(0).normal(size=(4, 3))
IDS = np.int32([2, 0, 2, 1])
SORTED = [0, 0, 2, 2]


def at(ufunc, target, indices, updates):
    target = np.array(target)
    ufunc.at(target, indices, updates)
    return target


def by_segment(reduce, empty, x, ids, count):
    ids = np.asarray(ids)
    return [reduce(x[ids == n], 0) if n in ids else [empty] * 3 for n in range(count)]


def written(x, i):
    out = x.copy()
    for row, update in zip(i, x[::-1] * 2, strict=True):
        out[row] = update
    return out


def scatter_case(kind, ufunc):
    function = getattr(pg, f"tensor_scatter_nd_{kind}")
    return (
        lambda x, i: function(x, i[:, None], x[::-1] * 2),
        (lambda x, i: at(ufunc, x, i, x[::-1] * 2)) if ufunc else written,
    )


def sorted_case(kind, empty):
    return (
        lambda x, i: getattr(m, f"segment_{kind}")(x, SORTED),
        lambda x, i: by_segment(getattr(np, kind), empty, x, SORTED, 3),
    )


def unsorted_case(kind, empty):
    return (
        lambda x, i: getattr(m, f"unsorted_segment_{kind}")(x, i - 1, 3),
        lambda x, i: by_segment(getattr(np, kind), empty, x, i - 1, 3),
    )


LARGEST = np.finfo(float).max
# Each is a function of a float matrix and a vector of indices, and its reference.
CASES = {
    "scatter add": scatter_case("add", np.add),
    "scatter sub": scatter_case("sub", np.subtract),
    "scatter max": scatter_case("max", np.maximum),
    "scatter min": scatter_case("min", np.minimum),
    "scatter update": scatter_case("update", None),
    "scatter_nd": (
        lambda x, i: pg.scatter_nd(i[:, None] - 1, x, [1, 3], "IGNORE"),
        lambda x, i: x[i == 1].sum(0, keepdims=True),
    ),
    **{f"segment_{k}": sorted_case(k, k == "prod") for k in ("sum", "mean", "max", "min", "prod")},
    "unsorted mean": unsorted_case("mean", 0),
    "unsorted prod": unsorted_case("prod", 1),
    "unsorted max": unsorted_case("max", -LARGEST),
    "unsorted min": unsorted_case("min", LARGEST),
    "bincount": (
        lambda x, i: m.bincount(i, x[:, 0], 2, 2),
        lambda x, i: np.bincount(i, x[:, 0], 2)[:2],
    ),
    "confusion_matrix": (
        lambda x, i: m.confusion_matrix(i, i[::-1], 3, x[:, 0], pg.float64),
        lambda x, i: at(np.add, np.zeros((3, 3)), (i, i[::-1]), x[:, 0]),
    ),
    "count_nonzero": (lambda x, i: m.count_nonzero(x > 0, 1), lambda x, i: (x > 0).sum(1)),
    "histogram": (
        lambda x, i: pg.histogram_fixed_width(x, [-1, 1], 5),
        lambda x, i: np.histogram(x.clip(-1, 1), 5, (-1, 1))[0],
    ),
    "in_top_k": (
        lambda x, i: m.in_top_k(i, x, 2),
        lambda x, i: x.argmin(1) != i,
    ),
    "invert_permutation": (
        lambda x, i: m.invert_permutation((pg.range(4) + i[0] + 1) % 4),
        lambda x, i: np.argsort((np.arange(4) + i[0] + 1) % 4),
    ),
    "partition": (
        lambda x, i: pg.concat(pg.dynamic_partition(x, [1, 0, 1, 0], 3), 0),
        lambda x, i: x[[1, 3, 0, 2]],
    ),
    "stitch": (
        lambda x, i: pg.dynamic_stitch([[3, 0, 1], 0], [x[:3], x[3]]),
        lambda x, i: [x[3], x[2], [0] * 3, x[0]],
    ),
    "meshgrid": (
        lambda x, i: pg.stack(pg.meshgrid(x[0], x[:, 0], x[1, :2])),
        lambda x, i: np.meshgrid(x[0], x[:, 0], x[1, :2]),
    ),
    "reverse_sequence": (
        lambda x, i: pg.reverse_sequence(x.T, i + 1, 0, 1).T,
        lambda x, i: [[*row[n::-1], *row[n + 1 :]] for row, n in zip(x, i, strict=True)],
    ),
    "searchsorted": (
        lambda x, i: pg.searchsorted(pg.cumsum(x * x, 1), x + 1, "right"),
        lambda x, i: [np.searchsorted(np.cumsum(row * row), row + 1, "right") for row in x],
    ),
    "sequence_mask": (lambda x, i: pg.sequence_mask(i, 3), lambda x, i: np.arange(3) < i[:, None]),
    "slice": (
        lambda x, i: pg.slice(x, [i[0], 1], [2, -1]),
        lambda x, i: x[i[0] : i[0] + 2, 1:],
    ),
    "strided_slice": (
        lambda x, i: pg.strided_slice(
            x, [9, 9, 9, i[0]], [9, 0, 9, 9], [1, -2, 1, 1], 2, 0, 4, 1, 8
        ),
        lambda x, i: x[None, :0:-2, ..., i[0]],
    ),
    "truncatemod": (
        lambda x, i: pg.truncatemod(x * 2.5, x[0]),
        lambda x, i: np.fmod(x * 2.5, x[0]),
    ),
    "truncatediv": (lambda x, i: pg.truncatediv(i - 5, 2), lambda x, i: np.trunc((i - 5) / 2)),
    "unravel_index": (
        lambda x, i: pg.unravel_index(i * 5, [2, 3, 2]),
        lambda x, i: np.unravel_index(i * 5, [2, 3, 2]),
    ),
}


@pytest.fixture
def toy(register, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    register(Toy())
    with pg.device("toy:0"):
        yield


@pytest.mark.parametrize("name", CASES)
def test_values_are_numpys_eagerly_traced_and_batched(name, request):
    function, reference = CASES[name]
    xs, ids = np.stack([X, -X[::-1]]), np.stack([IDS, IDS[::-1]])
    wanted = np.array([*map(reference, xs, ids)], float)
    x, i = pg.constant(X), pg.constant(IDS)
    np.testing.assert_allclose(function(x, i), wanted[0])
    np.testing.assert_allclose(pg.vectorized_map(lambda both: function(*both), (xs, ids)), wanted)
    request.getfixturevalue("toy")  # It traces without a C compiler.
    traced = pg.function(function, strict=True)
    got = [traced(pg.constant(x), pg.constant(i)) for x, i in zip(xs, ids, strict=True)]
    assert got[1].device == "toy:0"
    np.testing.assert_allclose(got, wanted)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences_and_forward_mode(name):
    def bent(x):
        y = CASES[name][0](x, pg.constant(IDS))
        return pg.sin(pg.clip_by_value(pg.cast(y, pg.float64), -9, 9)) * pg.reduce_sum(x * x)

    x = pg.constant(X + np.eye(4, 3) / 7)
    with pg.autodiff.ForwardAccumulator(x, pg.ones_like(x)) as forward, pg.GradientTape() as tape:
        tape.watch(x)
        y = bent(x)
    np.testing.assert_allclose(forward.jvp(y), np.sum(tape.jacobian(y, x), (-2, -1)), atol=1e-12)
    check_gradients(bent, x.numpy(), order=2)


def gradients(function, *values):
    inputs = [pg.constant(each) for each in values]
    with pg.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
    return [g.numpy().tolist() for g in tape.gradient(y, inputs)]


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (pg.tensor_scatter_nd_max, [[0.25, 0, 1], [0.25, 0.25, 0.25, 1]]),
        (pg.tensor_scatter_nd_min, [[0.25, 1, 1], [0.25, 0.25, 0.25, 0]]),
        (pg.tensor_scatter_nd_update, [[0, 0, 1], [0, 0, 1, 1]]),
    ],
)
def test_ties_share_a_gradient_and_an_overwritten_value_has_none(function, wanted):
    points = [[0], [0], [0], [1]]
    assert gradients(lambda x, y: function(x, points, y), [1, 2, NAN], [1, 1, 1, 3.0]) == wanted


@pytest.mark.parametrize(
    ("function", "data", "wanted"),
    [
        (m.unsorted_segment_max, [1, 1, 0, -INF, -INF, NAN], [0.5, 0.5, 0, 0.5, 0.5, 0]),
        (m.unsorted_segment_min, [1, 1, 0, INF, INF, NAN], [0, 0, 1, 0.5, 0.5, 0]),
        (m.unsorted_segment_prod, [2, 0, 3, 0, 0, NAN], [0, 6, 0, 0, 0, 0]),
        (m.unsorted_segment_prod, [2, INF, 3, 4, 5, INF], [INF, 6, INF, 5, 4, 0]),
    ],
)
def test_segments_have_gradients_at_ties_zeros_and_dropped_rows(function, data, wanted):
    assert gradients(lambda x: function(x, [0, 0, 0, 1, 1, -1], 2), data) == [wanted]


VALUES = [
    (
        lambda: pg.tensor_scatter_nd_min([1, NAN, 1], [[0], [1], [2]], [NAN, 0, -INF]),
        [NAN, NAN, -INF],
    ),
    (lambda: pg.tensor_scatter_nd_min(np.uint64([2**64 - 1, 5]), [[1]], [0]), [2**64 - 1, 0]),
    (lambda: pg.tensor_scatter_nd_update([NAN, INF], [[1], [0], [0]], [1.0, INF, 2]), [2, 1]),
    (lambda: pg.tensor_scatter_nd_update(["a", "b"], np.uint8([[1]]), ["c"]), [b"a", b"c"]),
    (lambda: pg.tensor_scatter_nd_sub(np.array([1j, 2]), [[0]], [1 + 1j]), [-1, 2]),
    (
        lambda: pg.tensor_scatter_nd_add(
            [[1]], [[0, 1], [0, 0]], [5, 7], bad_indices_policy="IGNORE"
        ),
        [[8]],
    ),
    (lambda: pg.scatter_nd([[0], [0]], [True, True], [2]), [True, False]),
    (lambda: pg.transpose(np.array([[1 + 1j, 2 - 1j]]), conjugate=True), [[1 - 1j], [2 + 1j]]),
    (lambda: m.segment_mean(np.int8([100, 101, -1, -2]), SORTED), [100, 0, -1]),
    (lambda: m.segment_sum(pg.zeros([0]), []), []),
    (lambda: m.unsorted_segment_mean([1, 2], np.uint16([0, 0]), 2), [1.5, 0]),
    (lambda: m.unsorted_segment_max([[-INF, 1]], [[0, 1]], 2), [-INF, 1]),
    (lambda: m.unsorted_segment_min(np.int8([-128]), [0], 2), [-128, 127]),
    (lambda: m.bincount([1, 1, 3], minlength=5), [0, 2, 0, 1, 0]),
    (
        lambda: m.bincount([[1, 1], [0, 9]], None, 0, 2, axis=-1, binary_output=True),
        [[0, 1], [1, 0]],
    ),
    (lambda: m.bincount([]), []),
    (lambda: m.confusion_matrix([0.0, 1.0], [[1], [1]]), [[0, 1], [0, 1]]),
    (lambda: m.count_nonzero(["", "a"], keepdims=True), [1]),
    (lambda: m.in_top_k([1, 0, 0, 1], [[1, 1], [3, NAN], [INF, 1], [-INF, 0]], 1), [1, 0, 0, 1]),
    (lambda: pg.histogram_fixed_width([-INF, INF, 1, 4], [0, 4], 4), [1, 1, 0, 2]),
    (lambda: pg.histogram_fixed_width([-3e38, 1e38, 3e38], [-3e38, 3e38], 4), [1, 0, 1, 1]),
    (lambda: pg.searchsorted([1, 2, 2, NAN], [[NAN, 3, 2]]), [[3, 3, 1]]),
    (lambda: pg.searchsorted([[1, 2, NAN]] * 99, [[NAN, 2]] * 99, "right"), [[3, 2]] * 99),
    (lambda: pg.sequence_mask([INF, 1e30, -INF], 1, pg.int32), [[1], [1], [0]]),
    (lambda: pg.sequence_mask([1, -1, 2], dtype=pg.int32), [[1, 0], [0, 0], [1, 1]]),
    (lambda: pg.meshgrid([1, 2], [3], indexing="ij")[0], [[1], [2]]),
    (lambda: pg.truncatemod([-7, 7, 5], [2, -2, -(2**31)]), [-1, 1, 5]),
    (lambda: pg.truncatediv([-7.0, 7, 1], [2, 2, 0]), [-3, 3, INF]),
    (lambda: pg.unravel_index(np.int64(2**40 + 1), [2**35, 2**10]), [2**30, 1]),
    (lambda: pg.unique(["b", "a", "b"]).y, [b"b", b"a"]),
    (lambda: pg.unique([NAN, 1, NAN, 0, -0.0, 1]).idx, [0, 1, 2, 3, 3, 1]),
    (lambda: pg.unique_with_counts([7, 2, 7, 7]).count, [3, 1]),
    (lambda: pg.strided_slice([0, 0], [1], [2], var=pg.Variable([1, 2])).assign(9), [1, 9]),
]


@pytest.mark.parametrize(("call", "wanted"), VALUES)
def test_special_values_and_dtypes(call, wanted):
    np.testing.assert_equal(call().numpy().tolist(), wanted)


OutOfRange, Invalid = pg.errors.OutOfRangeError, pg.errors.InvalidArgumentError
ERRORS = [
    (lambda: pg.tensor_scatter_nd_update([1, 2], [[-1]], [0]), OutOfRange, "index -1"),
    (lambda: pg.tensor_scatter_nd_max([[1, 2], [3, 4]], [[0, 2]], [0]), OutOfRange, "index 2"),
    (lambda: pg.tensor_scatter_nd_min([1, 2], [[0]], [0, 0]), Invalid, "updates must have shape"),
    (lambda: pg.scatter_nd([[0]], [1], [1], "skip"), Invalid, "bad_indices_policy"),
    (lambda: pg.gather([1, 2], np.uint32([2**32 - 1])), OutOfRange, "index 4294967295"),
    (lambda: m.segment_sum([1, 2], [1, 0]), Invalid, "ascend"),
    (lambda: m.segment_max([1, 2], [-1, 0]), OutOfRange, "negative"),
    (lambda: m.unsorted_segment_max([1, 2], [0, 2], 2), OutOfRange, "index 2"),
    (lambda: m.unsorted_segment_prod([1], np.uint64([2**64 - 1]), 2), OutOfRange, "range"),
    (lambda: m.unsorted_segment_mean([1, 2], [0.0, 1.0], 2), TypeError, "must be integers"),
    (lambda: m.unsorted_segment_min([1j], [0], 1), TypeError, "complex"),
    (lambda: m.bincount([1, -1]), OutOfRange, "index -1"),
    (lambda: m.bincount([1, 1], [1.0]), Invalid, "weights have shape"),
    (lambda: m.confusion_matrix([0], [2], 2), OutOfRange, "index 2"),
    (lambda: m.in_top_k([2], [[1.0, 2.0]], 1), OutOfRange, "index 2"),
    (lambda: m.invert_permutation([1, 1]), Invalid, "twice"),
    (lambda: pg.dynamic_partition([1], [2], 2), OutOfRange, "index 2"),
    (lambda: pg.dynamic_stitch([[-1, 0]], [[1, 2]]), OutOfRange, "index -1"),
    (lambda: pg.histogram_fixed_width([NAN], [0, 1]), Invalid, "NaN"),
    (lambda: pg.histogram_fixed_width([1], [1, 1]), Invalid, "value_range"),
    (lambda: pg.reverse_sequence([[1, 2]], [3], 1), OutOfRange, "index 3"),
    (lambda: pg.searchsorted([[1], [2]], [1]), Invalid, "must agree"),
    (lambda: pg.slice([1, 2], [1], [2]), OutOfRange, "do not lie"),
    (lambda: pg.slice([1, 2], pg.constant([1]), [2]), OutOfRange, "index 1"),
    (lambda: pg.truncatediv([1], [0]), pg.errors.DivisionByZeroError, "zero"),
    (lambda: pg.unique([[1]]), Invalid, "vector"),
    (lambda: pg.unravel_index(np.uint64(2**63), [2**32, 2**32]), ValueError, "fits int64"),
    (lambda: pg.unravel_index([6], [2, 3]), OutOfRange, "range"),
]


@pytest.mark.parametrize(("call", "error", "problem"), ERRORS)
def test_bad_input_is_refused_alike_on_each_device(call, error, problem, register):
    register(Toy(pg.extend.dtypes.EVERY_DTYPE))
    for device in ("cpu", "toy:0"):
        with pg.device(device), pytest.raises(error, match=problem):
            call()
