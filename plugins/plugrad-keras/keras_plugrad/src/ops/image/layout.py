"""The layouts that images come in."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.config import standardize_data_format

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor
from keras_plugrad.src.ops import numpy as knp


def on_batch(
    function: Callable[[pg.Tensor], pg.Tensor], images: Any, data_format: str | None
) -> pg.Tensor:
    """Applies a function of (batch, height, width, channels) to images in any layout."""
    x = convert_to_tensor(images)
    if x.ndim not in (3, 4):
        raise pg.errors.InvalidArgumentError(
            "Invalid images rank: expected rank 3 (one image) or rank 4 (a batch), not shape "
            f"{x.shape}."
        )
    axis = 3 if standardize_data_format(data_format) == "channels_last" else 1
    y = knp.moveaxis(function(knp.moveaxis(x if x.ndim == 4 else x[None], axis, 3)), 3, axis)
    return y if x.ndim == 4 else y[0]
