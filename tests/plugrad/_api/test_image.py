import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import plugrad as pg
from plugrad import image
from support.toy_device import Toy
from support.transforms import assert_transforms_agree

X, Y = np.random.default_rng(0).random((2, 2, 5, 6, 3), np.float32)
AXES = (-3, -2, -1)


def windows(x, size):
    return sliding_window_view(x, size, (1, 2))


def ssim_map(x):
    weights = np.exp(-np.add.outer([1, 0, 1], [1, 0, 1]) / (2 * 0.8**2))

    def mean(values):
        return np.sum(windows(values, (3, 3)) * weights / weights.sum(), (-2, -1))

    x, y = x.astype(float), Y[:1].astype(float)
    a, b, c1, c2 = mean(x), mean(y), 0.02**2, 0.06**2
    structure = (2 * (mean(x * y) - a * b) + c2) / (mean(x * x) - a * a + mean(y * y) - b * b + c2)
    return np.mean((2 * a * b + c1) / (a * a + b * b + c1) * structure, -1)


def padded(x, top, bottom, left, right):
    return np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])


def patches(x):
    found = windows(padded(x, 1, 1, 0, 1), (3, 3))[:, :, ::2, :, ::2]
    return np.moveaxis(found, 3, -1).reshape(2, 5, 3, 18)


def unread(number, like):
    """An integer that a trace does not know."""
    return pg.cast(pg.reduce_max(like) > -1, pg.int32) * number


