"""The gamma function's sign as a plugrad op, and a gradient for `adjust_contrast`.

The other names are plugrad's own ops, for programs that import them from here.
"""

from typing import Any

import plugrad as pg
from plugrad.extend import REQUIRED, Op, Plugin, Record, Tensor

__all__ = ["bessel_i", "bessel_i0", "bessel_i1", "digamma", "gamma_sign", "lgamma", "polygamma"]

plugin = Plugin(api=1)

# These are not registered. An op is called by its name, so each runs plugrad's own.
lgamma, digamma = Op("Lgamma"), Op("Digamma")
polygamma = Op("Polygamma", ["a", "x"])
bessel_i0, bessel_i1 = Op("BesselI0"), Op("BesselI1")
bessel_i = Op("BesselI", attrs={"order": REQUIRED})


@plugin.numpy_op("GammaSign", family="elementwise")
def gamma_sign(x: Any) -> Any:
    """The sign of gamma(x), which Lgamma drops."""
    import scipy.special  # It is slow to import, and every plugrad program loads this file.

    return scipy.special.gammasgn(x)


plugin.no_gradient(gamma_sign)


@plugin.gradient(
    "AdjustContrastv2", reads={"images": ["contrast_factor"], "contrast_factor": ["images"]}
)
def _contrast_gradient(op: Record, upstream: Tensor) -> Any:
    """A rule for another plugin's op, which is `mean + (images - mean) * factor`."""
    images, factor = op.inputs

    def mean(x: Tensor) -> Any:
        return pg.reduce_mean(x, [-3, -2], keepdims=True)

    average = mean(upstream)
    return (
        average + (upstream - average) * factor if op.needs[0] else None,
        pg.reduce_sum(upstream * (images - mean(images))) if op.needs[1] else None,
    )
