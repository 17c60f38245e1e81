"""Resizing and rescaling."""

from collections.abc import Callable
from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import cast
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.image.layout import on_batch
from keras_plugrad.src.ops.operands import as_float, chosen, widened

_INTERPOLATIONS = ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic", "area")


def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> pg.Tensor:
    chosen("interpolation", interpolation, dict.fromkeys(_INTERPOLATIONS))
    chosen("fill_mode", fill_mode, {"constant": None})
    rows, columns = map(int, size)

    def resized(x: pg.Tensor) -> Any:
        height, width = x.shape[1:3]
        # The height that would suit this width, and the width that would suit this height.
        tall, wide = max(width * rows // columns, 1), max(height * columns // rows, 1)
        if crop_to_aspect_ratio:
            top, left = max(height - tall, 0) // 2, max(width - wide, 0) // 2
            x = x[:, top : top + tall, left : left + wide]
        elif pad_to_aspect_ratio:
            top, left = max(tall - height, 0) // 2, max(wide - width, 0) // 2
            x = knp.pad(x, [(0, 0), (top, top), (left, left), (0, 0)], constant_values=fill_value)
        if interpolation == "nearest":
            return pg.image.resize(x, [rows, columns], "nearest")
        return pg.raw_ops.Resize(
            as_float(x),
            axes=[1, 2],
            sizes=[rows, columns],
            method=interpolation,
            antialias=antialias,
        )

    return on_batch(resized, images, data_format)


def _cubic(d: pg.Tensor) -> pg.Tensor:
    """Keys's kernel, with a = -1/2."""
    outer = pg.where(d < 2, (1 - d) * pg.square(2 - d) / 2, 0)
    return pg.where(d < 1, 1 + d * d * (1.5 * d - 2.5), outer)


def _lanczos(radius: int) -> Callable[[pg.Tensor], pg.Tensor]:
    return lambda d: pg.where(d < radius, knp.sinc(d) * knp.sinc(d / radius), 0)


# The weight of a pixel, by its distance.
_KERNELS: dict[str, Callable[[pg.Tensor], pg.Tensor]] = {
    **dict.fromkeys(["linear", "bilinear", "trilinear", "triangle"], lambda d: pg.nn.relu(1 - d)),
    **dict.fromkeys(["cubic", "bicubic", "tricubic"], _cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def scale_and_translate(
    images: Any,
    output_shape: Any,
    scale: Any,
    translation: Any,
    spatial_dims: Any,
    method: str,
    antialias: bool = True,
) -> pg.Tensor:
    kernel, x = chosen("method", method, _KERNELS), as_float(images)
    y = widened(x)
    dtype = y.dtype.name
    settings = zip(spatial_dims, cast(scale, dtype), cast(translation, dtype), strict=True)
    for axis, factor, shift in settings:
        length = x.shape[axis]
        places = (knp.arange(output_shape[axis], dtype=dtype) + 0.5 - shift) / factor
        distances = pg.abs(knp.arange(length, dtype=dtype)[:, None] + 0.5 - places)
        weights = kernel(distances / pg.maximum(1 / factor, 1) if antialias else distances)
        weights = pg.math.divide_no_nan(weights, pg.reduce_sum(weights, 0))
        weights = pg.where((places >= 0) & (places <= length), weights, 0)
        y = knp.moveaxis(knp.tensordot(y, weights, (axis, 0)), -1, axis)
    return pg.cast(y, x.dtype)
