"""Each device's scatters, and their decompositions, against a loop."""

import numpy as np
import pytest

import plugrad as pg
from support import cupy_stand_in, opencl_forms
from support.toy_device import Toy

raw = pg.raw_ops
NAN, INF = np.nan, np.inf
PAIRS = [(a, b) for a in (-NAN, NAN, -INF, -2, -1, 0, 1, INF) for b in (NAN, -INF, -1.5, 3)]


@pytest.fixture
def device(request, register, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    if request.param == "cuda:1":
        with cupy_stand_in.installed(), pg.device("cuda:1"):
            yield
        return
    if request.param == "opencl:0":
        opencl_forms.opencl()
    register(Toy((pg.bool, *pg.extend.dtypes.EVERY_INTEGER, *pg.extend.FLOATS)))
    with pg.device(request.param):
        yield


def on(devices, dtypes):
    return [(device, dtype) for device in devices.split() for dtype in dtypes.split()]


def looped(combine, unit, updates, indices, rows):
    out = np.full((rows, *updates.shape[1:]), unit, updates.dtype)
    with np.errstate(invalid="ignore"):
        for row, update in zip(indices, updates, strict=True):
            out[row] = combine(out[row], update)
    return out


@pytest.mark.parametrize(
    ("device", "dtype"),
    on("cpu toy:0 cuda:1", "float16 float64 int8 uint64") + on("opencl:0", "float32"),
    indirect=["device"],
)
@pytest.mark.usefixtures("device")
def test_the_maximum_keeps_nan_infinity_and_the_extreme_integers(dtype):
    pairs, lowest = PAIRS, -INF
    if "int" in dtype:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        pairs = [(lowest, lowest), (1, highest), (highest, highest - 1), (lowest, 2)]
    order = np.random.default_rng(0).permutation(2 * len(pairs)).astype("int32")
    updates, rows = np.array(pairs, dtype).ravel()[order], len(pairs) + 1
    got = raw.ScatterMaxRows(updates, order // 2, rows=rows).numpy()
    wanted = looped(np.maximum, lowest, updates, order // 2, rows)
    np.testing.assert_array_equal(got, wanted, strict=True)
    with pytest.raises(pg.errors.OutOfRangeError, match=r"index 7 is not in the range \[0, 2\)"):
        raw.ScatterMaxRows(updates[:2], np.int32([0, 7]), rows=2).numpy()


@pytest.mark.parametrize("device", ["cpu", "toy:0"], indirect=True)
@pytest.mark.parametrize(
    ("count", "rows", "width"), [(0, 2, 1), (16, 1, 1), (37, 5, 2), (9, 20, 256)]
)
@pytest.mark.usefixtures("device")
def test_runs_of_any_length_are_combined(count, rows, width):
    rng = np.random.default_rng(0)
    updates, indices = rng.normal(size=(count, width)), rng.integers(0, rows, count)
    for op, *fold in [(raw.ScatterMaxRows, np.maximum, -INF), (raw.ScatterMulRows, np.multiply, 1)]:
        wanted = looped(*fold, updates, indices, rows)
        np.testing.assert_allclose(op(updates, indices, rows=rows), wanted, 1e-13)


@pytest.mark.parametrize(("device", "dtype"), on("cuda:1", "complex128 int16"), indirect=["device"])
def test_a_scatter_that_sets_keeps_the_last_update_on_the_device(device, dtype):
    x, updates = np.arange(3).astype(dtype), (np.arange(4, 8) ** 2).astype(dtype)
    updates *= 1 - 2j if "complex" in dtype else -1
    got = pg.tensor_scatter_nd_update(x, [[2], [0], [2], [2]], updates)
    assert got.device == "cuda:1"
    assert got.numpy().tolist() == [updates[1], 1, updates[3]]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_compiled_maximum_agrees_with_a_loop(dtype):
    updates = np.array(PAIRS if "float" in dtype else [(-128, 127), (-3, -4)] * 9, dtype)
    indices, lowest = np.arange(len(updates)) * 7 % 12, -INF if "float" in dtype else -128
    scatter = pg.function(lambda x, i: raw.ScatterMaxRows(x * 1, i, rows=13), strict=True)
    for _ in range(2):
        got = scatter(pg.constant(updates), pg.constant(indices)).numpy()
    np.testing.assert_array_equal(got, looped(np.maximum, lowest, updates, indices, 13))
    with pytest.raises(pg.errors.OutOfRangeError, match="index 13 "):
        scatter(pg.constant(updates), pg.constant(indices + 2))


def test_the_decomposition_takes_a_logarithmic_number_of_ops():
    def count_ops(size):
        scatter = pg.function(lambda x, i: raw.ScatterMaxRows(x, i, rows=size))
        return len(scatter.graph(pg.zeros([size]), pg.range(size)).lowered().nodes)

    assert count_ops(64) < 2.2 * count_ops(8)
