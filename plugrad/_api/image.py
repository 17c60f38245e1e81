"""The values of images: their range, colour and contrast, and measures of how two differ."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import as_float, on_device_of
from plugrad._api.arrays import concat, stack
from plugrad._api.bits import saturate_cast
from plugrad._api.creation import cast, zeros_like
from plugrad._api.image_geometry import as_images
from plugrad._api.math import reduce_std, softmax
from plugrad._api.windows import conv2d
from plugrad_core.extend import Tensor, as_int, broadcast_shapes, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import move_axis, narrow, reshape

_IMAGE_AXES = (-3, -2, -1)
_LUMA = (0.2989, 0.5870, 0.1140)


def adjust_contrast(images: Any, contrast_factor: Any, name: str | None = None) -> Tensor:
    """Scales each channel's distance from its mean, for images of (..., height, width, channels).

    Its op, `AdjustContrastv2`, has no gradient rule until a script or a plugin supplies one.
    """
    x = conversion.convert(images)
    wide = x
    if x.dtype.is_integer:
        wide = cast(x, dtypes.float32 if x.dtype.size <= 2 else dtypes.float64)
    with on_device_of(x):
        adjusted: Tensor = raw.AdjustContrastv2(wide, as_float(contrast_factor, wide.dtype))
    if x.dtype.is_integer:  # Scaled as by `convert_image_dtype` to floats and back.
        return saturate_cast(adjusted * ((x.dtype.max + 0.5) / x.dtype.max), x.dtype)
    return adjusted


def _require_real(caller: str, *found: dtypes.DType) -> None:
    for dtype in found:
        if dtype.kind not in "fiu":
            raise ArgumentTypeError(f"{caller} takes integers or floats, not {dtype}.")


def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    """`image` as another dtype. Floats range from 0 to 1, and integers from 0 to their maximum.

    With `saturate`, values that an integer `dtype` cannot hold are clipped.
    """
    x, dtype = conversion.convert(image), dtypes.as_dtype(dtype)
    _require_real("convert_image_dtype", x.dtype, dtype)
    if x.dtype is dtype or not (x.dtype.is_integer or dtype.is_integer):
        return cast(x, dtype)
    if not dtype.is_integer:
        wide = dtype if dtype is dtypes.float64 else dtypes.float32
        return cast(cast(x, wide) * (1 / x.dtype.max), dtype)
    if not x.dtype.is_integer:
        x = x if x.dtype is dtypes.float64 else cast(x, dtypes.float32)
        # In a wide integer's scale the half is rounded up, and 1.0 would overflow.
        narrowed = saturate_cast if saturate or dtype.size > 2 else cast
        return narrowed(x * (dtype.max + 0.5), dtype)
    narrowed, old, new = saturate_cast if saturate else cast, x.dtype.max + 1, dtype.max + 1
    if old > new:
        return narrowed(x // (old // new), dtype)
    return narrowed(x, dtype) * (new // old)


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The brightness of images whose last axis is red, green and blue. That axis gets size 1."""
    x = conversion.convert(images)
    if x.shape[-1:] != (3,):
        raise InvalidArgumentError(f"rgb_to_grayscale needs a last axis of 3, unlike {x.shape}.")
    _require_real("rgb_to_grayscale", x.dtype)
    wide = x if x.dtype is dtypes.float64 else convert_image_dtype(x, dtypes.float32)
    return convert_image_dtype(pm.reduce_sum(wide * _LUMA, -1, keepdims=True), x.dtype)


