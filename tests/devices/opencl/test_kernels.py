"""Both forms of the OpenCL kernels, against the CPU."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg
from plugrad.extend import PRIMITIVES
from plugrad_devices.compiler import regions
from plugrad_devices.compiler.values import layout as layout_of
from plugrad_devices.compiler.values import reshape
from support import programs
from support.opencl_forms import CALLS, assert_like_cpu, rows, values

raw = pg.raw_ops


def test_every_primitive_is_native(opencl):
    ops = [op for op in programs.plugin.plugrad_ops() if op.name in PRIMITIVES]
    assert len(ops) == len(PRIMITIVES)
    assert all(opencl._compiler.kernel(op) for op in ops)


@pytest.mark.parametrize("name", CALLS)
def test_each_kind_of_kernel_agrees_with_the_cpu(device, name):
    assert_like_cpu(device, *CALLS[name])


def _marked(dtype):
    slow = dtype not in (pg.bool, pg.int8, pg.uint64, pg.int32, pg.float32)
    return pytest.param(dtype, marks=[pytest.mark.slow] * slow, id=str(dtype))


@pytest.mark.parametrize("dtype", [*map(_marked, programs.DTYPES)])
def test_every_elementwise_op_agrees_with_the_cpu(opencl, dtype):
    programs.check_every_op("opencl", dtype)


def test_functions_are_exact_where_some_drivers_are_not(opencl):
    with pg.device("opencl"):
        assert pg.tanh([900.0, -20.0]).numpy().tolist() == [1, -1]
        np.testing.assert_allclose(pg.sin([1e-20, 1e20]).numpy()[0], 1e-20, 1e-6)
        np.testing.assert_allclose(pg.pow(np.array([1e300, 4, 0]), -0.5), [1e-150, 0.5, np.inf])


def test_one_kernel_gives_elements_and_several_reductions(device):
    x = values(3, 70_000)
    with pg.device(str(device)):
        results = programs.compiled(
            lambda x: (pg.reduce_mean(abs(x), 1), abs(x), pg.reduce_min(x, 1)), x
        )
    mean, size, least = (each.numpy() for each in results)
    np.testing.assert_allclose(mean, abs(x).mean(1), 1e-6)
    np.testing.assert_array_equal(size, abs(x))
    np.testing.assert_array_equal(least, x.min(1))


def test_a_nan_is_the_maximum_wherever_it_is(device):
    x = np.where(np.eye(20, 35, 15, dtype=bool), np.float32("nan"), values(20, 35))
    assert_like_cpu(device, lambda x: [pg.reduce_max(x, 0), pg.argmax(x, 0), pg.argmax(x, 1)], x)


@pytest.mark.slow
def test_long_sums_stay_accurate(device):
    count = 1 << 20
    with pg.device(device.name):
        tenths = pg.fill([count], 0.1)
        matrix = pg.reshape(tenths, [-1, 4])
        totals = [
            pg.reduce_sum(tenths),
            pg.reduce_sum(pg.zeros([1, 16]) + matrix[:, :1], 0)[0] * 4,
            pg.cumsum(tenths)[-1],
            raw.ScatterAddRows(tenths[: count // 8], pg.zeros([count // 8], pg.int32), rows=1)[0]
            * 8,
        ]
        product = pg.matmul(matrix, pg.ones_like(matrix), transpose_a=True)[0, 0] * 4
    np.testing.assert_allclose([float(total) for total in totals], 0.1 * count, 1e-6)
    np.testing.assert_allclose(float(product), 0.1 * count, 2e-5)


def test_an_infinite_sum_is_not_nan(device):
    def sums(x, i):
        return [pg.reduce_sum(x), pg.cumsum(x), raw.ScatterAddRows(x, i, rows=1)]

    assert_like_cpu(device, sums, np.float32([1, np.inf, *[2] * 600]), rows(1, 602))


@pytest.mark.parametrize("dtype", [pg.bfloat16, pg.int32, pg.float64], ids=str)
def test_products_and_scatters_take_other_dtypes(device, dtype):
    a, b = values(9, 600, dtype=dtype), values(600, 37, dtype=dtype)
    assert_like_cpu(device, pg.matmul, a, b)
    assert_like_cpu(device, lambda x, i: raw.ScatterAddRows(x, i, rows=4), a, rows(4, 9))


@given(st.lists(st.integers(1, 4), max_size=4), st.data())
def test_a_reshape_is_a_view_exactly_when_numpy_s_is(shape, data):
    base = np.arange(math.prod(shape) * 2 ** len(shape)).reshape([2 * size for size in shape])
    cuts = [st.sampled_from([slice(None), slice(n), slice(None, None, -2)]) for n in shape]
    view = base[(*map(data.draw, cuts), ...)].transpose(
        data.draw(st.permutations(range(base.ndim)))
    )
    new, left = [], view.size
    for _ in range(3):
        new.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if not left % n])))
        left //= new[-1]
    wanted = view.reshape(*new, left)
    layout = (int(view.flat[0]), tuple(stride // 8 for stride in view.strides))
    (memory,), (x,) = regions.placed([pg.extend.Spec(view.shape, pg.int64)], [layout])
    source, found = layout_of(reshape(x, wanted.shape))
    assert (source is memory) == np.shares_memory(wanted, base)
    if source is memory:
        places = found[0] + np.tensordot(found[1], np.indices(wanted.shape), 1)
        np.testing.assert_array_equal(places, wanted)


FAULTS = {
    "gather": (lambda: raw.Gather(pg.ones([3, 2]), [0, 3]), pg.errors.OutOfRangeError),
    "negative": (lambda: raw.Gather(pg.ones([3, 2]), [-(2**31)]), pg.errors.OutOfRangeError),
    "empty rows": (lambda: raw.Gather(pg.ones([3, 0]), [3]), pg.errors.OutOfRangeError),
    "scatter": (lambda: raw.ScatterAddRows([1.0, 2], [1, 9], rows=2), pg.errors.OutOfRangeError),
    "division": (lambda: pg.constant([1, 2]) // [1, 0], pg.errors.DivisionByZeroError),
    "power": (lambda: pg.constant([1, 2]) ** -1, pg.errors.InvalidArgumentError),
}


@pytest.mark.parametrize("read", [lambda x: x.numpy(), lambda x: pg.synchronize(x.device)])
@pytest.mark.parametrize("name", FAULTS)
def test_bad_data_raises_at_the_next_read_and_the_device_works_on(device, name, read):
    call, error = FAULTS[name]
    with pg.device(device.name):
        result = call()
        with pytest.raises(error, match="An earlier op"):
            read(result)
        assert (pg.constant([7]) // 2).numpy() == [3]


def test_a_bad_index_is_named(opencl):
    with (
        pg.device("opencl"),
        pytest.raises(IndexError, match=rf"^Gather: index {2**40} .*\[0, 3\)"),
    ):
        raw.Gather(pg.ones([3]), np.int64([1, 2**40])).numpy()
