"""Windows of any rank, and products with the tiles of any processor, against plain loops."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Call, Spec
from plugrad_core.host import placement, registry
from plugrad_devices.cpu import compiled, routing
from support.requirements import need_program


def run(name, arrays, shape, **attrs):
    """The compiler's kernel for an op, without the op's own check of the rank."""
    need_program("cc")
    specs = tuple(Spec(x.shape, pg.as_dtype(x.dtype)) for x in arrays)
    host = placement.host()
    call = Call(registry.current().op(name), specs, (Spec(shape, specs[0].dtype),), attrs, host)
    return routing.compiler_of(host).for_call(call)(*arrays)


def convolved(x, filter, strides, dilations, padding):
    x, (*taps, width, outputs) = np.pad(x, [(0, 0), *padding, (0, 0)]), filter.shape
    groups, total = x.shape[-1] // width, 0
    for tap in itertools.product(*map(range, taps)):
        axes = zip(tap, taps, x.shape[1:], strides, dilations, strict=False)
        part = x[:, *(slice(t * d, n - (k - 1 - t) * d, s) for t, k, n, s, d in axes)]
        part, weights = (
            part.reshape(*part.shape[:-1], groups, width),
            filter[tap].reshape(width, groups, -1),
        )
        total = total + np.einsum("...gi,igo->...go", part, weights)
    return total.reshape(*total.shape[:-2], outputs)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(
    ("image", "taps", "strides", "dilations", "padding"),
    [
        ((23,), (5,), (3,), (2,), ((4, 1),)),
        ((9, 11), (1, 3), (2, 4), (1, 2), ((0, 2), (3, 3))),
        ((4, 6, 5), (2, 3, 2), (1, 2, 3), (2, 1, 1), ((1, 1), (0, 1), (2, 0))),
    ],
)
def test_a_convolution_and_its_transposes(image, taps, strides, dilations, padding, groups):
    rng, attrs = (
        np.random.default_rng(0),
        {"strides": strides, "dilations": dilations, "padding": padding},
    )
    x, filter = rng.normal(size=(2, *image, 6)), rng.normal(size=(*taps, 6 // groups, 18))
    y = convolved(x, filter, **attrs)
    np.testing.assert_allclose(run("Conv2D", [x, filter], y.shape, **attrs), y, atol=1e-11)
    g, other_x, other_filter = (rng.normal(size=each.shape) for each in (y, x, filter))
    for_x = run("Conv2DBackpropInput", [filter, g], x.shape, **attrs)
    for_filter = run("Conv2DBackpropFilter", [x, g], filter.shape, **attrs)
    assert np.vdot(for_x, other_x) == pytest.approx(np.vdot(g, convolved(other_x, filter, **attrs)))
    assert np.vdot(for_filter, other_filter) == pytest.approx(
        np.vdot(g, convolved(x, other_filter, **attrs))
    )


@pytest.mark.parametrize("groups", [1, 2])
def test_a_small_image_under_many_filters_that_lie_with_their_outputs_first(groups):
    rng = np.random.default_rng(0)
    attrs = {"strides": (1, 2), "dilations": (2, 1), "padding": ((2, 1), (1, 1))}
    x, filter = rng.normal(size=(2, 4, 5, 40)), rng.normal(size=(50, 40 // groups, 3, 3))
    filter = filter.transpose(2, 3, 1, 0)
    y = convolved(x, filter, **attrs)
    np.testing.assert_allclose(run("Conv2D", [x, filter], y.shape, **attrs), y, atol=1e-11)


@pytest.mark.parametrize("size", [(2, 2, 2), (4, 4, 4)])
def test_pooling_of_three_axes(size):
    x = np.random.default_rng(0).normal(size=(2, 4, 8, 4, 3))
    split = x.reshape(2, -1, size[0], 8 // size[1], size[1], 4 // size[2], size[2], 3)
    attrs, peaks = {"ksize": size, "strides": size, "padding": ((0, 0),) * 3}, split.max((2, 4, 6))
    np.testing.assert_array_equal(run("MaxPool3D", [x], peaks.shape, **attrs), peaks)
    np.testing.assert_allclose(run("AvgPool3D", [x], peaks.shape, **attrs), split.mean((2, 4, 6)))
    routed = np.where(split == split.max((2, 4, 6), keepdims=True), split, 0).reshape(x.shape)
    np.testing.assert_array_equal(run("MaxPool3DBackprop", [x, peaks], x.shape, **attrs), routed)


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (32, 16), (64, 32)])
def test_products_with_the_tiles_of_each_processor(monkeypatch, vector_bytes, registers):
    other = replace(compiled.dialect(), vector_bytes=vector_bytes, registers=registers)
    monkeypatch.setattr(compiled, "dialect", lambda: other)
    rng = np.random.default_rng(0)
    for m, k, n in [(7, 5, 3), (101, 600, 64), (300, 33, 70), (5, 5003, 17), (2, 300, 130)]:
        a, b = (rng.integers(-4, 5, size).astype("float32") for size in ((m, k), (k, n)))
        for x, y in [(a, b), (np.asfortranarray(a), np.asfortranarray(b)[::-1, ::-1])]:
            got = run("MatMul", [x, y], (m, n), transpose_a=False, transpose_b=False)
            np.testing.assert_array_equal(got, x @ y)


def test_a_long_product_stays_accurate_and_keeps_a_nan():
    a, b = np.full((4, 1 << 21), 0.1, "float32"), np.ones((1 << 21, 4), "float32")
    a[3, 5], b[5, 0] = np.nan, 0
    got = pg.matmul(a, b).numpy()
    np.testing.assert_allclose(got[:3], 0.1 * (1 << 21), 5e-6)
    assert np.isnan(got[3]).all()


@pytest.mark.parametrize("channels", [1, 4])
def test_an_infinite_weight_reaches_only_the_elements_that_it_meets(channels):
    filter = np.ones((3, channels, 2))
    filter[0] = np.inf
    attrs = {"strides": (1,), "dilations": (1,), "padding": ((1, 1),)}
    got = run("Conv2DBackpropInput", [filter, np.ones((3, 4, 2))], (3, 4, channels), **attrs)
    np.testing.assert_array_equal(got[0, :, 0], [np.inf, np.inf, np.inf, 4])
