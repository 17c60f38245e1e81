"""The kinds of input on which each op is checked: sizes, values, and layouts in memory."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad._conformance import corners, high_rank, layers
from plugrad._conformance.arithmetic import accumulates, has_tiles, multiplies_matrices
from plugrad._conformance.rounding import significant_bits
from plugrad_core.extend import Device, DType, Op, Sample, Sampler, Spec, Tensor, raw_ops
from plugrad_core.frontend import conversion
from plugrad_core.types import dtypes, signature
from plugrad_ops import PRIMITIVES

Array = NDArray[Any]

MOST_ELEMENTS = 1 << 20
LONGEST_SUM = 16384
_FAR = 2**31 - 1
_EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0)


class _TooLargeError(Exception):
    """A sample such as an n by n matrix has outgrown a size that was meant for one axis."""


@dataclass
class _Sampler(Sampler):
    """Draws as usual, then lets a variant change what was drawn.

    If `dry`, only the shapes matter, and an array repeats one number.
    """

    change: "Callable[[_Sampler, Array], Array] | None" = None
    bad_index: Callable[[int], int] | None = None
    elementwise: bool = False
    fenced: bool = False
    dry: bool = False
    changed: bool = False

    def values(self, *shape: int, low: float = -2.0, high: float = 2.0) -> Array:
        if math.prod(shape) > MOST_ELEMENTS:
            raise _TooLargeError
        if self.dry:
            self.changed |= self.change is not None
            return np.full(shape, super().values(low=low, high=high))
        usual = np.asarray(super().values(*shape, low=low, high=high))
        if self.change is None:
            return usual
        self.changed = True
        other = np.asarray(self.change(self, usual)).astype(usual.dtype)
        if self.dtype.is_integer and self.change in (_huge, _close):
            # A divisor or a power stays valid.
            other = np.where(usual == 0, usual, np.abs(other) if low >= 0 else other)
        if (self.fenced or self.change is _one_sign) and (low, high) != (-2.0, 2.0):
            wide = other.real.astype(np.float64)
            other = np.where(np.isnan(wide) | ((low <= wide) & (wide <= high)), other, usual)
        return other

    def indices(self, bound: int, *shape: int) -> Array:
        drawn = np.array(super().indices(bound, *shape))
        if self.bad_index is not None and drawn.size:
            self.changed = True
            drawn.flat[-1] = self.bad_index(bound)
        return np.asarray(drawn % 2) if self.change is _one_sign else drawn


def _sprinkled(*specials: float) -> Callable[[_Sampler, Array], Array]:
    """Rare in the first rows, so that some sums stay finite, and dense in the last, to meet."""

    def change(s: _Sampler, usual: Array) -> Array:
        share = np.linspace(1, 0, usual.size)[::-1].reshape(usual.shape) ** (3 - 2 * s.elementwise)
        drawn = s.rng.choice([*specials, *specials, *_EDGES], usual.shape)
        return np.where(s.rng.random(usual.shape) < share, drawn, usual.astype(np.float64))

    return change


def _ties(s: _Sampler, usual: Array) -> Array:
    steps = s.rng.integers(0 if s.dtype.is_unsigned else -7, 8, usual.shape)
    if s.dtype.is_complex:
        return np.asarray(steps // 2 + 0.5j * s.rng.integers(-1, 2, usual.shape))
    return np.asarray(steps / 2 if s.dtype.is_floating else steps // 2)


def _magnitudes(s: _Sampler, usual: Array, first: float, last: float) -> Array:
    """Most elements get a size from `first` to `last`, more often near `first`."""
    sizes = first * (last / first) ** s.rng.random(usual.shape) ** 3
    wide = _wide(usual)
    sized = sizes * np.sign(wide) if s.dtype.is_complex else np.copysign(sizes, wide)
    return np.asarray(np.where(s.rng.random(usual.shape) < 0.8, sized, wide))


def _wide(usual: Array) -> Array:
    return usual.astype(np.complex128 if usual.dtype.kind == "c" else np.float64)


def _tiny(s: _Sampler, usual: Array) -> Array:
    # A third party's formula must not cancel. It need not guard its squares against underflow.
    largest = float(s.dtype.real_dtype.max)
    return _magnitudes(s, usual, 0.1, largest ** (-1 / 3) if s.fenced else 8 / largest)


def _huge(s: _Sampler, usual: Array) -> Array:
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


def _close(s: _Sampler, usual: Array) -> Array:
    """Neighbouring integers, which a float of the same width cannot tell apart."""
    sizes = s.dtype.max // 2 + s.rng.integers(0, 4, usual.shape).astype(usual.dtype)
    return np.asarray(np.where(usual < 0, -sizes, sizes))


def _one_sign(s: _Sampler, usual: Array) -> Array:
    """Adding one number again and again, a half-precision sum errs the same way each time.

    So would an honest float32 sum, were its terms as wide as itself: those get no repeats.
    """
    drawn = s.rng.uniform(0.5, 1.0, usual.shape)
    return np.where(drawn < 0.95, 0.71, drawn) if s.dtype._is_half else drawn


def _halfway(s: _Sampler, usual: Array) -> Array:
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


def _many_inputs(op: Op, first: Sample) -> list[Sample]:
    fixed = len(op.inputs) - 1
    repeated = [x.copy() for x in (first.inputs[fixed:] * 100)[:100]]
    return [Sample(*first.inputs[:fixed], *repeated, **first.attrs)]


def dense(array: Array, device: Device) -> Tensor:
    """`array` on `device`, or on the host if the device lacks its dtype."""
    return conversion.convert(array, device=device)


def _transposed(array: Array, device: Device) -> Any:
    return raw_ops.Transpose(dense(array.T.copy(), device))


def _sliced(array: Array, device: Device, shape: list[int], key: tuple[slice, ...]) -> Tensor:
    whole = np.full(shape, 77).astype(array.dtype)
    whole[key] = array
    return dense(whole, device)[key]


def _strided(array: Array, device: Device) -> Tensor:
    """Every other element, and the first axis backwards."""
    key = (slice(-2, None, -2), *[slice(1, None, 2)] * (array.ndim - 1))
    return _sliced(array, device, [2 * size + 1 for size in array.shape], key)


def _offset(array: Array, device: Device) -> Any:
    """Contiguous, but starting at an address that suits no vector load."""
    flat = _sliced(array.reshape(-1), device, [array.size + 2], (slice(1, -1),))
    return raw_ops.Reshape(flat, shape=array.shape)


def _broadcast(array: Array, device: Device) -> Any:
    return raw_ops.BroadcastTo(dense(array[:1], device), shape=array.shape)


@dataclass(frozen=True)
class Variant:
    """One kind of input.

    Attributes:
        serves: Whether it is worth a case for an op and a dtype. Each dtype and layout may cost
            a device another kernel to build.
        for_rare: It is among the few that the rarer integers and float8 get.
        valid: Every op must accept it. On the others an op may raise, if the CPU does too.
        extreme: A formula may overflow on the way to a result that is in range.
        twice: Each call is followed by one with the same shapes and other values.
        derive: Makes the variant's samples from the op's first.
        tile: The sampler's. With it, a size may be too large for an op.
        smaller: The sizes to try then, in turn.
        calls: Draws samples in place of the op's own.
        costly: It is only for an op that a plugin wrote by hand.
    """

    name: str
    size: tuple[int, int] = (5, 7)
    serves: Callable[[Op, DType], bool] = lambda op, dtype: True
    change: Callable[[_Sampler, Array], Array] | None = None
    bad_index: Callable[[int], int] | None = None
    layout: Callable[[Array, Device], Tensor] = dense
    for_rare: bool = False
    valid: bool = False
    extreme: bool = False
    twice: bool = False
    derive: Callable[[Op, Sample], list[Sample]] | None = None
    tile: int = 1
    smaller: tuple[tuple[int, int], ...] = ()
    calls: Callable[[Op, Sampler], list[Sample]] | None = None
    costly: bool = False

    @property
    def is_long_sum(self) -> bool:
        return self.change is _one_sign

    @property
    def may_be_void(self) -> bool:
        """Whether an op may have samples, and yet none of this kind."""
        return not self.calls and (
            bool(self.change or self.bad_index or self.smaller)
            or max(self.size) ** 2 > MOST_ELEMENTS
        )

    def is_for(self, op: Op, dtype: DType) -> bool:
        is_rare = not (dtype in dtypes.ALL_DTYPES or dtype.is_complex or dtype is usual_dtype(op))
        return (self.for_rare or not is_rare) and self.serves(op, dtype)

    def samples(self, op: Op, dtype: DType, draw: int | None = 0) -> list[Sample]:
        """The same on every run. Unless the op is exact, values keep to its bounds.

        A `draw` of None is quick, and shows only whether there are any.
        """
        if not self.smaller:
            return self._samples(op, dtype, draw, self.size)
        found: dict[int, Sample] = {}
        for size in (self.size, *self.smaller):  # Each sample at the largest size that it fits.
            shapes = enumerate(self._samples(op, dtype, None, size))
            fit = {index: _is_affordable(_sizes(op, each)) for index, each in shapes}
            if new := {index for index in fit if fit[index] and index not in found}:
                drawn = enumerate(self._samples(op, dtype, draw, size))
                found |= {index: each for index, each in drawn if index in new}
            if fit and (all(fit.values()) or (found and draw is None)):
                break
        return [found[index] for index in sorted(found)]

    def _samples(
        self, op: Op, dtype: DType, draw: int | None, size: tuple[int, int]
    ) -> list[Sample]:
        elementwise, fenced = op.family == "elementwise", not is_exact(op)
        m, n = (23, 29) if self.change and elementwise else size
        if self.is_long_sum and fenced:  # See `_very_long`.
            m, n = min(m, 4096), min(n, 4096)
        rng = np.random.default_rng(zlib.crc32(self.name.encode()) + (draw or 0))
        sampler = _Sampler(
            dtype, m, n, rng, self.tile, self.change, self.bad_index, elementwise, fenced
        )
        sampler.dry = draw is None and max(self.size) >= 100 and not (self.change and elementwise)
        try:
            drawn = self.calls(op, sampler) if self.calls else op.draw_samples(sampler)
        except _TooLargeError:
            return []
        if (self.change or self.bad_index) and not sampler.changed:
            return []
        drawn = self.derive(op, drawn[0]) if self.derive else drawn
        samples = [Sample(*map(self._adapted, each.inputs), **each.attrs) for each in drawn]
        if self.smaller or max(m, n) < 100:
            return samples
        return [sample for sample in samples if _fits(op, sample)]

    def _adapted(self, drawn: Array) -> Array:
        array = np.asarray(drawn)
        if self.layout is _broadcast and array.ndim:
            return np.broadcast_to(array[:1], array.shape).copy()
        if self.bad_index and array.dtype == np.int64:  # Cut to 32 bits, this would be in range.
            return np.where(array == _FAR, 2**32, array)
        return array

    def place(self, array: Array, device: Device) -> Tensor:
        """`array` as a tensor in this layout. Call it inside the device's block."""
        return (self.layout if array.ndim else dense)(array, device)