def per_image_standardization(image: Any) -> Tensor:
    """Each image with mean 0 and variance 1, as float32.

    The divisor is at least 1 / sqrt(the number of elements), so a flat image gives zeros.
    """
    x = as_images("per_image_standardization", image, ())
    _require_real("per_image_standardization", x.dtype)
    x = x if x.dtype is dtypes.float64 else cast(x, dtypes.float32)
    least = max(x.shape[-3:].num_elements(), 1) ** -0.5
    deviation = pm.maximum(reduce_std(x, _IMAGE_AXES, keepdims=True), least)
    return cast((x - pm.reduce_mean(x, _IMAGE_AXES, keepdims=True)) / deviation, dtypes.float32)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return narrow(x, axis, 1, None), narrow(x, axis, None, -1)


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """The differences to the next pixel down, and to the next one across, for a batch of images.

    The last row of the first is 0, and so is the last column of the second. The dtype is kept, so
    the differences of unsigned integers wrap around.
    """
    x = as_images("image_gradients", image, (4,))
    down, across = (
        concat([pm.subtract(*_neighbours(x, axis)), zeros_like(narrow(x, axis, 0, 1))], axis)
        for axis in (1, 2)
    )
    return down, across


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbouring pixels.

    Integers of under 32 bits give int32.
    """
    x = as_images("total_variation", images)
    _require_real("total_variation", x.dtype)
    wide = cast(x, dtypes.int32) if x.dtype.is_integer and x.dtype.size < 4 else at_least_float32(x)

    def along(axis: int) -> Tensor:
        a, b = _neighbours(wide, axis)
        steps = pm.maximum(a, b) - pm.minimum(a, b) if wide.dtype.is_unsigned else abs(a - b)
        return pm.reduce_sum(steps, _IMAGE_AXES)

    total = along(x.ndim - 3) + along(x.ndim - 2)
    return cast(total, x.dtype) if x.dtype.is_floating else total


def _compared(caller: str, a: Any, b: Any, max_val: Any) -> list[Tensor]:
    """Two batches of images and their largest value, as float32 in the scale of floats."""
    with on_device_of(a, b):
        a, b = as_images(caller, a, ()), as_images(caller, b, ())
        _require_real(caller, a.dtype, b.dtype)
        if a.shape[-3:] != b.shape[-3:]:
            raise InvalidArgumentError(
                f"{caller} compares images of one size, unlike {a.shape} and {b.shape}."
            )
        peak = as_float(max_val, dtypes.float32)
        if peak.shape:
            raise InvalidArgumentError(f"{caller}: max_val must be a scalar, not {peak.shape}.")
        peak = peak * (1 / a.dtype.max) if a.dtype.is_integer else peak
        return [convert_image_dtype(each, dtypes.float32) for each in (a, b, peak)]


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels, as float32.

    `max_val` is the width of the range that pixels may have, such as 1.0 or 255.
    """
    a, b, peak = _compared("psnr", a, b, max_val)
    error = pm.reduce_mean(pm.squared_difference(a, b), _IMAGE_AXES)
    return (2 * pm.log(peak) - pm.log(error)) * (10 / math.log(10))


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: Any = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity of each pair of images (Wang et al., 2004), as float32.

    Args:
        max_val: The width of the range that pixels may have, such as 1.0 or 255.
        filter_size, filter_sigma: The Gaussian window, which must fit in the images.
        k1, k2: The fractions of `max_val` that keep the quotients stable in dark and flat areas.
        return_index_map: Give the similarity at each place of the window, and not its mean.
    """
    a, b, peak = _compared("ssim", img1, img2, max_val)
    size = as_int(filter_size, "filter_size")
    if not 0 < size <= min(a.shape[-3:-1]):
        raise InvalidArgumentError(f"ssim: a filter of {size} does not fit in images of {a.shape}.")
    with on_device_of(a):
        sigma, k1, k2 = (as_float(each, a.dtype) for each in (filter_sigma, k1, k2))
        distances = (cast(raw.Iota(size=size), a.dtype) - (size - 1) / 2) / sigma
        shape = broadcast_shapes(a.shape, b.shape)
        a, b = (raw.BroadcastTo(each, shape=shape) for each in (a, b))
        # Squares of the distance from an image's mean keep the digits of a small variance.
        centre = pm.reduce_mean(raw.StopGradient(a + b), (-3, -2), keepdims=True) / 2
        a, b = a - centre, b - centre
        maps = stack([a, b, a * b, a * a + b * b])
        mean_a, mean_b, product, squares = _blurred(maps, softmax(-0.5 * pm.square(distances)))
        covariance = product - mean_a * mean_b
        variances = squares - (mean_a * mean_a + mean_b * mean_b)
        mean_a, mean_b = mean_a + centre, mean_b + centre
        c1, c2 = pm.square(k1 * peak), pm.square(k2 * peak)
        luminance = (2 * mean_a * mean_b + c1) / (mean_a * mean_a + mean_b * mean_b + c1)
        similarity = luminance * (2 * covariance + c2) / (variances + c2)
        return pm.reduce_mean(similarity, -1 if return_index_map else _IMAGE_AXES)


def _blurred(images: Tensor, weights: Tensor) -> Tensor:
    """Each channel filtered down and then across, where the whole window fits."""
    *batch, height, width, channels = images.shape
    last = images.ndim - 1
    x = reshape(move_axis(images, last, last - 2), math.prod(batch) * channels, height, width, 1)
    for window in ((len(weights), 1), (1, len(weights))):
        x = conv2d(x, reshape(weights, *window, 1, 1), 1, "VALID")
    return move_axis(reshape(x, *batch, channels, *x.shape[1:3]), last - 2, last)
