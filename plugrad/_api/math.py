"""The functions of `plugrad.math` that take more than one op, or arguments of their own."""

# mypy: disable-error-code="no-any-return"
from functools import reduce
from typing import Any

from plugrad._api.arguments import listed
from plugrad._api.arrays import stop_gradient, where
from plugrad._api.complex import parts
from plugrad._api.creation import cast
from plugrad._api.op_functions import (
    exp,
    is_finite,
    log,
    reduce_max,
    reduce_mean,
    reduce_sum,
    square,
)
from plugrad._api.scaling import centered, peak_of, root, scale_for
from plugrad_core.engine import dispatch
from plugrad_core.extend import dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor, binary, true_divide, unary
from plugrad_core.types.errors import ArgumentTypeError
from plugrad_ops.precision import at_least_float32


def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y. Integers become floats first: int32 and int64 become float64."""
    return true_divide(x, y)


truediv = divide


def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Like `divide`, and 0 where `y` is 0."""
    x, y = conversion.operand_pair("DivNoNan", x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        return true_divide(where(y == 0, 0, x), where(y == 0, 1, y))
    return binary("DivNoNan", x, y)


def round(x: Any, name: str | None = None) -> Tensor:
    """Rounds to the nearest integer, and halves to even."""
    x = conversion.convert(x)
    return x if x.dtype.is_integer else raw.Round(x)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """log(1 + exp(features))."""
    return unary("Softplus", features)


def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """exp(logits), scaled to sum to 1 along `axis`, by default the last."""
    return raw.Softmax(logits, axis=-1 if axis is None else axis)


def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return raw.LogSoftmax(logits, axis=-1 if axis is None else axis)


def add_n(inputs: Any, name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return dispatch.apply("AddN", listed(inputs), {})


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = conversion.convert(input_tensor)
    wide = at_least_float32(x)
    peak = reduce_max(stop_gradient(wide), axis, True)
    peak = where(is_finite(peak), peak, 0)
    total = log(reduce_sum(exp(wide - peak), axis, keepdims))
    return cast(total + raw.Reshape(peak, shape=total.shape), x.dtype)


def _scaled_variance(x: Tensor, axis: Any, keepdims: bool, *bounds: float) -> tuple[Tensor, Tensor]:
    """The variance of `x` over a scale that lies within `bounds`, and that scale."""
    if not x.dtype.is_differentiable:
        raise ArgumentTypeError(f"A variance takes floats, not {x.dtype}. Convert with pg.cast.")
    offsets = [centered(part, axis) for part in parts(at_least_float32(x))]
    peak = reduce(raw.Maximum, [peak_of(stop_gradient(each), axis) for each in offsets])
    scale = scale_for(peak, *bounds)
    squares = reduce(raw.AddV2, [square(each / scale) for each in offsets])
    variance = reduce_mean(squares, axis, keepdims)
    return variance, raw.Reshape(scale, shape=variance.shape)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean. That of complex numbers is real."""
    x = conversion.convert(input_tensor)
    # The result is a square itself, so only the sum on the way to it needs room.
    variance, scale = _scaled_variance(x, axis, keepdims, 1, 2**20)
    return cast(variance * scale * scale, x.dtype.real_dtype)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of `reduce_variance`. Where it is zero, so is its gradient."""
    x = conversion.convert(input_tensor)
    variance, scale = _scaled_variance(x, axis, keepdims)
    return cast(root(variance) * scale, x.dtype.real_dtype)


def argmax(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first maximum along `axis`, by default the first."""
    return raw.ArgMax(input, axis=0 if axis is None else axis, output_type=output_type)


def argmin(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first minimum along `axis`, by default the first."""
    return raw.ArgMin(input, axis=0 if axis is None else axis, output_type=output_type)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums. With `exclusive`, each leaves out its own element."""
    return raw.Cumsum(x, axis=axis, exclusive=exclusive, reverse=reverse)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running products. With `exclusive`, each leaves out its own element."""
    return raw.Cumprod(x, axis=axis, exclusive=exclusive, reverse=reverse)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The sum of the rows of each segment. Rows with a negative id are dropped."""
    return raw.UnsortedSegmentSum(data, segment_ids, num_segments=num_segments)
