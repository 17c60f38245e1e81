"""Keeps squares in range: values are divided by a scale near their peak before they are squared."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from plugrad._api.arrays import stop_gradient, where
from plugrad._api.complex import parts
from plugrad_core.extend import Tensor
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError
from plugrad_ops.define import complex_dtype
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import cast


def peak_of(x: Tensor, axes: Any) -> Any:
    """The largest magnitude along `axes`, which are kept."""
    return raw.Max(abs(x), axis=axes, keep_dims=True)


def centered(x: Tensor, axes: Any) -> Any:
    """`x` less its mean. The second step removes the mean's rounding, so equal values give 0."""
    nearly = x - raw.Mean(x, axis=axes, keep_dims=True)
    return nearly - raw.Mean(stop_gradient(nearly), axis=axes, keep_dims=True)


def power_of_two_below(x: Tensor) -> Any:
    """The power of two at or below `x`, as a constant that is never 0, subnormal or infinite."""
    limits = np.finfo(x.dtype.dtype)
    exponent = raw.Floor(raw.Log(stop_gradient(x)) / math.log(2))
    return 2 ** raw.Minimum(raw.Maximum(exponent, limits.minexp), limits.maxexp - 2)


def scale_for(peak: Tensor, low: float = 0.0, high: float = math.inf, degree: float = 2) -> Any:
    """A constant near `peak`, from `low` to `high`, for values that are raised to `degree`.

    For squares it is a power of two, so dividing by it rounds nothing. It keeps away from the ends
    of the range, since a gradient is multiplied by it on its way.
    """
    limits, margin = np.finfo(peak.dtype.dtype), 2 ** (48 / max(degree, 2))
    low = max(low, float(limits.smallest_subnormal) * margin**2)
    high = min(high, float(limits.max) / margin)
    scale = raw.Minimum(raw.Maximum(stop_gradient(peak), low), high)
    return power_of_two_below(scale) if degree == 2 else scale


def root(total: Tensor, degree: float = 2) -> Tensor:
    """A root whose derivative at 0 is 0. Zeros are replaced first, or 0 * inf would give NaN."""
    vanishes = total == 0
    safe = where(vanishes, 1, total)
    return where(vanishes, 0, raw.Sqrt(safe) if degree == 2 else safe ** (1 / degree))


def scaled_norm(
    tensors: Sequence[Tensor], axes: Any = None, degree: float = 2
) -> tuple[Tensor, Tensor]:
    """Two factors of the norm of `tensors` together: the size of the scaled values, and the scale.

    Both are real, and in range even where the norm is not. They keep `axes`, or for None are
    scalars.
    """
    if other := [x.dtype for x in tensors if not x.dtype.is_differentiable]:
        raise ArgumentTypeError(f"This norm takes floats, not {other[0]}. Convert with pg.cast.")
    if degree == 2:
        tensors = [part for x in tensors for part in parts(x)]
    else:
        tensors = [abs(x) if x.dtype.is_complex else x for x in tensors]

    def reduced(op: Any, x: Tensor) -> Any:
        return op(x, axis=axes, keep_dims=axes is not None).to(tensors[0].device)

    peak = reduce(raw.Maximum, [reduced(raw.Max, abs(x)) for x in tensors])
    scale, infinite = scale_for(peak, degree=degree), peak == math.inf
    totals = []
    for x in tensors:
        unit = where(infinite.to(x.device), 0, x) / scale.to(x.device)
        if degree < 1:  # The derivative at 0 is infinite.
            totals.append(reduced(raw.Sum, root(abs(unit), 1 / degree)))
        else:
            totals.append(
                reduced(raw.Sum, raw.Square(unit) if degree == 2 else abs(unit) ** degree)
            )
    # An infinite element outweighs all others, in the gradient too.
    size = where(infinite, peak, root(reduce(raw.AddV2, totals), degree))
    return size, where(infinite, 1, scale)


def in_one_float(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Floats and complex numbers in the finest of their precisions, and at least in float32's."""
    wide = [at_least_float32(each) for each in tensors]
    widest = max((each.dtype.real_dtype for each in wide), key=lambda dtype: dtype.size)
    by_kind = {"f": widest, "c": complex_dtype(widest)}
    return [cast(each, by_kind.get(each.dtype.kind, each.dtype)) for each in wide]


def in_shared_dtype(norm: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    """The joint norm of `tensors` in their real dtype, if they have only one."""
    kinds = {each.dtype.real_dtype for each in tensors}
    return cast(norm, kinds.pop()) if len(kinds) == 1 else norm
