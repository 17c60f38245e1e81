"""Resizing images."""

from typing import Any

import numpy as np

from plugrad._api.creation import cast
from plugrad._api.image_geometry import as_images
from plugrad_core.extend import Tensor, as_ints, dtypes
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import InvalidArgumentError


class ResizeMethod:
    """The names of the methods that `resize` takes."""

    AREA = "area"
    BICUBIC = "bicubic"
    BILINEAR = "bilinear"
    GAUSSIAN = "gaussian"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    MITCHELLCUBIC = "mitchellcubic"
    NEAREST_NEIGHBOR = "nearest"


def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resamples an image, or a batch of them, to `size`, which is (height, width).

    The result is float32, except that "nearest" keeps the dtype. `raw_ops.Resize` resamples any
    axes, and keeps any float dtype.

    Args:
        method: One of `ResizeMethod`.
        preserve_aspect_ratio: Scale both axes alike, to the largest image that fits in `size`.
        antialias: Widen the filter along an axis that shrinks, so that every pixel counts. "area"
            always does that, and "nearest" has no filter.
    """
    x, sizes = as_images("resize", images), as_ints(size, "size")
    old = x.shape[-3:-1]
    if len(sizes) != 2 or 0 in old:
        raise InvalidArgumentError(
            f"resize takes a height and a width, and images that have both; got the size {sizes} "
            f"and the shape {x.shape}."
        )
    if preserve_aspect_ratio:
        scale = np.divide(sizes, old, dtype=np.float32).min()
        sizes = tuple(round(float(scale * np.float32(each))) for each in old)
    dtype = x.dtype if method == "nearest" or x.dtype.kind not in "fiu" else dtypes.float32
    x = x if x.dtype is dtypes.float64 else cast(x, dtype)
    y = raw.Resize(x, axes=(-3, -2), sizes=sizes, method=method, antialias=antialias)
    return cast(y, dtype)
