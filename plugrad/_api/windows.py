"""Runs the window ops on images of any rank and format, and offers the 2-D ones to `plugrad.nn`.

`ksize`, `strides` and `dilations` are one number, one for each spatial axis, or one for every axis.
`padding` is "VALID", "SAME", or a (before, after) pair for each axis.
"""

import math
from typing import Any

from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import signature
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops import windows
from plugrad_ops.tensors import move_axis, reshape

# By rank: channels last, and channels first.
_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def has_channels_first(who: str, rank: int, data_format: Any) -> bool:
    last, first = _FORMATS[rank]
    older = _FORMATS[2] if rank == 1 else ()  # TensorFlow's first names for NWC and NCW.
    if data_format not in (None, last, first, *older):
        raise InvalidArgumentError(
            f'{who}: data_format is "{last}" or "{first}", not {data_format!r}.'
        )
    return data_format is not None and data_format[1] == "C"


def _channels_last(value: Any, rank: int) -> Any:
    """An attribute with an entry for every axis, in which the channels' moves to the end."""
    value = signature.freeze(value.tolist() if hasattr(value, "tolist") else value)
    if isinstance(value, tuple) and len(value) == rank + 2:
        return (value[0], *value[2:], value[1])
    return value


def _for_one_row(name: str, value: Any) -> Any:
    """An attribute for sequences, as that for images of height 1."""
    if name == "input_sizes":
        return (value[0], 1, *value[1:])
    if name == "padding":
        return value if isinstance(value, str) else ((0, 0), *windows.as_pairs(value, 1))
    return (1, *windows.as_sizes(value, 1, name))


def slide(
    op: str, rank: int, data_format: Any, x: Tensor, *filters: Tensor, **attrs: Any
) -> Tensor:
    """Runs a window op on images with `rank` spatial axes, in either format, with any batch axes.

    Sequences run as images of one row, so `op` is then a 2-D one.
    """
    is_first = has_channels_first(op, rank, data_format)
    if x.ndim < rank + 2 or any(each.ndim != rank + 2 for each in filters):
        axes = windows.AXES[rank]
        layout = f"channels, {axes}" if is_first else f"{axes}, channels"
        wanted = f", and the filter needs ({axes}, channels, channels)" * len(filters)
        shapes = " and ".join(str(each.shape) for each in (x, *filters))
        raise InvalidArgumentError(
            f"{op}: the input needs the axes (batch, {layout}){wanted}, unlike {shapes}."
        )
    if x.ndim > rank + 2:
        batch, image = x.shape[: -rank - 1], x.shape[-rank - 1 :]
        y = slide(op, rank, data_format, reshape(x, math.prod(batch), *image), *filters, **attrs)
        return reshape(y, *batch, *y.shape[1:])
    if is_first:
        attrs = {name: _channels_last(value, rank) for name, value in attrs.items()}
        y = slide(op, rank, None, move_axis(x, 1, rank + 1), *filters, **attrs)
        return move_axis(y, rank + 1, 1)
    if rank == 1:
        attrs = {name: _for_one_row(name, value) for name, value in attrs.items()}
        rows = reshape(x, len(x), 1, *x.shape[1:]), *(reshape(w, 1, *w.shape) for w in filters)
        y = slide(op, 2, None, *rows, **attrs)
        return reshape(y, len(y), *y.shape[2:])
    inputs = (*filters, x) if "input_sizes" in attrs else (x, *filters)
    result: Tensor = dispatch.apply(op, inputs, attrs)
    return result


def convolve(
    rank: int,
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: Any,
    dilations: Any,
    **input_sizes: Any,
) -> Tensor:
    """A convolution, or given its `input_sizes`, its transpose."""
    return slide(
        ("Conv3D" if rank == 3 else "Conv2D") + "BackpropInput" * bool(input_sizes),
        rank,
        data_format,
        *conversion.operand_pair(f"conv{rank}d", input, filters),
        strides=1 if strides is None else strides,
        padding=padding,
        dilations=1 if dilations is None else dilations,
        **input_sizes,
    )


def pool(
    op: str, rank: int, input: Any, ksize: Any, strides: Any, padding: Any, data_format: Any
) -> Tensor:
    """Pools images with `rank` spatial axes. `op` is the name of the 2-D op."""
    return slide(
        f"{op}3D" if rank == 3 else op,
        rank,
        data_format,
        conversion.convert(input),
        ksize=ksize,
        strides=1 if strides is None else strides,
        padding=padding,
    )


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
    return convolve(2, input, filters, strides, padding, data_format, dilations)


def max_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window. At a tie the first gets the gradient. See `conv2d`."""
    return pool("MaxPool", 2, input, ksize, strides, padding, data_format)


def avg_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The mean of each window, in which padding does not count. See `conv2d`."""
    return pool("AvgPool", 2, input, ksize, strides, padding, data_format)
