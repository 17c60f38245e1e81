"""Conversions between color spaces."""

from typing import Any

import plugrad as pg
from keras_plugrad.src.ops.image.layout import on_batch
from keras_plugrad.src.ops.operands import as_float, widened


def _channels(x: pg.Tensor) -> list[pg.Tensor]:
    if not x.dtype.is_floating:
        raise pg.errors.InvalidArgumentError(
            f"Invalid images dtype: expected float dtype. Received: {x.dtype.name}"
        )
    if x.shape[-1] != 3:
        raise pg.errors.InvalidArgumentError(
            f"Input images must have 3 channels, but received images with {x.shape[-1]} channels."
        )
    return pg.split(widened(x), 3, -1)


def rgb_to_grayscale(images: Any, data_format: str | None = None) -> pg.Tensor:
    def convert(x: pg.Tensor) -> pg.Tensor:
        if x.shape[-1] == 1:
            return x
        if x.shape[-1] != 3:
            raise pg.errors.InvalidArgumentError(
                f"Invalid channel size: expected 3 (RGB) or 1 (Grayscale). Received: {x.shape[-1]}"
            )
        red, green, blue = _channels(as_float(x))
        return pg.cast(0.2989 * red + 0.587 * green + 0.114 * blue, x.dtype)

    return on_batch(convert, images, data_format)


def rgb_to_hsv(images: Any, data_format: str | None = None) -> pg.Tensor:
    def convert(x: pg.Tensor) -> pg.Tensor:
        red, green, blue = _channels(x)
        value = pg.maximum(pg.maximum(red, green), blue)
        chroma = value - pg.minimum(pg.minimum(red, green), blue)
        # The hue in sixths of a turn, times the chroma, counted from the largest primary.
        sixths = pg.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        sixths = pg.where(value == red, green - blue, sixths)
        hue = pg.math.divide_no_nan(sixths, 6 * chroma) % 1
        saturation = pg.where(value > 0, pg.math.divide_no_nan(chroma, value), 0)
        return pg.cast(pg.concat([hue, saturation, value], -1), x.dtype)

    return on_batch(convert, images, data_format)


def hsv_to_rgb(images: Any, data_format: str | None = None) -> pg.Tensor:
    def convert(x: pg.Tensor) -> pg.Tensor:
        hue, saturation, value = _channels(x)
        # A primary is absent within a sixth of a turn of its complement, and full beyond two.
        distance = pg.abs((6 * hue + pg.constant([0, 4, 2], hue.dtype)) % 6 - 3)
        absence = pg.clip_by_value(2 - distance, 0, 1)
        return pg.cast(value * (1 - saturation * absence), x.dtype)

    return on_batch(convert, images, data_format)