def _sizes(op: Op, sample: Sample) -> list[int]:
    """Of the inputs, and then of the outputs."""
    sizes = [x.size for x in sample.inputs]
    with suppress(Exception):  # Running the sample reports it.
        specs = [Spec(x.shape, dtypes.as_dtype(x.dtype)) for x in sample.inputs]
        outputs = signature.check(op, specs, sample.attrs)[1]
        sizes += [math.prod(spec.shape) for spec in outputs]
    return sizes


def _is_affordable(sizes: list[int]) -> bool:
    """For a call whose size is free to shrink."""
    return sum(sizes) <= 1.25 * MOST_ELEMENTS or max(sizes) <= MOST_ELEMENTS // 4


def _fits(op: Op, sample: Sample) -> bool:
    return all(size <= MOST_ELEMENTS for size in _sizes(op, sample)[len(sample.inputs) :])


def is_exact(op: Op) -> bool:
    return "exact" in op.traits


def usual_dtype(op: Op) -> DType:
    """The dtype in which an op gets the cases that are not worth running in each."""
    preferred = (dtypes.float32, dtypes.int32, dtypes.bool, *op.dtypes)
    return next((dtype for dtype in preferred if dtype in op.dtypes), dtypes.float32)


def is_usual_or_complex(op: Op, dtype: DType) -> bool:
    """A transform takes another way for complex numbers, so one such dtype gets its cases too."""
    return dtype is usual_dtype(op) or dtype is dtypes.complex64


