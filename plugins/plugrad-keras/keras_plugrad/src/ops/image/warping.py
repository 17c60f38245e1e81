"""Reading images at places between their pixels."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from keras_plugrad.src import random
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.image.filters import gaussian_blur
from keras_plugrad.src.ops.image.layout import on_batch
from keras_plugrad.src.ops.operands import as_float, as_floats, chosen, widened

_ORDERS = {"nearest": 0, "bilinear": 1}

# The index that stands for `i`, which may be outside an axis of length `n`.
_FILL_MODES: dict[str, Callable[[pg.Tensor, int], pg.Tensor]] = {
    "constant": lambda i, n: knp.clip(i, 0, n - 1),
    "nearest": lambda i, n: knp.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "mirror": lambda i, n: pg.minimum(i % max(2 * n - 2, 1), -i % max(2 * n - 2, 1)),
    "reflect": lambda i, n: pg.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


def _sample(
    x: pg.Tensor, places: Sequence[pg.Tensor], order: int, fill_mode: str, fill_value: Any
) -> pg.Tensor:
    """Interpolates (batch, sizes..., channels) at places of shape (batch, ...), one per size."""
    inside = chosen("fill_mode", fill_mode, _FILL_MODES)
    batch, *sizes, channels = x.shape
    pixels = pg.reshape(widened(as_float(x)) if order else x, [batch, math.prod(sizes), channels])
    neighbours = []
    for place in places:
        below = pg.floor(place if order else place + 0.5)
        index, share = pg.cast(below, pg.int32), pg.cast(place - below, pixels.dtype)[..., None]
        neighbours.append([(index, 1 - share), (index + 1, share)] if order else [(index, None)])
    terms = []
    for corner in itertools.product(*neighbours):
        flat: Any = 0
        is_outside: Any = False
        for (index, _), size in zip(corner, sizes, strict=True):
            moved = inside(index, size)
            flat, is_outside = flat * size + moved, (moved != index) | is_outside
        term = pg.gather(pixels, flat, axis=1, batch_dims=1)
        if fill_mode == "constant":
            term = pg.where(is_outside[..., None], cast(fill_value, term.dtype.name), term)
        terms.append(math.prod((share for _, share in corner if share is not None), start=term))
    total = sum(terms[1:], terms[0])
    return pg.cast(pg.round(total) if order and not x.dtype.is_floating else total, x.dtype)


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> pg.Tensor:
    x, places = convert_to_tensor(inputs), widened(as_float(coordinates))
    if places.ndim < 2:
        raise pg.errors.InvalidArgumentError(
            f"Invalid coordinates rank: expected at least rank 2, not shape {places.shape}."
        )
    if len(places) != x.ndim:
        raise pg.errors.InvalidArgumentError(
            "First dim of `coordinates` must be the same as the rank of `inputs`, unlike in "
            f"shapes {places.shape} and {x.shape}."
        )
    chosen("order", order, {0: 0, 1: 1})
    sampled = _sample(x[None, ..., None], pg.unstack(places[:, None]), order, fill_mode, fill_value)
    return sampled[0, ..., 0]


def _grid(x: pg.Tensor, dtype: str) -> tuple[pg.Tensor, pg.Tensor]:
    """The row and the column of each pixel."""
    return knp.arange(x.shape[1], dtype=dtype)[:, None], knp.arange(x.shape[2], dtype=dtype)


def _project(
    x: pg.Tensor, transform: pg.Tensor, interpolation: str, fill_mode: str, fill_value: Any
) -> pg.Tensor:
    """Reads each image where its 8 coefficients, or 6 for an affine map, send each pixel."""
    rows, columns = _grid(x, transform.dtype.name)
    t = pg.unstack(
        pg.broadcast_to(transform, [len(x), transform.shape[-1]])[..., None, None], axis=1
    )
    places = [t[i] * columns + t[i + 1] * rows + t[i + 2] for i in (3, 0)]
    if len(t) == 8:
        places = [place / (t[6] * columns + t[7] * rows + 1) for place in places]
    return _sample(
        x, places, chosen("interpolation", interpolation, _ORDERS), fill_mode, fill_value
    )


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> pg.Tensor:
    """The last two coefficients count as zero, as Keras says of all backends but TensorFlow."""

    def warp(x: pg.Tensor) -> pg.Tensor:
        t = widened(as_float(transform))
        if t.ndim not in (1, 2) or t.shape[-1] != 8:
            raise pg.errors.InvalidArgumentError(
                "Invalid transform rank: expected rank 1 (one transform) or rank 2 (a batch), with "
                f"8 coefficients each, not shape {t.shape}."
            )
        return _project(x, t[..., :6], interpolation, fill_mode, fill_value)

    return on_batch(warp, images, data_format)


def compute_homography_matrix(start_points: Any, end_points: Any) -> pg.Tensor:
    """The 8 coefficients of each projective map that takes 4 end points to their start points."""
    start, end = map(widened, as_floats(start_points, end_points))
    for name, points in (("start_points", start), ("end_points", end)):
        if points.ndim not in (2, 3) or points.shape[-2:] != (4, 2):
            raise pg.errors.InvalidArgumentError(
                f"Invalid {name} shape: expected (4,2) or (N,4,2), not {points.shape}."
            )
    if start.shape != end.shape:
        raise pg.errors.InvalidArgumentError(
            f"start_points and end_points must have the same shape, unlike {start.shape} and "
            f"{end.shape}."
        )
    start, end = (pg.reshape(points, [-1, 4, 2]) for points in (start, end))
    affine = pg.pad(end, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    blank = pg.zeros_like(affine)
    for_x = pg.concat([affine, blank, -start[..., :1] * end], -1)
    for_y = pg.concat([blank, affine, -start[..., 1:] * end], -1)
    wanted = pg.concat([start[..., :1], start[..., 1:]], 1)
    return pg.linalg.solve(pg.concat([for_x, for_y], 1), wanted)[..., 0]


def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> pg.Tensor:
    def warp(x: pg.Tensor) -> pg.Tensor:
        transform = compute_homography_matrix(start_points, end_points)
        return _project(x, transform, interpolation, "constant", fill_value)

    return on_batch(warp, images, data_format)


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> pg.Tensor:
    order = chosen("interpolation", interpolation, _ORDERS)

    def warp(x: pg.Tensor) -> pg.Tensor:
        dtype = widened(as_float(x)).dtype.name
        noise = random.normal((*x.shape[:3], 2), dtype=dtype, seed=seed) * cast(sigma, dtype)
        shifts = gaussian_blur(noise, int(6 * sigma) | 1, sigma, "channels_last") * cast(
            alpha, dtype
        )
        places = [each + shifts[..., i] for i, each in enumerate(_grid(x, dtype))]
        return _sample(x, places, order, fill_mode, fill_value)

    return on_batch(warp, images, data_format)
