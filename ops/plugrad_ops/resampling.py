"""Tables of taps: which inputs each output of a resized axis weighs, and by how much.

Pixels have their centres at the half-integers. Positions are float32, as TensorFlow's are, since
their rounding decides on which side of a step or a cut-off a pixel falls.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_NEGLIGIBLE = 1e-14  # What rounding leaves of a weight at a zero of its filter.
_CUBIC_STEPS = 1024  # TensorFlow's plain bicubic knows this many positions between two pixels.


class Taps(NamedTuple):
    """Output `i` is the sum over `k` of `weights[k, i] * x[indices[k, i]]`.

    Only an output that no input reaches has weights of 0, so no infinity meets a zero elsewhere.
    """

    indices: Array
    weights: Array


def taps_of(outputs: Array, inputs: Array, weights: Array, size: int) -> Taps:
    """The table of a sparse matrix with `size` rows, given as the places and values of its entries.

    A row with fewer entries than others fills up by splitting its first into equal parts.
    """
    outputs, inputs, weights = (x.ravel() for x in np.broadcast_arrays(outputs, inputs, weights))
    kept = np.flatnonzero(abs(weights) > _NEGLIGIBLE)
    kept = kept[np.argsort(outputs[kept], kind="stable")]
    counts = np.bincount(outputs[kept], minlength=size)
    width = counts.max(initial=1)
    rank = np.maximum(np.arange(width)[:, None] - (width - counts), 0)
    entries = np.where(counts > 0, np.cumsum(counts) - counts + rank, -1)
    parts = np.where(rank == 0, width - counts + 1, 1)
    indices = np.append(inputs[kept], 0)[entries].astype(np.int32)
    return Taps(indices, np.append(weights[kept], 0)[entries] / parts)


def transposed(taps: Taps, size: int) -> Taps:
    """The table of the transposed matrix, for taps that read an axis of `size`."""
    count = taps.indices.shape[1]
    pairs, places = np.unique(
        taps.indices.astype(np.int64) * count + np.arange(count), return_inverse=True
    )
    weights = np.bincount(places.ravel(), taps.weights.ravel())
    return taps_of(pairs // count, pairs % count, weights, size)


def _triangle(x: Array) -> Array:
    return np.where(x < 1, 1 - x, 0)


def _cubic(b: float, c: float, x: Array) -> Array:
    """Mitchell and Netravali's family of splines."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], x)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], x)
    return np.select([x < 1, x < 2], [near, far]) / 6


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x < radius, np.sinc(x) * np.sinc(x / radius), 0)


def _gaussian(x: Array) -> Array:
    return np.where(x < 1.5, np.exp(-2 * x * x), 0)


# Each has a radius, and a function of the distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, partial(_cubic, 0, 0.5)),
    "lanczos3": (3, partial(_lanczos, 3)),
    "lanczos5": (5, partial(_lanczos, 5)),
    "gaussian": (1.5, _gaussian),
    "mitchellcubic": (2, partial(_cubic, 1 / 3, 1 / 3)),
}
METHODS = ("nearest", "area", *_FILTERS)


def _filtered(old: int, new: int, method: str, antialias: bool) -> tuple[Array, Array]:
    radius, weigh = _FILTERS[method]
    interpolates = method in ("bilinear", "bicubic") and not antialias
    step = np.float32(old / new) if interpolates else np.float32(1) / np.float32(new / old)
    stretch = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step
    if interpolates and method == "bicubic":
        centres = np.rint(centres * _CUBIC_STEPS) / _CUBIC_STEPS
    reach = int(radius * stretch) + 1
    inputs = centres.astype(np.int64) + np.arange(-reach, reach + 1)
    distances = abs(inputs + 0.5 - centres).astype(np.float32) * (1 / stretch)
    return inputs, weigh(distances.astype(np.float64))


def _overlaps(old: int, new: int) -> tuple[Array, Array]:
    """How much of each input an output covers, in whole units of 1 / `new`."""
    starts = np.arange(new)[:, None] * old
    inputs = starts // new + np.arange(old // new + 2)
    covered = np.minimum(starts + old, (inputs + 1) * new) - np.maximum(starts, inputs * new)
    return inputs, np.maximum(covered, 0)


@lru_cache(maxsize=128)
def resize_taps(old: int, new: int, method: str, antialias: bool, transpose: bool = False) -> Taps:
    """The table that resizes an axis from `old` to `new`, or with `transpose` its gradient."""
    if transpose:
        return transposed(resize_taps(old, new, method, antialias), old)
    if method == "nearest":
        centres = (np.arange(new, dtype=np.float32) + 0.5) * np.float32(old / new)
        return Taps(np.minimum(centres.astype(np.int32), old - 1)[None], np.ones((1, new)))
    inputs, weights = (
        _overlaps(old, new) if method == "area" else _filtered(old, new, method, antialias)
    )
    weights = np.where((inputs >= 0) & (inputs < old), weights, 0)
    return taps_of(np.arange(new)[:, None], inputs, weights / weights.sum(1, keepdims=True), new)
