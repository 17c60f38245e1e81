"""Windows of any rank, against PyTorch."""

from functools import partial

import numpy as np
import pytest

import plugrad as pg
from support.opencl_forms import Forms, assert_like_cpu, values
from support.requirements import need_module
from support.toy_device import Toy

nn = pg.nn


@pytest.fixture
def toy(register):
    """It has only the primitives, so it runs the decompositions, and builds nothing."""
    register(Toy((pg.bool, *pg.extend.NUMBERS, pg.float16, pg.bfloat16)))
    with pg.device("toy:0"):
        yield


def functional(name, x):
    return getattr(need_module("torch").nn.functional, name.format(x.ndim - 2))


def padded(x, pads, value=0):
    """With the channels first, as PyTorch has them."""
    widths = [width for pair in pads[::-1] for width in pair]
    return functional("pad", x)(x.movedim(-1, 1), widths, value=value)


def conv(x, w, stride=1, pads=(), dilation=1):
    weights, groups = w.movedim((-1, -2), (0, 1)), x.shape[-1] // w.shape[-2]
    y = functional("conv{}d", x)(padded(x, pads), weights, None, stride, 0, dilation, groups)
    return y.movedim(1, -1)


def transposed(x, w, stride, pads, dilation=1, groups=1):
    """A negative pad adds places that no window meets."""
    weights = w.movedim((-1, -2), (0, 1))
    y = functional("conv_transpose{}d", x)(
        x.movedim(-1, 1), weights, None, stride, 0, 0, groups, dilation
    )
    return padded(y.movedim(1, -1), [(-a, -b) for a, b in pads]).movedim(1, -1)


def depthwise(x, w, *geometry):
    kernels = [conv(x[..., c : c + 1], w[:, :, c : c + 1], *geometry) for c in range(w.shape[2])]
    return need_module("torch").cat(kernels, -1)


def largest(x, size, stride, pads=()):
    return functional("max_pool{}d", x)(padded(x, pads, -np.inf), size, stride).movedim(1, -1)


def mean(x, size, stride, pads=()):
    total, count = (
        functional("avg_pool{}d", x)(padded(each, pads), size, stride)
        for each in (x, x.new_ones(x.shape))
    )
    return (total / count).movedim(1, -1)


def normalized(x, radius, bias, alpha, beta):
    size = 2 * radius + 1
    y = functional("local_response_norm", x)(x.movedim(-1, 1), size, alpha * size, beta, bias)
    return y.movedim(1, -1)


def first(function):
    """The reference for inputs with their channels first."""
    return lambda x, *others: function(x.movedim(1, -1), *others).movedim(-1, 1)


