"""Image ops."""

from plugrad_core.extend import Sample, Spec
from plugrad_ops.define import define, require


def _contrast_infer(images: Spec, contrast_factor: Spec) -> Spec:
    require(len(images.shape) >= 3, "images need the axes (..., height, width, channels).")
    require(not contrast_factor.shape, "contrast_factor must be a scalar.")
    return images


# On purpose it has neither a rule nor a decomposition: it is the manual's missing gradient.
define(
    "AdjustContrastv2(images, contrast_factor): Scales each channel's distance from its mean.",
    infer=_contrast_infer,
    samples=lambda s: [Sample(s.values(s.m, s.n, 3), s.values(low=0.5))],
)
