"""Functions across the channels of images: trading them for pixels, and normalizing them."""

import math
from typing import Any

from plugrad._api.arguments import as_float, at_least, floats, on_device_of
from plugrad._api.creation import cast
from plugrad._api.windows import convolve, has_channels_first
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import filled, permuted, reshape


def _images(who: str, input: Any) -> Tensor:
    x = conversion.convert(input)
    if x.ndim != 4:
        raise InvalidArgumentError(f"{who} needs a batch of images, with 4 axes, unlike {x.shape}.")
    return x


def depth_to_space(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Spreads each pixel's channels over a square block of pixels, row by row.

    `data_format` is "NHWC" or "NCHW".
    """
    who = "depth_to_space"
    x, side = _images(who, input), at_least(2, block_size, f"{who}: block_size")
    is_first = has_channels_first(who, 2, data_format)
    n, h, w, channels = (x.shape[axis] for axis in ((0, 2, 3, 1) if is_first else range(4)))
    c, rest = divmod(channels, side * side)
    if rest:
        raise InvalidArgumentError(f"{who}: {channels} channels do not fill {side}x{side} blocks.")
    if is_first:
        blocks = permuted(reshape(x, n, side, side, c, h, w), (0, 3, 4, 1, 5, 2))
        return reshape(blocks, n, c, h * side, w * side)
    blocks = permuted(reshape(x, n * h, w, side, side * c), (0, 2, 1, 3))
    return reshape(blocks, n, h * side, w * side, c)


def space_to_depth(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Makes each square block of pixels one pixel's channels. It undoes `depth_to_space`."""
    who = "space_to_depth"
    x, side = _images(who, input), at_least(2, block_size, f"{who}: block_size")
    is_first = has_channels_first(who, 2, data_format)
    n, height, width, c = (x.shape[axis] for axis in ((0, 2, 3, 1) if is_first else range(4)))
    if height % side or width % side:
        raise InvalidArgumentError(
            f"{who}: images of {height}x{width} do not divide into {side}x{side} blocks."
        )
    h, w = height // side, width // side
    if is_first:
        blocks = permuted(reshape(x, n, c, h, side, w, side), (0, 3, 5, 1, 2, 4))
        return reshape(blocks, n, side * side * c, h, w)
    blocks = permuted(reshape(x, n * h, side, w, side * c), (0, 2, 1, 3))
    return reshape(blocks, n, h, w, side * side * c)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divides NHWC images by `(bias + alpha * total) ** beta`.

    `total` is the sum of the squares of a pixel's channels, up to `depth_radius` either way.
    """
    who = "local_response_normalization"
    x, radius = _images(who, floats(who, input)), at_least(0, depth_radius, f"{who}: depth_radius")
    wide, channels = at_least_float32(x), x.shape[3]
    squares = reshape(wide * wide, math.prod(x.shape[:3]), channels, 1)
    with on_device_of(x):
        ones = filled(1, (2 * min(radius, channels) + 1, 1, 1), wide.dtype)
        offset, scale, power = (as_float(each, wide.dtype) for each in (bias, alpha, beta))
    total = reshape(convolve(1, squares, ones, 1, "SAME", None, 1), *x.shape)
    return cast(wide * (offset + scale * total) ** -power, x.dtype)


lrn = local_response_normalization
