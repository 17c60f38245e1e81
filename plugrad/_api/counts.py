"""Counting values, pairs of labels, and the classes that rank above a target."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api.arguments import at_least, on_device_of
from plugrad._api.creation import cast
from plugrad._api.indices import as_indices, assert_all, covering_size
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.indexing import in_range
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import filled, reshape


def _as_classes(value: Any, what: str) -> Tensor:
    """Classes may come as floats or bools, which are cast."""
    x = conversion.convert(value)
    return as_indices(cast(x, dtypes.int64) if x.dtype.kind in "bf" else x, what)


def _bin_totals(bins: Tensor, size: int, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        weights = filled(1, bins.shape, dtypes.int32)
    elif weights.shape != bins.shape:
        raise InvalidArgumentError(
            f"The weights have shape {weights.shape}, and what they weigh has {bins.shape}."
        )
    return raw.ScatterAddRows(weights, bins, rows=size)


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in `arr`, or with `weights` the sum of those.

    `dtype` is for counts: sums have the weights' dtype. `axis=-1` counts each row apart. Values
    from `maxlength` on are dropped, and a negative one is an error. The result's length depends on
    the values, which are read, unless `minlength` equals `maxlength`.
    """
    if axis not in (None, 0, -1):
        raise InvalidArgumentError(f"bincount: axis is None, 0 or -1, not {axis!r}.")
    if binary_output and weights is not None:
        raise InvalidArgumentError("bincount takes weights or binary_output, not both.")
    least = 0 if minlength is None else at_least(0, minlength, "bincount: minlength")
    most = None if maxlength is None else at_least(least, maxlength, "bincount: maxlength")
    with on_device_of(arr, weights):
        x = _as_classes(arr, "arr")
        size = least if least == most else max(covering_size(x), least)
        size = size if most is None else min(size, most)
        batch = x.shape[:-1] if axis == -1 else ()
        bins = in_range(raw.Minimum(x, size), size + 1)  # The last bin takes what is dropped.
        rows = raw.Iota(size=math.prod(batch))
        bins += reshape(rows * (size + 1), *batch, *[1] * bool(batch))
        if weights is not None:
            weights = conversion.convert(weights)
            weights = cast(raw.OnesLike(x), weights.dtype) if weights.shape == (0,) else weights
        totals = reshape(_bin_totals(bins, len(rows) * (size + 1), weights), *batch, size + 1)[
            ..., :-1
        ]
        return cast(totals > 0 if binary_output else totals, dtype) if weights is None else totals


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How often each label, a row, meets each prediction, a column. `weights` are cast to `dtype`.

    A class outside `num_classes` is an error. Without that, the largest class is read.
    """
    with on_device_of(labels, predictions, weights):
        pair = _as_classes(labels, "labels"), _as_classes(predictions, "predictions")
        shape = min((x.shape for x in pair), key=len)
        if any(x.shape not in (shape, (*shape, 1)) for x in pair):
            raise InvalidArgumentError(
                f"confusion_matrix: labels of shape {pair[0].shape} do not match predictions of "
                f"shape {pair[1].shape}."
            )
        rows, columns = (reshape(x, *shape) for x in pair)
        size = (
            covering_size(*pair) if num_classes is None else at_least(0, num_classes, "num_classes")
        )
        cells = in_range(rows, size, size) + in_range(columns, size)
        totals = _bin_totals(cells, size * size, None if weights is None else cast(weights, dtype))
        return reshape(cast(totals, dtype), size, size)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """The number of elements that are not 0, False or the empty string, along `axis` or in all."""
    x = conversion.convert(input)
    flags = x if x.dtype.is_bool else x != ("" if x.dtype is dtypes.string else 0)
    counter = dtypes.int32 if x.size <= dtypes.int32.max else dtypes.int64
    return cast(raw.Sum(cast(flags, counter), axis=axis, keep_dims=bool(keepdims)), dtype)


def histogram_fixed_width(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How many of `values` fall in each of `nbins` equal bins between the two of `value_range`.

    Values outside count for the nearest bin. NaN is an error.
    """
    count = at_least(1, nbins, "histogram_fixed_width: nbins")
    x, ends = conversion.operand_pair("histogram_fixed_width", values, value_range)
    if ends.shape != (2,) or x.dtype is not ends.dtype:
        raise InvalidArgumentError(
            f"histogram_fixed_width: value_range must be two {x.dtype} numbers, not "
            f"{ends._type.spec}."
        )
    with on_device_of(x):
        x, (low, high) = (
            at_least_float32(each) if each.dtype.is_floating else cast(each, dtypes.float64)
            for each in (x, raw.StopGradient(ends))
        )
        width = cast(high, dtypes.float64) / count - cast(low, dtypes.float64) / count
        assert_all(
            (width > 0) & raw.IsFinite(width),
            "histogram_fixed_width: value_range must be finite, and its first number the smaller.",
        )
        assert_all(~raw.IsNan(x), "histogram_fixed_width: the values hold NaN.")
        scale = raw.SelectV2(raw.IsFinite(high - low), raw.OnesLike(low), 0.5)  # Against overflow.
        offsets = cast(raw.Maximum(x, low) * scale - low * scale, dtypes.float64)
        width *= cast(scale, dtypes.float64)
        return cast(
            _bin_totals(cast(raw.Minimum(offsets / width, count - 1), dtypes.int32), count), dtype
        )


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """Whether fewer than `k` classes score higher than the target, in each row of `predictions`.

    It is False if the target's score is infinite or the row holds NaN. A target that is no class
    is an error.
    """
    with on_device_of(predictions, targets):
        scores, classes = conversion.convert(predictions), as_indices(targets, "targets")
        limit = as_indices(k, "k")
        if scores.ndim != 2 or classes.shape != scores.shape[:1] or limit.shape:
            raise InvalidArgumentError(
                "in_top_k takes a matrix of predictions, a target for each row and one k, not the "
                f"shapes {scores.shape}, {classes.shape} and {limit.shape}."
            )
        own = raw.GatherV2(scores, classes, batch_dims=1)
        ranks_high = count_nonzero(scores > own[:, None], 1, dtype=limit.dtype) < limit
        if not scores.dtype.is_floating:
            return ranks_high
        return ranks_high & raw.IsFinite(own) & ~raw.Any(raw.IsNan(scores), axis=1)