NONE = [0, 0]
# plugrad's function, PyTorch's, and the shapes of the inputs.
CASES = {
    "conv1d": (
        lambda x, w: nn.conv1d(x, w, 2, "SAME"),
        partial(conv, stride=2, pads=[(1, 2)]),
        [(2, 9, 4), (4, 2, 6)],
    ),
    "conv1d NCW": (
        lambda x, w: nn.conv1d(x, w, [1, 1, 3], [NONE, NONE, [2, 1]], "NCW", [2]),
        first(partial(conv, stride=3, pads=[(2, 1)], dilation=2)),
        [(2, 3, 8), (2, 3, 2)],
    ),
    "conv3d": (
        lambda x, w: nn.conv3d(x, w, [1, 1, 2, 3, 1], "SAME"),
        partial(conv, stride=(1, 2, 3), pads=[(0, 1), (1, 1), (0, 0)]),
        [(2, 3, 5, 5, 3), (2, 3, 1, 3, 4)],
    ),
    "convolution NCDHW": (
        lambda x, w: nn.convolution(x, w, None, [[1, 0], NONE, [0, 2]], "NCDHW", [1, 1, 2, 1, 1]),
        first(partial(conv, pads=[(1, 0), (0, 0), (0, 2)], dilation=(2, 1, 1))),
        [(2, 4, 4, 3, 2), (2, 1, 2, 2, 2)],
    ),
    "convolution of batches": (
        nn.convolution,
        lambda x, w: conv(x.flatten(0, 1), w).unflatten(0, (2, 3)),
        [(2, 3, 5, 2), (2, 2, 3)],
    ),
    "conv1d_transpose NCW": (
        lambda x, w: nn.conv1d_transpose(x, w, [len(x), 4, 11], 3, "VALID", "NCW"),
        first(partial(transposed, stride=3, pads=[(0, 0)], groups=2)),
        [(2, 6, 4), (2, 2, 6)],
    ),
    "conv2d_transpose": (
        lambda x, w: nn.conv2d_transpose(x, w, [pg.shape(x)[0], 5, 8, 3], 2),
        partial(transposed, stride=2, pads=[(1, 1), (0, 1)]),
        [(2, 3, 4, 2), (3, 3, 3, 2)],
    ),
    "conv3d_transpose": (
        lambda x, w: nn.conv3d_transpose(x, w, [len(x), 4, 5, 3, 3], [2, 3, 1]),
        partial(transposed, stride=(2, 3, 1), pads=[(0, 1), (0, -1), (0, 1)]),
        [(2, 2, 2, 3, 4), (3, 1, 2, 3, 4)],
    ),
    "conv_transpose": (
        lambda x, w: nn.conv_transpose(x, w, pg.shape(x), 1, [[1, 1], [2, 0]], dilations=2),
        partial(transposed, stride=1, pads=[(1, 1), (2, 0)], dilation=2),
        [(2, 3, 4, 2), (2, 2, 2, 2)],
    ),
    "depthwise_conv2d": (
        lambda x, w: nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME", dilations=[2, 1]),
        lambda x, w: depthwise(x, w, 1, [(1, 1), (1, 1)], (2, 1)),
        [(2, 5, 4, 3), (2, 3, 3, 2)],
    ),
    "separable_conv2d NCHW": (
        lambda x, w, mix: nn.separable_conv2d(x, w, mix, [1, 1, 2, 2], "VALID", "NCHW"),
        first(lambda x, w, mix: depthwise(x, w, 2) @ mix[0, 0]),
        [(2, 2, 5, 4), (2, 2, 2, 3), (1, 1, 6, 2)],
    ),
    "lrn": (
        lambda x: nn.lrn(x, 1, 2.0, 0.3, 0.75),
        lambda x: normalized(x, 1, 2.0, 0.3, 0.75),
        [(2, 1, 3, 5)],
    ),
    "lrn of few channels": (nn.lrn, lambda x: normalized(x, 5, 1, 1, 0.5), [(2, 2, 1, 2)]),
}
for kind, reference in {"max": largest, "avg": mean}.items():
    pool, pool1d, pool3d = (getattr(nn, f"{kind}_pool{rank}") for rank in ("", "1d", "3d"))
    CASES[f"{kind}_pool1d NCW"] = (
        partial(pool1d, ksize=2, strides=[1, 1, 3], padding="SAME", data_format="NCW"),
        first(partial(reference, size=2, stride=3, pads=[(0, 1)])),
        [(2, 3, 7)],
    )
    CASES[f"{kind}_pool3d"] = (
        partial(pool3d, ksize=[1, 3, 2, 1, 1], strides=[2, 1, 2], padding="SAME"),
        partial(reference, size=(3, 2, 1), stride=(2, 1, 2), pads=[(1, 1), (0, 1), (0, 0)]),
        [(2, 5, 3, 4, 2)],
    )
    CASES[f"{kind}_pool NCDHW"] = (
        partial(pool, ksize=2, strides=None, padding="VALID", data_format="NCDHW"),
        first(partial(reference, size=2, stride=1)),
        [(2, 2, 3, 2, 3)],
    )
EVERY_CASE = pytest.mark.parametrize("name", CASES)


def arrays_for(name):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in CASES[name][2]]


def two_orders(function, *inputs):
    with pg.GradientTape() as outer:
        outer.watch(inputs)
        with pg.GradientTape() as inner:
            inner.watch(inputs)
            y = function(*inputs)
            loss = pg.reduce_sum(pg.sin(y))
        gradients = inner.gradient(loss, inputs)
        penalty = sum(pg.reduce_sum(g * g) for g in gradients)
    return [y, *gradients, *outer.gradient(penalty, inputs)]


@EVERY_CASE
def test_values_and_two_orders_of_gradients_are_pytorchs(name, toy):
    torch, (ours, theirs, _), arrays = need_module("torch"), CASES[name], arrays_for(name)
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = theirs(*inputs)
    gradients = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
    wanted = [y, *gradients, *torch.autograd.grad(sum((g * g).sum() for g in gradients), inputs)]
    step = pg.function(partial(two_orders, ours), strict=True)
    for _ in range(2):  # A function's second call runs its graph.
        for got, each in zip(step(*map(pg.constant, arrays)), wanted, strict=True):
            np.testing.assert_allclose(got.numpy(), each.detach().numpy(), 1e-9, 1e-9, strict=True)


@EVERY_CASE
def test_a_batch_of_tangents_is_the_transposed_gradient(name, toy):
    function, (x, *others) = CASES[name][0], map(pg.constant, arrays_for(name))
    tangents = pg.stack([x, pg.cos(x)])

    def forward(tangent):
        with pg.autodiff.ForwardAccumulator(x, tangent) as accumulator:
            loss = pg.reduce_sum(pg.sin(function(x, *others)))
        return accumulator.jvp(loss)

    gradient = pg.grad(lambda x: pg.reduce_sum(pg.sin(function(x, *others))))(x)
    wanted = np.tensordot(tangents.numpy(), gradient.numpy(), x.ndim)
    np.testing.assert_allclose(pg.vectorized_map(forward, tangents), wanted)