CASES = {
    "central_crop": (lambda x: image.central_crop(x, 0.5), lambda x: x[:, 1:4, 1:5]),
    "crop": (
        lambda x: image.crop_to_bounding_box(x, 1, unread(2, x), 3, 4),
        lambda x: x[:, 1:4, 2:],
    ),
    "pad": (
        lambda x: image.pad_to_bounding_box(x, unread(1, x), 2, 8, 9),
        lambda x: padded(x, 1, 2, 2, 1),
    ),
    "extract_patches": (
        lambda x: image.extract_patches(x, [1, 2, 3, 1], [1, 1, 2, 1], [1, 2, 1, 1], "SAME"),
        patches,
    ),
    "flip_left_right": (image.flip_left_right, lambda x: x[:, :, ::-1]),
    "flip_up_down": (lambda x: image.flip_up_down(x[0]), lambda x: x[0, ::-1]),
    "rot90": (image.rot90, lambda x: np.rot90(x, 1, (1, 2))),
    "rot90 by a tensor": (
        lambda x: image.rot90(x[0, :, :5], unread(-1, x)),
        lambda x: np.rot90(x[0, :, :5], -1),
    ),
    "image_gradients": (
        lambda x: pg.stack(image.image_gradients(x)),
        lambda x: [np.diff(x, axis=1, append=x[:, -1:]), np.diff(x, axis=2, append=x[:, :, -1:])],
    ),
    "per_image_standardization": (
        image.per_image_standardization,
        lambda x: (x - x.mean(AXES, keepdims=True)) / x.std(AXES, keepdims=True),
    ),
    "psnr": (
        lambda x: image.psnr(x, Y, 2),
        lambda x: 10 * np.log10(4 / np.mean((x - Y) ** 2, AXES)),
    ),
    "resize": (
        lambda x: image.resize(x, [10, 2], image.ResizeMethod.AREA),
        lambda x: x.repeat(2, 1).reshape(2, 10, 2, 3, 3).mean(3),
    ),
    "rgb_to_grayscale": (image.rgb_to_grayscale, lambda x: x @ [[0.2989], [0.587], [0.114]]),
    "ssim": (lambda x: image.ssim(x, Y[0], 2, 3, 0.8), lambda x: ssim_map(x).mean((1, 2))),
    "ssim map": (lambda x: image.ssim(x, Y[0], 2, 3, 0.8, return_index_map=True), ssim_map),
    "total_variation": (
        image.total_variation,
        lambda x: sum(abs(np.diff(x, axis=axis)).sum(AXES) for axis in (1, 2)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function_matches_numpy_under_each_transform(name, register, monkeypatch):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    function, reference = CASES[name]
    got = function(pg.constant(X))
    assert (got.dtype, got.shape) == (pg.float32, np.shape(reference(X)))
    np.testing.assert_allclose(got, reference(X), 1e-5, 1e-5)
    assert_transforms_agree(function, X)


@pytest.mark.parametrize("name", ["extract_patches", "resize", "ssim", "per_image_standardization"])
def test_an_empty_batch_stays_empty(name):
    function, reference = CASES[name]
    assert function(pg.constant(X[:0])).shape == (0, *reference(X).shape[1:])


@pytest.mark.parametrize("k", range(-1, 5))
def test_rot90_turns_counterclockwise(k):
    for x in (X[0], X[0, :, :5]):
        np.testing.assert_array_equal(image.rot90(x, pg.constant(k)), np.rot90(x, k))


def test_resize_gives_float32_unless_it_only_picks():
    pixels = np.uint8([[[0], [255]]])
    assert image.resize(pixels, [1, 4]).numpy().ravel().tolist() == [0, 63.75, 191.25, 255]
    np.testing.assert_allclose(
        image.resize(X * 1j, [2, 2]), image.resize(X, [2, 2]).numpy() * 1j, 1e-6
    )
    assert image.resize(X.astype(float), [2, 2]).dtype is pg.float32
    for x in (pixels, pixels > 0, pixels.astype(np.float16), pixels.astype(np.int64) + 2**60):
        got = image.resize(x, [1, 4], "nearest")
        np.testing.assert_array_equal(got.numpy(), x.repeat(2, 1), strict=True)


def test_resize_can_keep_the_aspect_ratio():
    assert image.resize(X, [20, 9], preserve_aspect_ratio=True).shape == (2, 8, 9, 3)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (np.uint8([0, 51, 255]), np.float32([0, 0.2, 1])),
        (np.uint16([0, 65535]), np.float16([0, 1])),
        (np.float32([0, 0.5, 1]), np.uint8([0, 127, 255])),
        (np.float16([0, 1]), np.uint16([0, 65535])),
        (np.float64([0, 1]), np.int32([0, 2**31 - 1])),
        (np.float32([0, 1]), np.int32([0, 2**31 - 128])),
        (np.uint8([1, 255]), np.int16([128, 32640])),
        (np.int16([127, 128, 32767]), np.uint8([0, 1, 255])),
    ],
)
def test_converting_an_image_maps_one_range_to_the_other(given, wanted):
    got = image.convert_image_dtype(given, wanted.dtype)
    np.testing.assert_allclose(got.numpy(), wanted, 1e-7, strict=True)


def test_saturation_clips_what_the_dtype_cannot_hold():
    for given in (np.float32([-1, 2]), np.int16([-1000, 32767])):
        assert image.convert_image_dtype(given, pg.uint8, True).numpy().tolist() == [0, 255]


def test_integer_images_are_measured_without_wrapping_around():
    a, b = ((each * 255).astype(np.uint8) for each in (X, Y))
    np.testing.assert_allclose(image.psnr(a, b, 255), image.psnr(a / 255, b / 255, 1), 1e-5)
    for dtype in (np.uint8, np.uint32):
        assert image.total_variation(np.array([[[255], [0], [255]]], dtype)) == 510


@pytest.mark.parametrize("dtype", [f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)])
def test_an_image_may_have_any_integer_width(dtype):
    top = np.iinfo(dtype).max
    a, b = ((each.astype(float) * top).astype(dtype) for each in (X, Y))
    x, y = a / top, b / top
    contrast = 2 * x - x.mean((1, 2), keepdims=True)
    for got, wanted in [
        (image.adjust_contrast(a, 2), np.clip(contrast, np.iinfo(dtype).min / top, 1)),
        (image.rgb_to_grayscale(a), CASES["rgb_to_grayscale"][1](x)),
    ]:
        assert got.dtype.name == dtype
        np.testing.assert_allclose(got.numpy() / top, wanted, atol=1 / top + 1e-6)
    np.testing.assert_allclose(image.psnr(a, b, top), image.psnr(x, y, 1), 1e-5)
    np.testing.assert_allclose(image.ssim(a, b, top, 3), image.ssim(x, y, 1, 3), atol=1e-5)
    for name, scale in [("resize", float(top)), ("per_image_standardization", 1)]:
        function, reference = CASES[name]
        np.testing.assert_allclose(function(a) / scale, reference(x), atol=1e-5)


