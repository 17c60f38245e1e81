"""NumPy's reductions, running totals and statistics."""

import math
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axes, slice_along_axis

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops.numpy.elementwise import maximum, minimum
from keras_plugrad.src.ops.numpy.shapes import diagonal, expand_dims, moveaxis, ravel
from keras_plugrad.src.ops.operands import (
    as_bool,
    as_float,
    as_floats,
    as_number,
    as_tuple,
    keeping_bools,
    widened,
)


def _as_total(x: Any) -> pg.Tensor:
    """`x` in the dtype of its sum: bools and narrow integers get 32 bits."""
    tensor = as_number(x)
    if tensor.dtype.is_integer and tensor.dtype.size < 4:
        return pg.cast(tensor, pg.uint32 if tensor.dtype.is_unsigned else pg.int32)
    return tensor


def _reduction(
    function: Callable[..., pg.Tensor], convert: Callable[[Any], pg.Tensor]
) -> Callable[..., pg.Tensor]:
    return lambda x, axis=None, keepdims=False: function(convert(x), axis, keepdims)


all = _reduction(pg.reduce_all, as_bool)
any = _reduction(pg.reduce_any, as_bool)
sum = _reduction(pg.reduce_sum, _as_total)
mean = _reduction(pg.reduce_mean, as_float)
std = _reduction(pg.math.reduce_std, as_float)
var = _reduction(pg.math.reduce_variance, as_float)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> pg.Tensor:
    x = _as_total(x) if dtype is None else cast(x, dtype)
    return convert_to_tensor(keeping_bools(lambda y: pg.reduce_prod(y, axis, keepdims), x))


def count_nonzero(x: Any, axis: Any = None) -> pg.Tensor:
    return sum(as_bool(x), axis)


def _axes(x: pg.Tensor, axis: Any) -> tuple[int, ...]:
    return tuple(canonicalize_axes(as_tuple(range(x.ndim) if axis is None else axis), x.ndim))


def _extreme(
    reduce: Callable[..., pg.Tensor],
    reduce_bools: Callable[..., pg.Tensor],
    combine: Callable[..., pg.Tensor],
) -> Callable[..., pg.Tensor]:
    def function(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        x = convert_to_tensor(x)
        if initial is None and 0 in (x.shape[i] for i in _axes(x, axis)):
            raise pg.errors.InvalidArgumentError(
                f"Cannot compute the max or min of an empty tensor, of shape {x.shape}, without "
                "`initial`."
            )
        found = (reduce_bools if x.dtype.is_bool else reduce)(x, axis, keepdims)
        return found if initial is None else combine(found, cast(initial, x.dtype.name))

    return function


max = _extreme(pg.reduce_max, pg.reduce_any, maximum)
min = _extreme(pg.reduce_min, pg.reduce_all, minimum)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> pg.Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def _position(find: Callable[..., pg.Tensor]) -> Callable[..., pg.Tensor]:
    def function(x: Any, axis: int | None = None, keepdims: bool = False) -> pg.Tensor:
        x = convert_to_tensor(x)
        found = find(ravel(x) if axis is None else x, axis or 0, pg.int32)
        return expand_dims(found, _axes(x, axis)) if keepdims else found

    return function


argmax = _position(pg.argmax)
argmin = _position(pg.argmin)


def _running(accumulate: Callable[..., pg.Tensor]) -> Callable[..., pg.Tensor]:
    def function(x: Any, axis: int | None = None, dtype: Any = None) -> pg.Tensor:
        x = as_number(convert_to_tensor(x, dtype))
        return accumulate(ravel(x) if axis is None else x, axis or 0)

    return function


cumsum = _running(pg.cumsum)
cumprod = _running(pg.math.cumprod)


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> pg.Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1)


def average(x: Any, axis: Any = None, weights: Any = None) -> pg.Tensor:
    if weights is None:
        return mean(x, axis)
    x, weights = as_floats(x, weights)
    if weights.shape != x.shape:
        axes = _axes(x, axis)
        if weights.shape != tuple(x.shape[i] for i in axes):
            raise pg.errors.InvalidArgumentError(
                f"Shape of weights must be consistent with shape {x.shape} along axis {axis}, "
                f"unlike {weights.shape}."
            )
        weights = moveaxis(
            expand_dims(weights, range(x.ndim - len(axes))), range(-len(axes), 0), axes
        )
    weights = widened(weights)
    return pg.cast(sum(widened(x) * weights, axis) / sum(weights, axis), x.dtype)


def _neighbours(x: pg.Tensor, axis: int) -> tuple[pg.Tensor, pg.Tensor]:
    (axis,) = _axes(x, axis)
    return slice_along_axis(x, 1, axis=axis), slice_along_axis(x, 0, -1, axis=axis)


def diff(a: Any, n: int = 1, axis: int = -1) -> pg.Tensor:
    if n < 0:
        raise pg.errors.InvalidArgumentError(f"diff: the order must be non-negative, not {n}.")
    y = convert_to_tensor(a)
    for _ in range(n):
        later, earlier = _neighbours(y, axis)
        y = later != earlier if y.dtype.is_bool else later - earlier
    return y


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> pg.Tensor:
    y, steps = as_floats(y, dx if x is None else x)
    if x is not None:
        steps = diff(moveaxis(steps, axis, -1) if steps.ndim > 1 else steps)
    later, earlier = _neighbours(moveaxis(y, axis, -1), -1)
    return sum((later + earlier) * steps, -1) / 2


# Where each method reads the sorted values, given the exact place of a quantile among them.
_PLACES: dict[str, Callable[[pg.Tensor], pg.Tensor]] = {
    "linear": lambda place: place,
    "lower": pg.floor,
    "higher": pg.math.ceil,
    "nearest": pg.round,
    "midpoint": lambda place: (pg.floor(place) + pg.math.ceil(place)) / 2,
}


def quantile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> pg.Tensor:
    if method not in _PLACES:
        raise pg.errors.InvalidArgumentError(f"`method` is one of {[*_PLACES]}, not {method!r}.")
    x = as_float(x)
    axes = _axes(x, axis)
    kept = [n for i, n in enumerate(x.shape) if i not in axes]
    count = math.prod(x.shape[i] for i in axes)
    rows = pg.reshape(moveaxis(widened(x), axes, range(-len(axes), 0)), [*kept, count])
    if not count:
        rows, count = pg.fill([*kept, 1], cast(math.nan, rows.dtype.name)), 1
    rows = moveaxis(pg.sort(rows), -1, 0)
    place = _PLACES[method](cast(q, rows.dtype.name) * (count - 1))
    low, high = (pg.gather(rows, pg.cast(f(place), pg.int32)) for f in (pg.floor, pg.math.ceil))
    share = (place - pg.floor(place))[(..., *[None] * len(kept))]
    result = pg.where(share == 0, low, low * (1 - share) + high * share)
    result = pg.cast(pg.where(pg.math.is_nan(rows[-1]), math.nan, result), x.dtype)
    return expand_dims(result, [place.ndim + i for i in axes]) if keepdims else result


def percentile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> pg.Tensor:
    x = as_float(x)
    return quantile(x, cast(q, widened(x).dtype.name) / 100, axis, method, keepdims)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> pg.Tensor:
    return quantile(x, 0.5, axis, keepdims=keepdims)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> pg.Tensor:
    x = as_number(convert_to_tensor(x, sparse=sparse))
    if weights is None:
        return pg.math.bincount(x, minlength=minlength, axis=-1)
    return convert_to_tensor(
        keeping_bools(
            lambda each: pg.math.bincount(x, each, minlength, axis=-1), convert_to_tensor(weights)
        )
    )