def input_dtypes(op: Op, dtype: DType) -> tuple[DType, ...]:
    if op.own_dtype:
        with suppress(Exception, SystemExit):  # The cases report broken samples.
            return tuple(dtypes.as_dtype(x.dtype) for x in PLAIN.samples(op, dtype)[0].inputs)
    return (dtype,) * len(op.inputs)


def _usual(op: Op, dtype: DType) -> bool:
    return dtype is usual_dtype(op)


def _floats(op: Op, dtype: DType) -> bool:
    return dtype.is_floating


def _numbers(op: Op, dtype: DType) -> bool:
    return not dtype.is_bool


def _pointwise(op: Op, dtype: DType) -> bool:
    return dtype.kind in "fc" and op.family == "elementwise"


def _unbounded(op: Op, dtype: DType) -> bool:
    return _pointwise(op, dtype) if dtype.is_complex else _numbers(op, dtype)


def _structural(op: Op, dtype: DType) -> bool:
    return _usual(op, dtype) or op.family != "elementwise"


def is_primitive(op: Op) -> bool:
    """Another author's op may replace a primitive, and have other samples."""
    return op.name in PRIMITIVES and is_exact(op)


def _aligned(op: Op, dtype: DType) -> bool:
    return _usual(op, dtype) or is_primitive(op) or not is_exact(op)