def test_float64_is_standardized_before_it_is_rounded():
    got = image.per_image_standardization(np.array([[[1e9 - 1], [1e9 + 1]]]))
    np.testing.assert_array_equal(got.numpy(), np.float32([[[-1], [1]]]), strict=True)


def test_a_flat_image_has_finite_gradients():
    flat = pg.ones([4, 4, 1])
    for function in (image.per_image_standardization, lambda x: image.ssim(x, flat, 1, 3)):
        gradient = pg.grad(lambda x, f=function: pg.reduce_sum(pg.sin(f(x))))(flat)
        np.testing.assert_allclose(gradient, 0, atol=1e-4)


def test_a_random_crop_reaches_each_place_and_is_drawn_anew_in_each_replay():
    grid = np.arange(12.0).reshape(3, 4)
    crop = pg.function(lambda x: image.random_crop(x, [2, 2]), strict=True, jit_compile=False)
    found = {str(crop(grid).numpy()) for _ in range(60)}
    assert found == {str(each) for each in sliding_window_view(grid, (2, 2)).reshape(6, 2, 2)}


def test_each_image_of_a_batch_is_flipped_by_its_own_draw():
    pairs = image.random_flip_left_right(np.tile([[[0], [1]]], (200, 1, 1, 1)), seed=1).numpy()
    assert (pairs.sum(2) == 1).all()
    assert 70 < pairs[:, 0, 0].sum() < 130


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: image.resize(X[0, 0], [2, 2]), "height, width, channels"),
        (lambda: image.resize(X, [2]), "a height and a width"),
        (lambda: image.resize(X[:, :0], [2, 2]), "a height and a width"),
        (lambda: image.resize(X, [2, 0]), "positive"),
        (lambda: image.resize(X, [2.5, 2]), "integer"),
        (lambda: image.resize(X, [2, 2], "cubic"), "bicubic"),
        (lambda: image.resize(X > 0, [2, 2]), "not bool"),
        (lambda: image.central_crop(X, 0), "above 0"),
        (lambda: image.crop_to_bounding_box(X, 3, 0, 3, 1), "within the height of 5"),
        (lambda: image.crop_to_bounding_box(X, 0, pg.constant(-1), 3, 1), "-1"),
        (lambda: image.pad_to_bounding_box(X, 0, 2, 5, 7), "within the width of 7"),
        (lambda: image.pad_to_bounding_box(X, 0, pg.constant(2), 5, 7), "range"),
        (lambda: image.random_crop(X, [2, 6, 6, 3]), "does not fit"),
        (lambda: image.extract_patches(X, [2, 2], [1] * 4, [1] * 4, "SAME"), "down, across"),
        (lambda: image.extract_patches(X, [1] * 4, [1] * 4, [1] * 4, "FULL"), "VALID"),
        (lambda: image.image_gradients(X[0]), "batch"),
        (lambda: image.rgb_to_grayscale(X[..., :1]), "last axis of 3"),
        (lambda: image.convert_image_dtype(X, pg.bool), "integers or floats"),
        (lambda: image.psnr(X, X[..., :1], 1), "one size"),
        (lambda: image.ssim(X, Y, [1, 2, 3], 3), "scalar"),
        (lambda: image.total_variation(X > 0), "integers or floats"),
        (lambda: image.ssim(X, Y, 1), "filter of 11"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises((pg.errors.InvalidArgumentError, pg.errors.ArgumentTypeError), match=cause):
        call()
