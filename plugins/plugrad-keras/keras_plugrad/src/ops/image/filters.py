"""Blurring, and finding edges."""

from typing import Any

import numpy as np

import plugrad as pg
from keras_plugrad.src.conversion import cast
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.image.layout import on_batch
from keras_plugrad.src.ops.operands import as_float, as_tuple, widened


def _filter_channels(x: pg.Tensor, filters: pg.Tensor, padding: str) -> pg.Tensor:
    """Applies filters of shape (height, width, 1, count) to each channel."""
    return pg.nn.depthwise_conv2d(x, pg.tile(filters, [1, 1, x.shape[-1], 1]), 1, padding)


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> pg.Tensor:
    def blur(x: pg.Tensor) -> pg.Tensor:
        y = widened(as_float(x))
        sizes, spreads = as_tuple(kernel_size, 2), as_tuple(sigma, 2)
        for shape, size, spread in zip(([-1, 1], [1, -1]), sizes, spreads, strict=True):
            offsets = cast(np.arange(int(size)) - (int(size) - 1) / 2, y.dtype.name)
            weights = pg.nn.softmax(-0.5 * pg.square(offsets / cast(spread, y.dtype.name)))
            y = _filter_channels(y, pg.reshape(weights, [*shape, 1, 1]), "SAME")
        return pg.cast(y if x.dtype.is_floating else pg.round(y), x.dtype)

    return on_batch(blur, images, data_format)


def sobel_edges(images: Any, data_format: str | None = None) -> pg.Tensor:
    def edges(x: pg.Tensor) -> pg.Tensor:
        downward = np.outer([-1, 0, 1], [1, 2, 1])
        filters = cast(np.stack([downward, downward.T], -1)[:, :, None], x.dtype.name)
        padded = knp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "symmetric")
        return pg.reshape(_filter_channels(padded, filters, "VALID"), [*x.shape, 2])

    return on_batch(edges, as_float(images), data_format)
