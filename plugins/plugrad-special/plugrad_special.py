"""SciPy's gamma and Bessel functions as plugrad ops, and a gradient for `adjust_contrast`.

Each rule is written in these same ops, so each function has gradients of any order.
"""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.extend import Plugin, Record, Sample, Sampler, Spec, Tensor, as_int, errors

__all__ = ["bessel_i", "bessel_i0", "bessel_i1", "digamma", "gamma_sign", "lgamma", "polygamma"]

plugin = Plugin(api=1)

_POSITIVE = (0.3, 4.0)  # Clear of the poles, where finite differences say nothing.


def _special() -> Any:
    import scipy.special  # It is slow to import, and every plugrad program loads this file.

    return scipy.special


@plugin.numpy_op("Lgamma", family="elementwise", domain=_POSITIVE)
def lgamma(x: Any) -> Any:
    """log(abs(gamma(x)))."""
    # SciPy gives -inf at -inf, where C and TensorFlow give inf.
    return np.where(np.isinf(x), np.inf, _special().gammaln(x))


@plugin.gradient(lgamma, reads=["x"])
def _lgamma_gradient(op: Record, upstream: Tensor) -> Any:
    return upstream * digamma(op.inputs[0])


@plugin.numpy_op("GammaSign", family="elementwise")
def gamma_sign(x: Any) -> Any:
    """The sign of gamma(x), which Lgamma drops."""
    return _special().gammasgn(x)


plugin.no_gradient(gamma_sign)


@plugin.numpy_op("Digamma", family="elementwise", domain=_POSITIVE)
def digamma(x: Any) -> Any:
    """The derivative of Lgamma."""
    return _special().psi(x)


@plugin.gradient(digamma, reads=["x"])
def _digamma_gradient(op: Record, upstream: Tensor) -> Any:
    return upstream * polygamma(1, op.inputs[0])


def _polygamma_infer(a: Spec, x: Spec) -> Spec:
    if a.dtype not in pg.extend.NUMBERS:
        raise errors.ArgumentTypeError(f"the order a must be a number, not {a.dtype}.")
    return Spec(pg.extend.broadcast_shapes(a.shape, x.shape), x.dtype)


def _polygamma_samples(sampler: Sampler) -> list[Sample]:
    x = sampler.values(sampler.m, sampler.n, low=0.8, high=4.0)
    return [Sample(np.array(1, np.int32), x), Sample(np.arange(sampler.n, dtype=np.int32) % 4, x)]


@plugin.numpy_op(
    "Polygamma",
    family="elementwise",
    own_dtype=["a"],
    infer=_polygamma_infer,
    samples=_polygamma_samples,
)
def polygamma(a: Any, x: Any) -> Any:
    """The a-th derivative of Digamma. NaN unless a is a whole number, and not negative."""
    a, x = a.astype(np.float64), x.astype(np.float64)
    return np.where((a >= 0) & (a == np.floor(a)), _special().polygamma(a, x), np.nan)


@plugin.gradient(polygamma, reads=["a", "x"])
def _polygamma_gradient(op: Record, upstream: Tensor) -> Any:
    a, x = op.inputs
    return None, upstream * polygamma(a + 1, x)


@plugin.numpy_op("BesselI0", family="elementwise")
def bessel_i0(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 0."""
    return _bessel(x, 0, _special().i0(x))


@plugin.gradient(bessel_i0, reads=["x"])
def _bessel_i0_gradient(op: Record, upstream: Tensor) -> Any:
    return upstream * bessel_i1(op.inputs[0])


@plugin.numpy_op("BesselI1", family="elementwise")
def bessel_i1(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 1."""
    return _bessel(x, 1, _special().i1(x))


@plugin.numpy_op(
    "BesselI",
    family="elementwise",
    normalize=lambda x, order: {"order": abs(as_int(order, "order"))},
    samples=lambda s: [Sample(s.values(s.m, s.n), order=order) for order in (0, 2, -3)],
)
def bessel_i(x: Any, *, order: int) -> Any:
    """The modified Bessel function of the first kind, of any whole order."""
    wide = x.astype(np.float64)
    # SciPy's iv gives NaN for the very least and the very greatest arguments.
    series = (wide / 2) ** order * _special().rgamma(order + 1)
    return _bessel(x, order, np.where(abs(wide) < 1e-10, series, _special().iv(order, wide)))


def _bessel(x: Any, order: int, values: Any) -> Any:
    """`values`, with an infinity where SciPy overflowed to NaN."""
    overflowed = np.isnan(values) & (abs(x) > 700)
    return np.where(overflowed, np.sign(x) ** order * np.inf, values)


@plugin.gradient(bessel_i1, reads=["x"])
@plugin.gradient(bessel_i, reads=["x"])
def _bessel_gradient(op: Record, upstream: Tensor) -> Any:
    """The usual form, I0 - I1 / x, has no derivative at zero, and this one has all."""
    (x,), order = op.inputs, op.attrs.get("order", 1)
    return upstream * (0.5 * bessel_i(x, order=order - 1) + 0.5 * bessel_i(x, order=order + 1))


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