@EVERY_CASE
def test_an_empty_batch_gives_an_empty_result_and_zero_gradients(name, toy):
    function, (x, *others) = CASES[name][0], map(pg.constant, arrays_for(name))
    y, *gradients = two_orders(function, x[:0], *others)
    assert y.shape == (0, *function(x, *others).shape[1:])
    for gradient, each in zip(gradients, [x[:0], *others] * 2, strict=True):
        np.testing.assert_array_equal(gradient.numpy(), np.zeros(each.shape), strict=True)


@pytest.mark.parametrize(("dtype", "error"), [(pg.float16, 2**-11), (pg.bfloat16, 2**-8)], ids=str)
@pytest.mark.parametrize("name", ["conv3d", "conv3d_transpose", "avg_pool3d", "lrn"])
def test_half_precision_is_rounded_once(name, dtype, error, toy):
    function, inputs = CASES[name][0], [pg.cast(x, dtype) for x in arrays_for(name)]
    got, wanted = function(*inputs), function(*(pg.cast(x, pg.float64) for x in inputs))
    assert got.dtype is dtype
    np.testing.assert_allclose(pg.cast(got, pg.float64), wanted, error, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conv3d", "max_pool3d", "avg_pool3d"])
def test_the_compilers_3d_windows_agree_with_the_decompositions(name, register):
    def one_order(*inputs):
        with pg.GradientTape() as tape:
            tape.watch(inputs)
            y = CASES[name][0](*inputs)
        return y, tape.gradient(y, inputs, y)

    register(Toy())
    register(Forms())
    for device in ("toy:0", "tiled:0"):
        assert_like_cpu(device, one_order, *(values(*shape) for shape in CASES[name][2]))


ONES = np.ones((1, 4, 4, 4), "float32")
SEQUENCE, VOLUME = ONES[0], ONES[None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv1d(SEQUENCE[0], SEQUENCE, 1, "SAME"), "batch, width, channels"),
        (lambda: nn.conv1d(SEQUENCE, ONES, 1, "SAME"), "filter needs .width"),
        (lambda: nn.conv1d(SEQUENCE, SEQUENCE, [1, 1], "SAME"), "1 or 3 entries"),
        (lambda: nn.conv1d(SEQUENCE, SEQUENCE, 1, [NONE, NONE]), "padding must be"),
        (lambda: nn.conv3d(VOLUME, VOLUME, [1, 1, 1, 1], "SAME"), "1, 3 or 5 entries"),
        (lambda: nn.conv3d(VOLUME, VOLUME, 1, "SAME", "NHWC"), '"NDHWC" or "NCDHW"'),
        (lambda: nn.convolution(ONES, SEQUENCE[0]), "3, 4 or 5 axes"),
        (lambda: nn.conv2d_transpose(ONES, ONES, [8, 8], 2), "output_shape"),
        (lambda: nn.conv2d_transpose(ONES, ONES, [-1, 8, 8, 4], 2), "output_shape"),
        (lambda: nn.conv2d_transpose(ONES, ONES, [1, 9, 8, 4], 2), r"gives \(1, 5, 4, 4\)"),
        (lambda: nn.depthwise_conv2d(ONES, ONES[:, :, :2], 1, "SAME"), "their channels"),
        (lambda: nn.separable_conv2d(ONES, ONES[..., :1], ONES, 1, "SAME"), "1x1"),
        (lambda: nn.max_pool(SEQUENCE[0], 1, 1, "SAME"), "3, 4 or 5 axes"),
        (lambda: nn.max_pool3d(VOLUME, 2, 1, "VALID"), "does not fit"),
        (lambda: nn.avg_pool1d(SEQUENCE, [1, 1, 2], 1, "SAME"), "1 for the batch and the channels"),
        (lambda: nn.depth_to_space(ONES, 1), "at least 2"),
        (lambda: nn.depth_to_space(ONES, 3), "do not fill"),
        (lambda: nn.space_to_depth(ONES, 3), "do not divide"),
        (lambda: nn.space_to_depth(SEQUENCE, 2), "4 axes"),
        (lambda: nn.lrn(ONES, -1), "at least 0"),
    ],
)
def test_a_wrong_argument_is_refused_with_the_reason(call, message):
    with pytest.raises(pg.errors.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_a_block_takes_a_pixels_channels_row_by_row(data_format):
    deep = np.arange(2 * 2 * 4 * 18).reshape(2, 2, 4, 18)
    wide = np.zeros((2, 6, 12, 2), deep.dtype)
    for block, (row, column) in enumerate(np.ndindex(3, 3)):
        wide[:, row::3, column::3] = deep[..., 2 * block : 2 * block + 2]
    if data_format == "NCHW":
        deep, wide = np.moveaxis(deep, 3, 1), np.moveaxis(wide, 3, 1)
    np.testing.assert_array_equal(nn.depth_to_space(deep, 3, data_format), wide)
    np.testing.assert_array_equal(nn.space_to_depth(wide, 3, data_format), deep)
