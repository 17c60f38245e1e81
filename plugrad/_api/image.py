"""Image ops."""

from typing import Any

from plugrad._api.creation import as_float, cast, on_device_of
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw


def adjust_contrast(images: Any, contrast_factor: Any, name: str | None = None) -> Tensor:
    """Scales each channel's distance from its mean, for images of (..., height, width, channels).

    Its op, `AdjustContrastv2`, has no gradient rule until a script or a plugin supplies one.
    """
    x = conversion.convert(images)
    wide = cast(x, dtypes.float32) if x.dtype is dtypes.uint8 else x
    with on_device_of(x):
        adjusted: Tensor = raw.AdjustContrastv2(wide, as_float(contrast_factor, wide.dtype))
    if x.dtype is dtypes.uint8:
        return cast(raw.Minimum(raw.Relu(adjusted * (255.5 / 255)), 255), x.dtype)
    return adjusted
