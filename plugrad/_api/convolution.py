"""Convolution and pooling of any rank."""

from typing import Any

from plugrad._api.windows import conv2d, convolve, has_channels_first, pool
from plugrad_core.extend import Tensor, as_ints
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.tensors import reshape


def _rank(who: str, what: str, x: Tensor) -> int:
    if not 3 <= x.ndim <= 5:
        raise InvalidArgumentError(f"{who}: {what} must have 3, 4 or 5 axes, unlike {x.shape}.")
    return x.ndim - 2


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (width, in channels, out channels), over sequences.

    See `conv2d`.
    """
    return convolve(1, input, filters, stride, padding, data_format, dilations)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (depth, height, width, in channels, out channels), over volumes.

    See `conv2d`.
    """
    return convolve(3, input, filters, strides, padding, data_format, dilations)


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, by the rank of `filters`."""
    x, w = conversion.operand_pair("convolution", input, filters)
    rank = _rank("convolution", "filters", w)
    return convolve(rank, x, w, strides, padding, data_format, dilations)


def _transpose(rank: int, input: Any, filters: Any, output_shape: Any, *geometry: Any) -> Tensor:
    who = f"conv{rank}d_transpose"
    x, w = conversion.operand_pair(who, input, filters)
    shape = as_ints(output_shape, "output_shape")
    if not len(shape) == x.ndim == rank + 2 or min(shape) < 0:
        raise InvalidArgumentError(
            f"{who}: the input must have {rank + 2} axes, and output_shape a size for each, "
            f"unlike {x.shape} and {shape}."
        )
    return convolve(rank, x, w, *geometry, input_sizes=shape)


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d` in its input. See `conv2d_transpose`."""
    return _transpose(1, input, filters, output_shape, strides, padding, data_format, dilations)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d` in its input, which enlarges images by `strides`.

    `filters` has the shape (height, width, out channels, in channels). With the same arguments,
    `conv2d` must turn images of `output_shape` into ones of the input's shape. If `output_shape`
    has a multiple of the filters' output channels, the convolution is grouped.
    """
    return _transpose(2, input, filters, output_shape, strides, padding, data_format, dilations)


def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d` in its input. See `conv2d_transpose`."""
    return _transpose(3, input, filters, output_shape, strides, padding, data_format, dilations)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d_transpose`, `conv2d_transpose` or `conv3d_transpose`, by the rank of `filters`."""
    x, w = conversion.operand_pair("conv_transpose", input, filters)
    rank = _rank("conv_transpose", "filters", w)
    return _transpose(rank, x, w, output_shape, strides, padding, data_format, dilations)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolves each channel of the images with filters of its own. See `conv2d`.

    `filter` has the shape (height, width, channels, multiplier). Channel `c` gives the output's
    channels from `c * multiplier` on.
    """
    x, w = conversion.operand_pair("depthwise_conv2d", input, filter)
    axis = -3 if has_channels_first("depthwise_conv2d", 2, data_format) else -1
    if x.ndim < 4 or w.ndim != 4 or x.shape[axis] != w.shape[2]:
        raise InvalidArgumentError(
            "depthwise_conv2d needs a batch of images, and a filter of shape (height, width, "
            f"their channels, multiplier), unlike {x.shape} and {w.shape}."
        )
    grouped = reshape(w, *w.shape[:2], 1, w.shape[2] * w.shape[3])
    return convolve(2, x, grouped, strides, padding, data_format, dilations)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`depthwise_conv2d`, and then a 1x1 convolution that mixes the channels.

    `pointwise_filter` has the shape (1, 1, channels * multiplier, out channels).
    """
    y = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    y, w = conversion.operand_pair("separable_conv2d", y, pointwise_filter)
    if w.shape[:2] != (1, 1):
        raise InvalidArgumentError(
            f"separable_conv2d: pointwise_filter must have a window of 1x1, unlike {w.shape}."
        )
    return conv2d(y, w, 1, "VALID", data_format or "NHWC")


def max_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window of sequences. See `max_pool2d`."""
    return pool("MaxPool", 1, input, ksize, strides, padding, data_format)


def max_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window of volumes. See `max_pool2d`."""
    return pool("MaxPool", 3, input, ksize, strides, padding, data_format)


def max_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`max_pool1d`, `max_pool2d` or `max_pool3d`, by the rank of `input`."""
    x = conversion.convert(input)
    return pool("MaxPool", _rank("max_pool", "input", x), x, ksize, strides, padding, data_format)


def avg_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NWC",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of sequences. See `avg_pool2d`."""
    return pool("AvgPool", 1, input, ksize, strides, padding, data_format)


def avg_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of volumes. See `avg_pool2d`."""
    return pool("AvgPool", 3, input, ksize, strides, padding, data_format)


def avg_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`avg_pool1d`, `avg_pool2d` or `avg_pool3d`, by the rank of `input`."""
    x = conversion.convert(input)
    return pool("AvgPool", _rank("avg_pool", "input", x), x, ksize, strides, padding, data_format)
