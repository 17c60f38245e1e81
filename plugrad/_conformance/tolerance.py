"""Decides whether a result is as close to its reference as rounding allows.

An honest kernel gives the exact result for slightly different inputs, and rounds it. So the error
allowed is a few roundings of the result, plus what a few roundings of the inputs would do to it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plugrad._conformance import rounding
from plugrad._conformance.hard_values import Array
from plugrad_core.extend import dtypes

_LIMITS = {each.name: each.real_dtype._limits() for each in (*dtypes.FLOATS, *dtypes.COMPLEX)}
_EPSILON = {name: float(limits.eps) for name, limits in _LIMITS.items()}
_SMALLEST = {name: float(limits.tiny) for name, limits in _LIMITS.items()}
_WIDEST = (np.float64, np.complex128)
_ROUNDINGS = 32  # OpenCL allows its pow and erf 16, and the reference has some of its own.
_HALF_ROUNDINGS = 2  # Computing in float32 needs 1/2. OpenCL allows its own half functions 2.
_NUDGE = 2.0**-30
_MANY = 1024


def is_float(array: Array) -> bool:
    """Whether it holds floats or complex numbers that round. float8 must be exact."""
    return array.dtype.name in _EPSILON


def widened(array: Array) -> Array:
    return _wide(array) if is_float(array) else array


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _errors(got: Array, exact: Array) -> tuple[Array, Array]:
    """Where the elements differ, and by how much."""
    ours = _wide(got)
    if got.dtype.kind == "c":  # Libraries disagree on which part is infinite, and which NaN.
        is_lost = ~np.isfinite(ours) & ~np.isfinite(exact.astype(got.dtype))
        return np.asarray((ours != exact) & ~is_lost), np.abs(ours - exact)
    # An infinity stands for any value beyond the largest.
    beyond = np.copysign(np.maximum(np.abs(exact), float(_LIMITS[got.dtype.name].max)), ours)
    error = np.abs(np.where(np.isinf(ours) & np.isfinite(exact), beyond, ours) - exact)
    return np.asarray((ours != exact) & ~(np.isnan(ours) & np.isnan(exact))), error


def _gain(got: Array, wanted: Array) -> float:
    """The relative error that all elements share, by least squares."""
    exact = _wide(wanted)
    return float(np.sum((_wide(got) - exact) * exact) / np.sum(exact * exact))


@dataclass
class Reference:
    """The right results for some inputs, and how far from them a device may be.

    Attributes:
        compute: The results for any inputs, as exactly as the CPU can give them.
        pointwise: Each element is judged by its own size, and not by its tensor's largest.
        steps: How many kernels' errors may add up.
        floor: The size of the intermediate values, where those may be larger than the result.
        sensitive: What a few roundings of the inputs would do is allowed too.
        terms: The length of the longest sum. By default, the size of the largest input.
        half_roundings: How many each step may have in half precision.
        rounds_once: Half precision is computed in float32, and so is not rounded all one way.
        ulps: For a correctly rounded op, the error that the device declares for it.
        lowered: The results with the lower precision that the device declares for products.
    """

    compute: Callable[[Sequence[Array]], list[Array]]
    inputs: Sequence[Array]
    results: list[Array]
    pointwise: bool
    steps: int = 1
    floor: float = 0.0
    sensitive: bool = True
    terms: int | None = None
    half_roundings: float = _HALF_ROUNDINGS
    rounds_once: bool = False
    ulps: float | None = None
    lowered: Callable[[], Sequence[Sequence[Array]]] = list

    def mismatch(self, results: Sequence[Array], names: Sequence[str]) -> str | None:
        """The first wrong element, in words."""
        if len(results) != len(self.results):
            return f"there are {len(results)} results, and the CPU gives {len(self.results)}"
        for index, (got, wanted) in enumerate(zip(results, self.results, strict=True)):
            if got.shape != wanted.shape:
                return f"{names[index]} has shape {got.shape}, and the CPU gives {wanted.shape}"
            wrong, remark = self._wrong(got, index), ""
            if not wrong.any():
                wrong, remark = self._misrounded(got, wanted) or (wrong, "")
            if wrong.any():
                place = np.unravel_index(int(np.argmax(wrong)), wrong.shape)
                return (
                    f"{names[index]} is wrong at element {[int(i) for i in place]}"
                    f"{self._inputs_at(place, got.shape)}: it is {_text(got[place])}, and the "
                    f"reference is {_text(wanted[place])} ({wrong.sum()} of {wrong.size} differ)"
                    f"{remark}"
                )
        return None

    def bias(self, results: Sequence[Array], names: Sequence[str]) -> str | None:
        """The first large result in half precision that is too small or too large on the whole.

        Roundings to nearest cancel over many elements. Those of truncation add up, step by step.
        """
        for index, (got, wanted) in enumerate(zip(results, self.results, strict=True)):
            if got.itemsize != 2 or got.size < _MANY:
                continue
            gain = _gain(got, wanted)
            excess = abs(gain) - _EPSILON[got.dtype.name] / 3  # What one truncation loses.
            if excess > 0 and all(excess > abs(_gain(x[index], wanted)) for x in self.lowered()):
                return (
                    f"the elements of {names[index]} are {abs(gain):.2%} too "
                    f"{'large' if gain > 0 else 'small'} on average, as if results on the way were "
                    "all rounded one way, and not to nearest"
                )
        return None

    def _misrounded(self, got: Array, wanted: Array) -> tuple[Array, str] | None:
        if not is_float(got) or got.dtype.kind == "c":
            return None
        if self.ulps is not None:
            rule = "It must be the nearest float, with ties to even"
            if self.ulps > 0.5:
                rule = f"The device declares {self.ulps} units in the last place of float32"
            return rounding.misrounded(got, wanted, self.inputs, self.ulps), f". {rule}"
        if not (self.rounds_once and got.itemsize == 2):
            return None
        found = rounding.one_sided(got, _wide(wanted))
        if found is None or np.any(self._deviations):
            return None
        return found[0], f". The results are rounded {found[1]}, and not to nearest"

    def _inputs_at(self, place: tuple[Any, ...], shape: tuple[int, ...]) -> str:
        if not (self.pointwise and self.inputs):
            return ""
        values = [_text(np.broadcast_to(x, shape)[place]) for x in self.inputs]
        return f", where the input{'s are' if values[1:] else ' is'} {' and '.join(values)}"

    def _wrong(self, got: Array, index: int) -> Array:
        wanted = self.results[index]
        if not is_float(got):
            differs = (got != wanted) & ((got == got) | (wanted == wanted))
            return np.asarray(differs & self._specified(got.dtype))
        name, exact = got.dtype.name, _wide(wanted)
        differs, error = _errors(got, exact)
        if not differs.any():
            return differs
        if self.pointwise and self.steps == 1 and wanted.dtype not in _WIDEST:
            # A conversion rounds to nearest. Going through float32 may change a rare result.
            misrounded = differs & (np.abs(exact) >= _SMALLEST[name])
            if misrounded.sum() > 1 + misrounded.size / 50:
                return np.asarray(misrounded)
        size = self._spread(np.abs(exact)) + self.floor

        # A device may flush subnormal numbers to zero: a result, or any on the way to it.
        flushed: Any = _SMALLEST[name]
        if self.half_roundings < _HALF_ROUNDINGS:
            flushed = np.where(np.abs(exact) < 1.01 * flushed, 1.01 * flushed, 0)

        def outside(scale: Array, declared: float = 0.0) -> Array:
            allowed = self._relative_error(name) * scale + flushed + declared
            return np.asarray(differs & ~((error <= allowed) & np.isfinite(error)))

        wrong = outside(size)
        if wrong.any() and self.sensitive:
            wrong = outside(size := size + self._sensitivities[index])
        return outside(size, self._deviations[index]) if wrong.any() else wrong

    def _specified(self, dtype: np.dtype[Any]) -> Any:
        """No integer is the right one for a NaN, or for a float outside the integer's range."""
        specified: Any = True
        if self.pointwise and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            for x in [_wide(x) for x in self.inputs if "float" in x.dtype.name]:
                specified = specified & (limits.min <= x) & (x < float(limits.max))
        return specified

    def _relative_error(self, name: str) -> float:
        # The errors of a long sum grow as the root of its length, in whatever order it is added.
        terms = 0 if self.pointwise else max([x.size for x in self.inputs], default=0)
        terms = terms if self.terms is None else self.terms
        wide = (self.steps * _ROUNDINGS + math.sqrt(terms)) * min(_EPSILON[name], 2.0**-23)
        is_half = dtypes.as_dtype(name)._is_half
        return wide + (self.steps * self.half_roundings * _EPSILON[name] if is_half else 0)

    def _spread(self, sizes: Array) -> Array:
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        return sizes if self.pointwise else np.asarray(sizes.max(initial=0))

    @cached_property
    def _deviations(self) -> list[float]:
        """How far the device's declared precision may move each result."""
        found = [0.0] * len(self.results)
        for results in self.lowered():
            for index, (moved, wanted) in enumerate(zip(results, self.results, strict=True)):
                gaps = np.abs(_wide(moved) - _wide(wanted))
                # The largest of a few errors says less about the next than that of many.
                margin = 2 if gaps.size >= 64 else 8
                found[index] = max(found[index], margin * gaps[np.isfinite(gaps)].max(initial=0))
        return found

    @cached_property
    def _sensitivities(self) -> list[Array]:
        """How much each result moves for a relative change in the inputs."""
        rng = np.random.default_rng(0)
        floats = [i for i, x in enumerate(self.inputs) if x.dtype in _WIDEST]
        if self.pointwise:
            nudges: list[dict[int, Any]] = [{i: _NUDGE} for i in floats]
        else:
            nudges = [
                {i: rng.choice([-_NUDGE, _NUDGE], self.inputs[i].shape) for i in floats}
                for _ in range(4)
            ]
        found = [np.zeros(())] * len(self.results)
        for nudge in nudges:
            up, down = (self._moved(nudge, sign) for sign in (1, -1))
            # The smaller of the two, so that a jump, as of Round at a tie, excuses nothing.
            derivatives = [
                self._spread(np.fmin(a, b) / _NUDGE) for a, b in zip(up, down, strict=True)
            ]
            found = list(map(np.maximum, found, derivatives))
        return found

    def _moved(self, nudge: dict[int, Any], sign: int) -> list[Array]:
        inputs = [
            np.asarray(x * (1 + sign * nudge[i])) if i in nudge else x
            for i, x in enumerate(self.inputs)
        ]
        try:
            return [
                np.abs(_wide(moved) - _wide(wanted))
                for moved, wanted in zip(self.compute(inputs), self.results, strict=True)
            ]
        except Exception:  # The op needs something of its inputs, such as symmetry, that is lost.
            return [np.zeros(wanted.shape) for wanted in self.results]


def _text(value: Any) -> str:
    array = np.asarray(value)
    if not is_float(array) or array.dtype.kind == "c":
        return str(value)
    number = float(array)
    return f"{number:.9g}" if float(np.float32(number)) == number else repr(number)
