"""NumPy's `pad`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor
from keras_plugrad.src.ops.numpy import reductions
from keras_plugrad.src.ops.operands import as_float

_COPYING = ("edge", "reflect", "symmetric", "wrap", "circular")
_STATISTICS: dict[str, Callable[..., pg.Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": reductions.median,
}
_MODES = ("constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS)


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> pg.Tensor:
    y = convert_to_tensor(x)
    if mode not in _MODES:
        raise pg.errors.InvalidArgumentError(f"pad: `mode` is one of {_MODES}, not {mode!r}.")
    if constant_values is not None and mode != "constant":
        raise pg.errors.InvalidArgumentError(
            "Argument `constant_values` can only be provided when `mode == 'constant'`, "
            f"not {mode!r}."
        )
    widths = np.broadcast_to(np.asarray(pad_width), (y.ndim, 2)).tolist()
    value = convert_to_tensor(0 if constant_values is None else constant_values, y.dtype.name)
    if mode in ("constant", "empty") and not value.ndim:
        return pg.pad(y, widths, constant_values=0 if constant_values is None else value)
    for axis, width in enumerate(widths):
        if not any(width):
            continue
        if mode in _COPYING:
            how: Any = "wrap" if mode == "circular" else mode
            y = pg.gather(y, np.pad(np.arange(y.shape[axis], dtype="int32"), width, how), axis=axis)
            continue
        borders = []
        for side, count in enumerate(width):
            if mode == "constant":
                border = pg.broadcast_to(value, (y.ndim, 2))[axis, side]
            else:
                border = _border(y, axis, side, count, mode)
            shape = (*y.shape[:axis], count, *y.shape[axis + 1 :])
            borders.append(pg.broadcast_to(pg.cast(border, y.dtype), shape))
        y = pg.concat([borders[0], y, borders[1]], axis)
    return y


def _border(x: pg.Tensor, axis: int, side: int, count: int, mode: str) -> pg.Tensor:
    """What goes before (side 0) or after (side 1) an axis, in a mode that computes it."""
    if mode in _STATISTICS:
        border = _STATISTICS[mode](x, axis, keepdims=True)
        return pg.round(border) if x.dtype.is_integer else border
    edge = as_float(pg.gather(x, [side * (x.shape[axis] - 1)], axis=axis))
    steps = np.arange(count)[:: -1 if side else 1].reshape(-1, *[1] * (x.ndim - 1 - axis))
    ramp = edge * convert_to_tensor(steps, edge.dtype.name) / count
    return pg.floor(ramp) if x.dtype.is_integer else ramp
