"""Resize and GridSample."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.elementwise import widened
from plugrad_onnx._importing.shapes import Ints, along, move_axis
from plugrad_onnx._importing.table import chosen, op, require

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic_within_1(distance: Any, a: float) -> Any:
    return ((a + 2) * distance - (a + 3)) * distance**2 + 1


def _cubic_beyond_1(distance: Any, a: float) -> Any:
    return a * (distance - 1) * (distance - 2) ** 2


def _sources(mode: str, size: int, count: int, scale: float, region: Sequence[float]) -> Any:
    """Where in the input each of `count` outputs lies."""
    x, length = np.arange(count), size * scale  # `count` is that length, rounded.
    centres = (x + 0.5) / scale - 0.5
    spread = x / max(count - 1, 1)
    start, end = region
    places = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + size / 2 * (1 - count / length),
        "pytorch_half_pixel": centres if count > 1 else 0 * centres,
        "align_corners": spread * (size - 1),
        "asymmetric": x / scale,
        "tf_half_pixel_for_nn": centres + 0.5,
        "tf_crop_and_resize": (size - 1)
        * (start + (end - start) * (spread if count > 1 else x + 0.5)),
    }
    return chosen("coordinate_transformation_mode", mode, places)


def _targets(old: Ints, scales: Any, sizes: Any, policy: str) -> tuple[Ints, Sequence[float]]:
    """The new sizes, and the scales that place their elements."""
    require(
        len(sizes or scales or ()) == len(old) and not (sizes and scales),
        f"Resize needs either sizes or scales for {len(old)} axes, unlike {sizes} and {scales}.",
    )
    require(min(sizes or scales) > 0, f"Resize cannot go by {sizes or scales}.")
    if not sizes:
        return (np.array(old, np.float32) * np.float32(scales)).astype(int).tolist(), scales
    scales = [new / max(size, 1) for new, size in zip(sizes, old, strict=True)]
    choices = {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)}
    if (scale := chosen("keep_aspect_ratio_policy", policy, choices)) is None:
        return sizes, scales
    return [math.floor(scale * size + 0.5) for size in old], [scale] * len(old)


def _interpolated(
    x: Tensor, axis: int, places: Any, stretch: float, a: float | None, exclude_outside: int
) -> Any:
    """By a filter that is `stretch` times its usual width: cubic with `a`, or else linear."""
    radius = math.ceil(stretch * (1 if a is None else 2))
    taps = np.floor(places).astype(int) + np.arange(1 - radius, radius + 1)[:, None]
    distance = abs(taps - places) / stretch
    if a is None:
        weights = np.maximum(1 - distance, 0)
    else:
        pieces = _cubic_within_1(distance, a), _cubic_beyond_1(distance, a)
        weights = np.select([distance <= 1, distance < 2], pieces)
    inside = taps.clip(0, x.shape[axis] - 1)
    if exclude_outside:
        weights = weights * (taps == inside)
    weights = weights / np.where(weights.any(0), weights.sum(0), 1)
    terms = (
        pg.gather(x, index, axis=axis) * along(pg.constant(weight, x.dtype), axis, x.ndim)
        for index, weight in zip(inside, weights, strict=True)
    )
    return reduce(pg.add, terms)


@op("Resize", static="roi scales sizes")
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Any:
    axes = [as_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    sizes, scales = _targets([x.shape[i] for i in axes], scales, sizes, keep_aspect_ratio_policy)
    a = chosen("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    require(not crops or len(roi or ()) == 2 * len(axes), f"The roi {roi} does not fit the axes.")
    y, outside = x if mode == "nearest" else widened(x), np.zeros((), bool)
    for i, (axis, count, scale) in enumerate(zip(axes, sizes, scales, strict=True)):
        size, region = x.shape[axis], roi[i :: len(axes)] if crops else (0, 1)
        if not size or (scale == 1 and tuple(region) == (0, 1)):
            continue
        places = _sources(coordinate_transformation_mode, size, count, scale, region)
        # What should be a tie or an end may have missed it by a rounding, of the scale too.
        exact = places.round(9).astype(np.float32 if size < 1 << 20 else float)
        if crops:
            beyond = (exact < 0) | (exact > size - 1)
            outside = outside | beyond.reshape(-1, *[1] * (x.ndim - 1 - axis))
        if mode == "nearest":
            index = chosen("nearest_mode", nearest_mode, _ROUNDINGS)(exact)
            y = pg.gather(y, index.astype(int).clip(0, size - 1), axis=axis)
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            y = _interpolated(y, axis, places, stretch, a, exclude_outside)
    if outside.any():
        y = pg.where(outside, pg.cast(extrapolation_value, y.dtype), y)
    if y.dtype != x.dtype and x.dtype.is_integer:
        return pg.saturate_cast(pg.round(y), x.dtype)
    return pg.cast(y, x.dtype)


def _reflected(x: Tensor, low: float, high: float) -> Any:
    span = high - low
    return high - abs((x - low) % (2 * span) - span) if span else 0 * x + low


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Any, Any, Any]]:
    """Along one axis, each neighbour's index, whether that counts, and its weight."""
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    x = low + (coordinate + 1) / 2 * (high - low)
    paddings: dict[str, Callable[[Any], Any]] = {
        "zeros": lambda x: x,
        "border": lambda x: pg.clip_by_value(x, 0, size - 1),
        "reflection": partial(_reflected, low=low, high=high),
    }
    pad = chosen("padding_mode", padding_mode, paddings)
    start = pg.floor(x)
    t = x - start
    kinds = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 3, "bicubic": 3}
    if (degree := chosen("mode", mode, kinds)) == 0:
        taps = [(pg.round(pg.clip_by_value(pad(x), -1, size)), pg.ones_like(t))]
    elif degree == 1:
        taps = [(start, 1 - t), (start + 1, t)]
    else:
        within, beyond = partial(_cubic_within_1, a=-0.75), partial(_cubic_beyond_1, a=-0.75)
        weights = beyond(1 + t), within(t), within(1 - t), beyond(2 - t)
        taps = [(start + offset, weight) for offset, weight in enumerate(weights, -1)]
    found = []
    for place, weight in taps:
        place = pg.round(pad(place))
        counts = (place >= 0) & (place < size)
        found.append((pg.cast(pg.where(counts, place, 0), pg.int32), counts, weight))
    return found


@op("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Any:
    require(
        grid.ndim == x.ndim and grid.shape[-1] == x.ndim - 2,
        f"The grid {grid.shape} does not fit the input {x.shape}.",
    )
    pixels, grid = move_axis(widened(x), 1, -1), widened(grid)
    axes = [
        _taps(grid[..., -1 - i], size, mode, padding_mode, align_corners)
        for i, size in enumerate(x.shape[2:])
    ]
    terms = []
    for corner in product(*axes):
        index, counts, weights = zip(*corner, strict=True)
        values = pg.gather_nd(pixels, pg.stack(index, -1), batch_dims=1)
        values = pg.where(reduce(pg.logical_and, counts)[..., None], values, 0)
        terms.append(values * pg.cast(reduce(pg.multiply, weights), values.dtype)[..., None])
    return pg.cast(move_axis(reduce(pg.add, terms), -1, 1), x.dtype)
