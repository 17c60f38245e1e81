"""Reductions, and scans along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.elementwise import widened
from plugrad_onnx._importing.table import op, ops, scalar

Reduce = Callable[..., Any]


def _in_floats(reduce: Reduce) -> Reduce:
    def run(x: Tensor, *args: Any) -> Any:
        if x.dtype.is_floating:
            return reduce(x, *args)
        return pg.cast(reduce(pg.cast(x, pg.float64), *args), x.dtype)

    return run


def log_sum_exp_parts(x: Tensor, axes: Any) -> tuple[Any, Any]:
    """The largest element, and what the others add to it, however little that is."""
    largest = pg.stop_gradient(pg.reduce_max(x, axes, True))
    largest = pg.where(pg.math.is_finite(largest), largest, 0)
    shifted = x - largest
    is_top = shifted == 0
    terms = pg.where(is_top, pg.math.expm1(shifted), pg.exp(shifted))
    ties = pg.reduce_sum(pg.cast(is_top, x.dtype), axes, True) - 1
    return largest, pg.math.log1p(pg.reduce_sum(terms, axes, True) + ties)


def _log_sum_exp(x: Tensor, axes: Any, keepdims: bool) -> Any:
    y = pg.add(*log_sum_exp_parts(widened(x), axes))
    return pg.cast(pg.reduce_sum(y, axes, keepdims), x.dtype)


_REDUCTIONS: dict[str, Reduce] = {
    "L1": lambda x, *args: pg.reduce_sum(abs(x), *args),
    "L2": _in_floats(pg.math.reduce_euclidean_norm),
    "LogSum": _in_floats(lambda x, *args: pg.math.log(pg.reduce_sum(x, *args))),
    "LogSumExp": _in_floats(_log_sum_exp),
    "Max": lambda x, *args: (pg.reduce_any if x.dtype.is_bool else pg.reduce_max)(x, *args),
    "Mean": pg.reduce_mean,
    "Min": lambda x, *args: (pg.reduce_all if x.dtype.is_bool else pg.reduce_min)(x, *args),
    "Prod": pg.reduce_prod,
    "Sum": pg.reduce_sum,
    "SumSquare": lambda x, *args: pg.reduce_sum(x * x, *args),
}


def _add_reduction(name: str, reduce: Reduce) -> None:
    @op(f"Reduce{name}", static="axes")
    def run(
        x: Tensor,
        axes: Sequence[int] | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        if axes in (None, [], ()):
            axes = [] if noop_with_empty_axes else None
        return reduce(x, axes, bool(keepdims))


def _add_search(name: str, search: Reduce) -> None:
    @op(name)
    def run(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        axis = as_axis(axis, x.ndim)
        if select_last_index:
            found = x.shape[axis] - 1 - search(pg.reverse(x, [axis]), axis)
        else:
            found = search(x, axis)
        return pg.expand_dims(found, axis) if keepdims else found


def _add_scan(name: str, scan: Reduce) -> None:
    @op(name, static="axis")
    def run(x: Tensor, axis: Any, *, exclusive: int, reverse: int) -> Any:
        return scan(x, scalar(axis), bool(exclusive), bool(reverse))


for _name, _reduce in _REDUCTIONS.items():
    _add_reduction(_name, _reduce)
_add_search("ArgMax", pg.argmax)
_add_search("ArgMin", pg.argmin)
_add_scan("CumProd", pg.math.cumprod)
_add_scan("CumSum", pg.cumsum)
ops(LogCumSumExp=lambda x, *, axis: pg.math.cumulative_logsumexp(x, axis))
