"""The built-in devices' memory counts, against the sizes of the tensors that are alive."""

import gc

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import find_device
from support import opencl_forms

MAKERS = {
    "an upload": lambda x: pg.constant(np.ones(x.shape, np.float32)),
    "an elementwise op": pg.exp,
    "a NumPy kernel": pg.sort,
    "a size that depends on data": lambda x: pg.where(x > 0),
    "a view that outlives its base": lambda x: pg.transpose(x + 1),
    "a plugin's kernel": lambda x: pg.raw_ops.Doubled(x),
}


@pytest.fixture
def counting():
    def start(device):
        gc.collect()
        device.reset_peak_memory()
        before = device.memory_stats().in_use
        return lambda: tuple(each - before for each in device.memory_stats())

    return start


@pytest.mark.parametrize("kind", MAKERS)
def test_the_cpu_counts_a_large_buffer_while_it_lives(kind, counting):
    pg.extend.numpy_op("Doubled")(lambda x: x * 2)
    x = pg.constant(np.ones((300, 200), np.float32))
    MAKERS[kind](x)
    added = counting(find_device("cpu"))
    y = MAKERS[kind](x)
    size, view = y.numpy().nbytes, y[1:]
    assert added()[0] == size
    del y, view
    assert added()[0] == 0 and added()[1] >= size


def test_the_cpu_counts_the_scratch_space_that_a_function_needs_and_no_small_buffer(counting):
    f = pg.function(lambda x: pg.reduce_sum(x @ x @ x))
    x = pg.constant(np.ones((256, 256), np.float32))
    f(x), f(x)
    added = counting(find_device("cpu"))
    small = [f(x), pg.exp(pg.ones([1000]))]
    assert added()[0] == 0 and 256 * 256 * 4 <= added()[1] < 4 << 20 and small


@pytest.mark.parametrize("size", [0, 6, 60_000])
def test_opencl_counts_every_buffer(size, counting):
    device = opencl_forms.opencl()
    with pg.device(device.name):
        x = pg.constant(np.ones(size, np.float32))
        x + x
        added = counting(device)
        y, z = x + x, pg.constant(np.ones(size, np.float32))
        view = y[::-1]
    del y
    assert added() == (8 * size, 8 * size)
    del view, z
    assert added() == (0, 8 * size)
    device.reset_peak_memory()
    assert added() == (0, 0)
