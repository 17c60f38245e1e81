"""Convolution and pooling, as `plugrad.nn` offers them.

`ksize`, `strides` and `dilations` are one number, (height, width), or one for each axis. `padding`
is "VALID", "SAME", or a (before, after) pair for each axis.
"""

import math
from typing import Any

from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import signature
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.define import move_axis, reshape


def _channels_last(value: Any) -> Any:
    """An attribute with an entry for each axis of NCHW images, in the order of NHWC."""
    value = signature.freeze(value.tolist() if hasattr(value, "tolist") else value)
    if isinstance(value, tuple) and len(value) == 4:
        return (value[0], *value[2:], value[1])
    return value


def _slide(op: str, x: Tensor, *others: Tensor, data_format: Any, **attrs: Any) -> Tensor:
    """Run an op that takes NHWC images, on images in either format with any batch axes."""
    if data_format not in (None, "NHWC", "NCHW"):
        raise InvalidArgumentError(f'{op}: data_format is "NHWC" or "NCHW", not {data_format!r}.')
    if x.ndim > 4:
        batch = x.shape[:-3]
        merged = reshape(x, math.prod(batch), *x.shape[-3:])
        y = _slide(op, merged, *others, data_format=data_format, **attrs)
        return reshape(y, *batch, *y.shape[1:])
    if data_format == "NCHW" and x.ndim == 4:
        attrs = {name: _channels_last(value) for name, value in attrs.items()}
        return move_axis(dispatch.apply(op, (move_axis(x, 1, 3), *others), attrs), 3, 1)
    result: Tensor = dispatch.apply(op, (x, *others), attrs)
    return result


def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (height, width, in channels, out channels), over images.

    `strides` and `dilations` are one number, (height, width), or one for each axis. `padding` is
    "VALID", "SAME", or a (before, after) pair for each axis. If the images have a multiple of the
    filters' input channels, the convolution is grouped.
    """
    return _slide(
        "Conv2D",
        *conversion.operand_pair("conv2d", input, filters),
        data_format=data_format,
        strides=1 if strides is None else strides,
        padding=padding,
        dilations=1 if dilations is None else dilations,
    )


def _pool(op: str, input: Any, ksize: Any, strides: Any, padding: Any, data_format: str) -> Tensor:
    return _slide(
        op,
        conversion.convert(input),
        data_format=data_format,
        ksize=ksize,
        strides=1 if strides is None else strides,
        padding=padding,
    )


def max_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window. At a tie the first gets the gradient. See `conv2d`."""
    return _pool("MaxPool", input, ksize, strides, padding, data_format)


def avg_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The mean of each window, in which padding does not count. See `conv2d`."""
    return _pool("AvgPool", input, ksize, strides, padding, data_format)
