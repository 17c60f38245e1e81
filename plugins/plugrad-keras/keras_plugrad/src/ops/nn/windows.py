"""Convolution, pooling, and other ops over windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import backend_utils
from keras.src.backend.config import standardize_data_format

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import as_float, as_number, as_tuple


def _channels_last(
    function: Callable[[pg.Tensor], pg.Tensor], x: pg.Tensor, data_format: str | None
) -> pg.Tensor:
    """Applies a function that expects the channels last, and gives them back in their place."""
    if standardize_data_format(data_format) == "channels_last":
        return function(x)
    return knp.moveaxis(function(knp.moveaxis(x, 1, -1)), -1, 1)


def _pool(
    pool: Callable[..., pg.Tensor], convert: Callable[[Any], pg.Tensor]
) -> Callable[..., pg.Tensor]:
    def function(
        inputs: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> pg.Tensor:
        arguments = pool_size, pool_size if strides is None else strides, padding.upper()
        return _channels_last(lambda x: pool(x, *arguments), convert(inputs), data_format)

    return function


max_pool = _pool(pg.nn.max_pool, as_number)
average_pool = _pool(pg.nn.avg_pool, as_float)


def _adaptive_pool(reduce: Callable[..., pg.Tensor]) -> Callable[..., pg.Tensor]:
    def along(x: pg.Tensor, axis: int, count: int) -> pg.Tensor:
        length = x.shape[axis]
        if length % count == 0:
            shape = (*x.shape[:axis], count, length // count, *x.shape[axis + 1 :])
            return reduce(pg.reshape(x, shape), axis + 1)
        starts = np.arange(count) * length // count
        widths = -(-np.arange(1, count + 1) * length // count) - starts
        # Windows of one width are reduced together, and there are at most two widths.
        groups = [starts[widths == n, None] + np.arange(n) for n in np.unique(widths)]
        pooled = pg.concat([reduce(pg.gather(x, i, axis=axis), axis + 1) for i in groups], axis)
        return pg.gather(pooled, np.argsort(np.argsort(widths, stable=True)), axis=axis)

    def function(inputs: Any, output_size: Any, data_format: str | None = None) -> pg.Tensor:
        x = as_float(inputs)
        counts = as_tuple(output_size, x.ndim - 2)
        if x.ndim not in (3, 4, 5) or len(counts) != x.ndim - 2 or min(counts) < 1:
            raise pg.errors.InvalidArgumentError(
                "Adaptive pooling takes 1D, 2D or 3D inputs and a positive size for each axis, "
                f"not shape {x.shape} and size {output_size}."
            )
        first = 1 if standardize_data_format(data_format) == "channels_last" else 2
        for axis, count in enumerate(counts, first):
            x = along(x, axis, count)
        return x

    return function


adaptive_max_pool = _adaptive_pool(pg.reduce_max)
adaptive_average_pool = _adaptive_pool(pg.reduce_mean)


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> pg.Tensor:
    inputs = as_float(inputs)
    kernel = cast(kernel, inputs.dtype.name)

    def convolve(x: pg.Tensor) -> pg.Tensor:
        if x.ndim == kernel.ndim and x.shape[-1] % kernel.shape[-2]:
            raise pg.errors.InvalidArgumentError(
                "The number of input channels must match the kernel's, or be a multiple of it, "
                f"unlike in shapes {inputs.shape} and {kernel.shape}."
            )
        y = pg.nn.convolution(x, kernel, strides, padding.upper(), dilations=dilation_rate)
        if 0 in y.shape[1:-1] and 0 not in x.shape:
            raise pg.errors.InvalidArgumentError(
                "The convolution operation resulted in an empty output: the input, of shape "
                f"{inputs.shape}, is too small for the kernel, of shape {kernel.shape}."
            )
        return y

    return _channels_last(convolve, inputs, data_format)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> pg.Tensor:
    inputs, kernel = as_float(inputs), convert_to_tensor(kernel)
    *window, channels, multiplier = kernel.shape
    backend_utils.check_conv_input_channels(inputs, kernel, standardize_data_format(data_format))
    grouped = pg.reshape(kernel, [*window, 1, channels * multiplier])
    return conv(inputs, grouped, strides, padding, data_format, dilation_rate)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> pg.Tensor:
    spatial = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spatial, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> pg.Tensor:
    inputs = as_float(inputs)
    kernel = cast(kernel, inputs.dtype.name)
    data_format = standardize_data_format(data_format)
    backend_utils.check_conv_transpose_input_channels(inputs, kernel, data_format)
    # Keras defines the op by the zeros around the input, once that is spread out by the strides.
    margins = backend_utils.compute_conv_transpose_padding_args_for_jax(
        inputs.shape, kernel.shape, strides, padding, output_padding, dilation_rate
    )
    steps, rates = (np.array(as_tuple(each, len(margins))) for each in (strides, dilation_rate))
    reach = (np.array(kernel.shape[:-2]) - 1) * rates
    before, after = reach - np.array(margins).T
    untouched = np.maximum(-after - (steps - 1), 0)  # What the op cannot add by itself.

    def convolve(x: pg.Tensor) -> pg.Tensor:
        sizes = (np.array(x.shape[1:-1]) - 1) * steps + 1 + reach - before - after - untouched
        shape = [x.shape[0], *sizes.tolist(), kernel.shape[-2]]
        crops = _spatial(before, np.maximum(after, 0))
        y = pg.nn.conv_transpose(x, kernel, shape, strides, crops, dilations=dilation_rate)
        return pg.pad(y, _spatial(0 * untouched, untouched)) if untouched.any() else y

    return _channels_last(convolve, inputs, data_format)


def _spatial(before: Any, after: Any) -> list[list[int]]:
    """Padding for each axis, given that of the axes between the batch and the channels."""
    return [[0, 0], *np.stack([before, after], 1).tolist(), [0, 0]]


def _patch_indices(
    size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> np.ndarray[Any, Any]:
    """For each element of the kernel and each patch, its pixel in the flattened image.

    Padding has the index that follows the last pixel.
    """
    places = []
    settings = (as_tuple(each, 2) for each in (size, kernel_size, dilation, padding, stride))
    for length, width, rate, margin, step in zip(*settings, strict=True):
        starts = np.arange(-margin, length + margin - (width - 1) * rate, step)
        place = np.arange(width)[:, None] * rate + starts
        places.append(np.where((place >= 0) & (place < length), place, -1))
    rows, columns = places[0][:, None, :, None], places[1][None, :, None, :]
    flat = np.where((rows < 0) | (columns < 0), math.prod(size), rows * size[1] + columns)
    return flat.reshape(flat.shape[0] * flat.shape[1], -1).astype("int32")


def unfold(
    x: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> pg.Tensor:
    x = convert_to_tensor(x)
    batch, channels, *size = x.shape
    indices = _patch_indices(size, kernel_size, dilation, padding, stride)
    pixels = pg.pad(pg.reshape(x, [batch, channels, math.prod(size)]), [(0, 0), (0, 0), (0, 1)])
    patches = pg.gather(pixels, indices, axis=2)
    return pg.reshape(patches, [batch, channels * len(indices), indices.shape[1]])


def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> pg.Tensor:
    x, size = as_number(x), as_tuple(output_size, 2)
    indices = _patch_indices(size, kernel_size, dilation, padding, stride)
    channels, rest = divmod(x.shape[1], len(indices))
    if rest or x.shape[2] != indices.shape[1]:
        raise pg.errors.InvalidArgumentError(
            f"fold expects the shape (batch, channels * {len(indices)}, {indices.shape[1]}), "
            f"not {x.shape}."
        )
    values = pg.reshape(x, [len(x) * channels, indices.size]).T
    pixels = pg.math.unsorted_segment_sum(values, indices.ravel(), math.prod(size) + 1)
    return pg.reshape(pixels[:-1].T, [len(x), channels, *size])


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> pg.Tensor:
    x = convert_to_tensor(x)
    if data_format == "channels_last":
        return pg.nn.depth_to_space(x, block_size)
    # With the channels first, a block's pixels are neighbours among them, as in a pixel shuffle.
    n, c, h, w = x.shape
    blocks = pg.reshape(x, [n, c // block_size**2, block_size, block_size, h, w])
    shape = [n, c // block_size**2, h * block_size, w * block_size]
    return pg.reshape(pg.transpose(blocks, [0, 1, 4, 2, 5, 3]), shape)


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> pg.Tensor:
    x = convert_to_tensor(x)
    if data_format == "channels_last":
        return pg.nn.space_to_depth(x, block_size)
    n, c, h, w = x.shape
    blocks = pg.reshape(x, [n, c, h // block_size, block_size, w // block_size, block_size])
    shape = [n, c * block_size**2, h // block_size, w // block_size]
    return pg.reshape(pg.transpose(blocks, [0, 1, 3, 5, 2, 4]), shape)
