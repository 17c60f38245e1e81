"""The OpenCL device again, with the kernels for GPUs, and calls that reach each kind of kernel."""

import numpy as np

import plugrad as pg
from plugrad.extend import Backend, hookimpl
from plugrad_core.host.placement import find_device, open_backend
from support.programs import compiled
from support.requirements import need

raw = pg.raw_ops
TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def opencl():
    opened = open_backend("opencl")
    need(opened.devices, f"an OpenCL device: {opened.reason}")
    return opened.devices[0]


class Forms:
    """A plugin whose devices `vector:0` and `tiled:0` are the first OpenCL device in each form.

    PoCL takes ten times as long over a kernel with barriers if it is `optimized`.
    """

    def __init__(self, hardware=None, optimized=False):
        from plugrad_devices.opencl.device import OpenClDevice

        hardware = hardware or opencl()._device
        self.devices = {
            form: OpenClDevice(f"{form}:0", hardware, form == "tiled")
            for form in ("vector", "tiled")
        }
        if "PoCL" in hardware.platform.version and not optimized:
            self.devices["tiled"]._runtime.builder._options.append("-cl-opt-disable")

    @hookimpl
    def plugrad_backends(self):
        return [Backend(form, lambda each=each: [each]) for form, each in self.devices.items()]

    @hookimpl
    def plugrad_kernel(self, op, device):
        return device._compiler.kernel(op) if device.backend in self.devices else None

    @hookimpl
    def plugrad_compiler(self, device):
        return device._compiler if device.backend in self.devices else None


def assert_like_cpu(device, function, *arrays):
    wanted = pg.nest.flatten(function(*map(pg.constant, arrays)))
    with pg.device(str(device)):
        got = pg.nest.flatten(function(*map(pg.constant, arrays)))
    for ours, theirs in zip(got, wanted, strict=True):
        assert find_device(ours.device) is find_device(str(device))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance := TOLERANCE.get(ours.dtype.name):
            ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


def values(*shape, dtype=pg.float32):
    drawn = np.random.default_rng(sum(shape)).normal(size=shape)
    return np.asarray(drawn * 9 if dtype.is_integer else drawn).astype(dtype.dtype)


def rows(limit, *shape, dtype=np.int32):
    return np.random.default_rng(limit).integers(limit, size=shape).astype(dtype)


def _products(a, b):
    flipped = [pg.linalg.matrix_transpose(x) + 0 for x in (a, b)]
    return [
        a @ b,
        pg.matmul(flipped[0], b, transpose_a=True),
        pg.matmul(a[..., ::-1, :], flipped[1], transpose_b=True),
    ]


def _sums(x):
    axes = [None, (), *range(x.ndim), (0, -1)]
    return [pg.reduce_sum(y, axis) for y in (x, pg.transpose(x)) for axis in axes]


def _scans(x):
    return [
        pg.cumsum(x, 0),
        pg.cumsum(x, 1, exclusive=True, reverse=True),
        raw.Cumprod(x, axis=1, exclusive=True),
    ]


def _with_gradients(function, *inputs):
    with pg.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
    return [y, tape.gradient(y, inputs, output_gradients=y)]


def _convolutions(x, filter):
    return _with_gradients(lambda *a: raw.Conv2D(*a, strides=(2, 1), padding="SAME"), x, filter)


def _pools(x):
    return _with_gradients(lambda x: raw.MaxPool(x, ksize=3, strides=2, padding="SAME"), x)


def _normalized(x):
    centred = x - pg.reduce_mean(x, 1, keepdims=True)
    return pg.nn.softmax(centred * pg.roll(centred, 1, 1)), pg.reduce_sum(centred * centred, 0)


CALLS = {
    "broadcast and strided": (lambda x, y: x[::-1, 1::2] + y, values(5, 75), values(37)),
    "narrow rows": (lambda x, y: x + y, values(40, 3), values(3)),
    "six axes": (lambda x: pg.transpose(x) + 1, values(2, 3, 2, 3, 2, 3)),
    "integer division": (lambda x, y: x // y, values(21, dtype=pg.int32), rows(5, 21) + 1),
    "range": (lambda: pg.range(37),),
    "sums": (_sums, values(19, 3, 21)),
    "sums of nothing": (_sums, values(0, 20)),
    "sums of one row": (_sums, values(1, 20)),
    "sum in parts": (pg.reduce_sum, values(33_000)),
    "columns in parts": (lambda x: pg.reduce_mean(x, 0), values(530, 17, dtype=pg.float16)),
    "softmax": (lambda x: [pg.nn.softmax(x), pg.nn.softmax(x, 0)], values(9, 35)),
    "argmax": (lambda x: [pg.argmax(x, 0), pg.argmax(x, 1)], np.round(values(18, 35))),
    "matmul": (_products, values(19, 21), values(21, 35)),
    "matmul of several tiles": (pg.matmul, values(66, 3), values(3, 67)),
    "batched matmul": (_products, values(2, 1, 3, 5), values(2, 5, 4)),
    "tall matmul": (_products, values(2, 3, 5), values(5, 4)),
    "thin matmul": (lambda a, b: [a[:1] @ b, a @ b[:, :2]], values(5, 21), values(21, 19)),
    "matmul of nothing": (pg.matmul, values(4, 0), values(0, 5)),
    "gather": (
        lambda x, i: [raw.Gather(x, i), raw.Gather(x[:, ::-2], i)],
        values(7, 9),
        rows(7, 4),
    ),
    "scatter": (lambda x, i: raw.ScatterAddRows(x, i, rows=9), values(37, 5), rows(7, 37)),
    "scatter max": (lambda x, i: raw.ScatterMaxRows(x, i, rows=7), values(37, 5), rows(7, 37)),
    "scatter of nothing": (lambda x, i: raw.ScatterAddRows(x, i, rows=2), values(0), rows(2, 0)),
    "scans": (_scans, values(5, 7, 3)),
    "concat": (lambda x: pg.concat([x, x[:, :0], x[::-1, 1:]], 1), values(3, 19)),
    "convolution": (_convolutions, values(2, 5, 4, 6), values(3, 2, 3, 8)),
    "pooling": (_pools, values(1, 5, 4, 3)),
    "uniform": (lambda key: raw.StatelessRandomUniform(key, shape=[301]), rows(99, 4)),
    "fused rows": (lambda x: compiled(_normalized, x), values(9, 35)),
    "pad": (lambda x: pg.pad(x, [[1, 0], [2, 3]]), values(3, 19)),
}
"""Small enough for a simulator. Each is a function of tensors, and its arguments."""