def _ranked(op: Op, dtype: DType) -> bool:
    return _usual(op, dtype) and is_primitive(op) and high_rank.has_call(op)


def _cornered(op: Op, dtype: DType) -> bool:
    return is_primitive(op) and corners.has_calls(op, dtype)


def _long(op: Op, dtype: DType) -> bool:
    return op.family != "elementwise" and (_usual(op, dtype) or dtype._is_half)


def _very_long(op: Op, dtype: DType) -> bool:
    """Other ops' samples may build an n by n matrix without the sampler, and fill memory."""
    return op.family != "elementwise" and _usual(op, dtype) and is_exact(op)


def _large_aligned(op: Op, dtype: DType) -> bool:
    in_halves = is_primitive(op) or accumulates(op) or not is_exact(op)
    return (_usual(op, dtype) or (dtype._is_half and in_halves)) and not has_tiles(op)


def _tiled(op: Op, dtype: DType) -> bool:
    return (dtype in dtypes.FLOATS or dtype is dtypes.complex64) and has_tiles(op)


def _summed(op: Op, dtype: DType) -> bool:
    return (dtype is dtypes.float32 or dtype._is_half) and accumulates(op)


def _summed_in_tiles(op: Op, dtype: DType) -> bool:
    return _summed(op, dtype) and has_tiles(op)


def _multiplied(op: Op, dtype: DType) -> bool:
    return dtype is dtypes.float32 and multiplies_matrices(op)


def _layered(op: Op, dtype: DType) -> bool:
    return (dtype is dtypes.float32 or dtype._is_half) and is_exact(op) and layers.has_calls(op)


