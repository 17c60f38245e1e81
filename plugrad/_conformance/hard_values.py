"""Turns the values that an op's samples draw into hard ones: ties, tiny, huge and so on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad._conformance.rounding import significant_bits
from plugrad_core.extend import Sampler
from plugrad_core.types import dtypes

Array = NDArray[Any]

MOST_ELEMENTS = 1 << 20
_EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0)


class TooLargeError(Exception):
    """A sample such as an n by n matrix has outgrown a size that was meant for one axis."""


@dataclass
class HardSampler(Sampler):
    """Draws as usual, then lets a variant change what was drawn.

    If `dry`, only the shapes matter, and an array repeats one number.
    """

    change: "Callable[[HardSampler, Array], Array] | None" = None
    bad_index: Callable[[int], int] | None = None
    elementwise: bool = False
    fenced: bool = False
    dry: bool = False
    changed: bool = False

    def values(self, *shape: int, low: float = -2.0, high: float = 2.0) -> Array:
        if math.prod(shape) > MOST_ELEMENTS:
            raise TooLargeError
        if self.dry:
            self.changed |= self.change is not None
            return np.full(shape, super().values(low=low, high=high))
        usual = np.asarray(super().values(*shape, low=low, high=high))
        if self.change is None:
            return usual
        self.changed = True
        other = np.asarray(self.change(self, usual)).astype(usual.dtype)
        if self.dtype.is_integer and self.change in (huge, close):
            # A divisor or a power stays valid.
            other = np.where(usual == 0, usual, np.abs(other) if low >= 0 else other)
        if (self.fenced or self.change is one_sign) and (low, high) != (-2.0, 2.0):
            wide = other.real.astype(np.float64)
            other = np.where(np.isnan(wide) | ((low <= wide) & (wide <= high)), other, usual)
        return other

    def indices(self, bound: int, *shape: int) -> Array:
        drawn = np.array(super().indices(bound, *shape))
        if self.bad_index is not None and drawn.size:
            self.changed = True
            drawn.flat[-1] = self.bad_index(bound)
        return np.asarray(drawn % 2) if self.change is one_sign else drawn


def sprinkled(*specials: float) -> Callable[[HardSampler, Array], Array]:
    """Rare in the first rows, so that some sums stay finite, and dense in the last, to meet."""

    def change(s: HardSampler, usual: Array) -> Array:
        share = np.linspace(1, 0, usual.size)[::-1].reshape(usual.shape) ** (3 - 2 * s.elementwise)
        drawn = s.rng.choice([*specials, *specials, *_EDGES], usual.shape)
        return np.where(s.rng.random(usual.shape) < share, drawn, usual.astype(np.float64))

    return change


def ties(s: HardSampler, usual: Array) -> Array:
    steps = s.rng.integers(0 if s.dtype.is_unsigned else -7, 8, usual.shape)
    if s.dtype.is_complex:
        return np.asarray(steps // 2 + 0.5j * s.rng.integers(-1, 2, usual.shape))
    return np.asarray(steps / 2 if s.dtype.is_floating else steps // 2)


def _magnitudes(s: HardSampler, usual: Array, first: float, last: float) -> Array:
    """Most elements get a size from `first` to `last`, more often near `first`."""
    sizes = first * (last / first) ** s.rng.random(usual.shape) ** 3
    wide = _wide(usual)
    sized = sizes * np.sign(wide) if s.dtype.is_complex else np.copysign(sizes, wide)
    return np.asarray(np.where(s.rng.random(usual.shape) < 0.8, sized, wide))


def _wide(usual: Array) -> Array:
    return usual.astype(np.complex128 if usual.dtype.kind == "c" else np.float64)


def tiny(s: HardSampler, usual: Array) -> Array:
    # A third party's formula must not cancel. It need not guard its squares against underflow.
    largest = float(s.dtype.real_dtype.max)
    return _magnitudes(s, usual, 0.1, largest ** (-1 / 3) if s.fenced else 8 / largest)


def huge(s: HardSampler, usual: Array) -> Array:
    if s.dtype.is_integer:
        wide = np.uint64 if s.dtype is dtypes.uint64 else np.int64
        bits = s.rng.integers(1, s.dtype.max, usual.shape, wide, endpoint=True)
        shifts = (s.rng.integers(0, 2, usual.shape) * 4 * s.dtype.size).astype(wide)
        sizes = np.maximum(bits >> shifts, 1)
        return np.asarray(np.where(usual < 0, -sizes, sizes))
    if s.elementwise:  # A complex quotient adds two terms of its divisor's size.
        room = 4 if s.dtype.is_complex else 1.1
        return _magnitudes(s, usual, 2.0, float(s.dtype.real_dtype.max) / room)
    # Enough to overflow an exponential. Whether a sum overflows depends on the order of its terms.
    return usual.astype(np.float64) * (8 if s.dtype is dtypes.float16 else 64)


def close(s: HardSampler, usual: Array) -> Array:
    """Neighbouring integers, which a float of the same width cannot tell apart."""
    sizes = s.dtype.max // 2 + s.rng.integers(0, 4, usual.shape).astype(usual.dtype)
    return np.asarray(np.where(usual < 0, -sizes, sizes))


def one_sign(s: HardSampler, usual: Array) -> Array:
    """Adding one number again and again, a half-precision sum errs the same way each time.

    So would an honest float32 sum, were its terms as wide as itself: those get no repeats.
    """
    drawn = s.rng.uniform(0.5, 1.0, usual.shape)
    return np.where(drawn < 0.95, 0.71, drawn) if s.dtype._is_half else drawn


def halfway(s: HardSampler, usual: Array) -> Array:
    """Few significant bits, so that sums, products and casts often lie on a tie, or just off it."""
    most = significant_bits(s.dtype) if s.dtype.is_floating else 8 * s.dtype.size - 4
    ties = [significant_bits(each) + 1 for each in dtypes.EVERY_DTYPE if each.is_floating]
    widths = [width for width in (*ties, 2, most // 2, most // 2 + 1, most) if width <= most]
    bits = s.rng.choice(widths, usual.shape)
    odd = s.rng.integers(1 << (bits - 1), 1 << bits) | 1
    sign = np.where(usual < 0, -1, 1)
    if s.dtype.is_integer:
        return np.asarray(sign * odd << s.rng.integers(0, 3, usual.shape))
    # The last bit that float32 holds decides a cast to half precision, and so on.
    last = np.where(bits < 24, min(most, 24), most)
    nudge = np.where(bits < last, s.rng.choice([0, 0, -1, 1], usual.shape), 0)
    fraction = np.ldexp(odd, -bits) + np.ldexp(nudge.astype(np.float64), -last)
    return np.asarray(sign * np.ldexp(fraction, s.rng.integers(0, 3, usual.shape)))
