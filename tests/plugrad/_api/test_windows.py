"""Convolution and pooling, against loops over the windows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plugrad as pg
from support.toy_device import Toy

RNG = np.random.default_rng(0)
pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@pytest.fixture(scope="module", params=["cpu", "toy:0"])
def device(request):
    """The CPU runs its kernels, and the toy device the decompositions."""
    manager, toy = pg.extend.plugin_manager(), Toy()
    manager.register(toy)
    yield request.param
    manager.unregister(toy)


def by_loops(x, size, strides, padding, dilations, combine, fill):
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, dilations, strict=True)]
    if padding == "SAME":
        totals = [
            max(span - (length % stride or stride), 0)
            for length, span, stride in zip(x.shape[1:3], spans, strides, strict=True)
        ]
        x = np.pad(
            x, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)], constant_values=fill
        )
    rows = [
        [
            combine(x[:, i : i + spans[0] : dilations[0], j : j + spans[1] : dilations[1]])
            for j in range(0, x.shape[2] - spans[1] + 1, strides[1])
        ]
        for i in range(0, x.shape[1] - spans[0] + 1, strides[0])
    ]
    return np.transpose(rows, (2, 0, 1, 3))


def value_and_gradients(function, *arrays, upstream=None):
    inputs = [pg.constant(array) for array in arrays]
    with pg.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
    seed = None if upstream is None else pg.constant(upstream)
    return y.numpy(), *(g.numpy() for g in tape.gradient(y, inputs, seed))


@settings(max_examples=25)
@given(pairs, pairs, pairs, st.sampled_from(["SAME", "VALID"]), pairs)
def test_a_convolution_and_its_transposes_match_loops(
    device, size, strides, dilations, padding, channels
):
    groups, width = channels
    x, w = RNG.normal(size=(2, 7, 9, groups * width)), RNG.normal(size=(*size, width, groups * 2))

    def combine(patch):
        split = patch.reshape(2, *size, groups, width), w.reshape(*size, width, groups, 2)
        return np.einsum("nhwgc,hwcgo->ngo", *split).reshape(2, -1)

    wanted = by_loops(x, size, strides, padding, dilations, combine, 0)
    g = RNG.normal(size=wanted.shape)
    with pg.device(device):
        y, for_x, for_w = value_and_gradients(
            lambda x, w: pg.nn.conv2d(x, w, strides, padding, dilations=dilations), x, w, upstream=g
        )
    np.testing.assert_allclose(y, wanted, atol=1e-12)
    np.testing.assert_allclose([np.vdot(for_x, x), np.vdot(for_w, w)], np.vdot(g, wanted), 1e-9)


@settings(max_examples=20)
@given(pairs, pairs, st.sampled_from(["SAME", "VALID"]))
def test_pooling_leaves_the_padding_out(device, size, strides, padding):
    x = RNG.normal(size=(2, 5, 6, 2)) - 5
    for pool, reduce in [(pg.nn.max_pool2d, np.nanmax), (pg.nn.avg_pool2d, np.nanmean)]:
        wanted = by_loops(
            x, size, strides, padding, (1, 1), lambda p, f=reduce: f(p, (1, 2)), np.nan
        )
        with pg.device(device):
            y, gradient = value_and_gradients(lambda x, f=pool: f(x, size, strides, padding), x)
        np.testing.assert_allclose(y, wanted)
        np.testing.assert_allclose(np.vdot(gradient, x), wanted.sum())


def test_the_first_maximum_or_nan_of_a_window_gets_the_gradient(device):
    x = np.array([[1, 7, 2, np.nan], [7, 7, np.nan, 9]]).reshape(1, 2, 4, 1)
    with pg.device(device):
        y, gradient = value_and_gradients(lambda x: pg.nn.max_pool2d(x, 2, 2, "VALID"), x)
    np.testing.assert_array_equal(y.ravel(), [7, np.nan])
    assert gradient.ravel().tolist() == [0, 1, 0, 1, 0, 0, 0, 0]


def test_channels_may_come_first_and_the_batch_may_have_several_axes():
    x, w = RNG.normal(size=(6, 5, 4, 2)), RNG.normal(size=(2, 2, 2, 3))
    wanted = pg.nn.conv2d(x, w, [1, 2, 1, 1], [[0, 0], [1, 0], [2, 1], [0, 0]]).numpy()
    first = x.transpose(0, 3, 1, 2).reshape(2, 3, 2, 5, 4)
    got = pg.nn.conv2d(first, w, [1, 1, 2, 1], [[0, 0], [0, 0], [1, 0], [2, 1]], "NCHW").numpy()
    np.testing.assert_allclose(got.reshape(6, *got.shape[2:]).transpose(0, 2, 3, 1), wanted)


@pytest.mark.parametrize(
    ("filter", "strides", "padding", "message"),
    [
        ((2, 2, 3, 1), 1, "SAME", "no multiple"),
        ((2, 2, 2, 3), 1, "SAME", "2 groups"),
        ((2, 2, 4), 1, "SAME", "filter needs"),
        ((9, 2, 4, 1), 1, "VALID", "does not fit"),
        ((2, 2, 4, 1), 0, "SAME", "positive"),
        ((2, 2, 4, 1), [1, 1, 1], "SAME", "1, 2 or 4"),
        ((2, 2, 4, 1), [2, 1, 1, 1], "SAME", "batch"),
        ((2, 2, 4, 1), 1, "FULL", "padding must be"),
        ((2, 2, 4, 1), 1, [[0, 0], [-1, 0], [0, 0], [0, 0]], "negative"),
    ],
)
def test_a_wrong_geometry_is_refused_with_the_reason(filter, strides, padding, message):
    with pytest.raises(pg.errors.InvalidArgumentError, match=message):
        pg.nn.conv2d(pg.ones([1, 5, 5, 4]), pg.ones(filter), strides, padding)


def test_max_pooling_refuses_a_window_larger_than_the_image():
    with pytest.raises(pg.errors.InvalidArgumentError, match="does not fit"):
        pg.nn.max_pool2d(pg.ones([1, 2, 5, 1]), 3, 2, "VALID")