def _summed_in_layers(op: Op, dtype: DType) -> bool:
    return dtype._is_half and _layered(op, dtype)


def _summed_across(op: Op, dtype: DType) -> bool:
    return dtype._is_half and op.family == "elementwise" and op.variadic and is_exact(op)


def _rounded(op: Op, dtype: DType) -> bool:
    return (
        "correctly_rounded" in op.traits
        and (dtype.is_floating or dtype.size >= 4)
        and not dtype.is_complex
    )


_IMAGES = ((32, 32), (16, 16))
TILED = Variant("tiled", (512, 512), _tiled, tile=128, smaller=((256, 256), *_IMAGES))
LONG_ROWS = Variant("long-rows", (2, LONGEST_SUM), _summed, _one_sign, extreme=True)
LONG_TILES = Variant(
    "long-tiles",
    (128, 4096),
    _summed_in_tiles,
    _one_sign,
    extreme=True,
    tile=64,
    smaller=((64, 1024), (256, 256), *_IMAGES),
)
SIGNED_TILES = replace(
    LONG_TILES, name="signed-tiles", serves=_multiplied, change=None, costly=True
)
LAYERS = Variant("layers", serves=_layered, valid=True, calls=layers.calls, costly=True)
PLAIN = Variant("plain", for_rare=True, valid=True, twice=True)
VARIANTS = (
    PLAIN,
    Variant("single", (1, 1), _usual),
    Variant("no-rows", (0, 4)),
    Variant("no-columns", (3, 0), _usual),
    Variant("large", (259, 257), valid=True),
    Variant("aligned", (64, 128), _aligned, valid=True, twice=True),
    Variant("large-aligned", (256, 256), _large_aligned, valid=True),
    TILED,
    Variant("rank-6", high_rank.SIZE, _ranked, valid=True, derive=high_rank.at_rank_6),
    Variant("corners", serves=_cornered, valid=True, derive=corners.calls),
    Variant("wide", (2, 4099), _long),
    Variant("tall", (4099, 2), _long),
    Variant("very-wide", (2, 65539), _very_long),
    Variant("very-tall", (65539, 2), _very_long),
    LONG_ROWS,
    Variant("long-columns", (LONGEST_SUM, 2), _summed, _one_sign, extreme=True),
    LONG_TILES,
    SIGNED_TILES,
    LAYERS,
    replace(LAYERS, name="long-layers", serves=_summed_in_layers, change=_one_sign),
    Variant("many-inputs", serves=_summed_across, change=_one_sign, derive=_many_inputs),
    Variant("large-transposed", (259, 257), _usual, layout=_transposed, valid=True),
    Variant("transposed", serves=_structural, layout=_transposed, valid=True),
    Variant("strided", serves=_usual, layout=_strided, valid=True),
    Variant("offset", serves=_usual, layout=_offset, valid=True),
    Variant("broadcast", serves=_usual, layout=_broadcast),
    Variant("ties", serves=_numbers, change=_ties),
    Variant("halfway", serves=_rounded, change=_halfway),
    Variant(
        "nan",
        serves=_floats,
        for_rare=True,
        change=_sprinkled(math.nan, math.inf, -math.inf),
        extreme=True,
    ),
    Variant("infinite", serves=_floats, change=_sprinkled(math.inf, -math.inf), extreme=True),
    Variant("tiny", serves=_pointwise, change=_tiny),
    Variant("huge", serves=_unbounded, for_rare=True, change=_huge, extreme=True),
    Variant(
        "close",
        serves=lambda op, d: d.is_integer and d.size >= 4,
        for_rare=True,
        change=_close,
        extreme=True,
    ),
    Variant("index-past-end", bad_index=lambda bound: bound),
    Variant("index-negative", serves=_usual, bad_index=lambda bound: -1),
    Variant("index-far", serves=_usual, bad_index=lambda bound: _FAR),
)
