"""Tests of how a result was rounded, which are stricter than any bound on its error."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import dtypes

Array = NDArray[Any]
Direction = Callable[[Array], Array]

_SURE = 8  # So many misrounded results, nearly all in one direction, are no accident.


def away(x: Array) -> Array:
    return np.asarray(np.copysign(np.ceil(np.abs(x)), x))


_DIRECTIONS: dict[str, Direction] = {
    "towards zero": np.trunc,
    "away from zero": away,
    "down": np.floor,
    "up": np.ceil,
}


def significant_bits(dtype: Any) -> int:
    return int(dtypes.as_dtype(dtype)._limits().nmant) + 1


def rounded(x: Array, bits: int, direction: Direction = np.rint) -> Array:
    """`x` with `bits` significant bits, in its own dtype."""
    if x.dtype.kind == "c":
        parts = [rounded(part, bits, direction) for part in (x.real, x.imag)]
        return np.stack(parts, -1).view(x.dtype)[..., 0]
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(direction(fraction * 2.0**bits), exponent - bits)).astype(x.dtype)


def _last_place(x: Array, dtype: Any) -> Array:
    return np.asarray(np.ldexp(1.0, np.frexp(x)[1] - significant_bits(dtype)))


def _is_subnormal(x: Array, dtype: Any) -> Array:
    return np.asarray((x != 0) & (np.abs(x) < float(dtypes.as_dtype(dtype)._limits().tiny)))


def misrounded(got: Array, wanted: Array, inputs: Sequence[Array], ulps: float) -> Array:
    """Where `got` is not the float nearest to `wanted`, with ties to even.

    `ulps` is the error that the device declares for this op in float32.
    """
    nearest = wanted.astype(got.dtype)
    wrong = np.asarray((got != nearest) & ((got == got) | (nearest == nearest)))
    if not wrong.any():
        return wrong
    exact = wanted.astype(np.float64)
    wrong = wrong & ~_is_subnormal(exact, got.dtype)
    # A cast may go through the next wider float, and then rounds twice what that cannot hold.
    between = np.float32 if got.itemsize < 4 else np.float64
    for x in inputs:
        wrong = wrong & ~_is_subnormal(x.astype(np.float64), got.dtype)
        wrong = wrong & ((x.astype(between).astype(x.dtype) == x) | (x != x))
    if ulps > 0.5 and got.itemsize < 8:
        allowed = ulps * _last_place(exact, np.float32)
        allowed = allowed + (_last_place(exact, got.dtype) / 2 if got.itemsize < 4 else 0)
        error = np.abs(got.astype(np.float64) - exact)
        wrong = wrong & (error > allowed) & np.isfinite(error)
    return np.asarray(wrong)


def one_sided(got: Array, exact: Array) -> tuple[Array, str] | None:
    """The misrounded results and their direction, if nearly all were rounded that one way."""
    bits, ours = significant_bits(got.dtype), got.astype(np.float64)
    nearest = rounded(exact, bits)
    counts = np.isfinite(ours) & (nearest != exact) & ~_is_subnormal(exact, got.dtype)
    wrong = np.asarray(counts & (ours != nearest))
    # One value may be repeated, and lie so near a tie that an honest kernel misses it.
    if wrong.sum() < max(_SURE, counts.sum() / 5) or len(np.unique(ours[wrong])) < _SURE:
        return None
    for name, direction in _DIRECTIONS.items():
        if (ours == rounded(exact, bits, direction))[counts].mean() >= 0.95:
            return wrong, name
    return None
