"""The kinds of input on which each op is checked, and the ops and dtypes that get each."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from plugrad._conformance import corners, hard_values, high_rank, layers, layouts
from plugrad._conformance.arithmetic import accumulates, has_tiles, multiplies_matrices
from plugrad._conformance.hard_values import MOST_ELEMENTS, Array, HardSampler
from plugrad._conformance.layouts import dense
from plugrad_core.extend import Device, DType, Op, Sample, Sampler, Spec, Tensor
from plugrad_core.types import dtypes, signature
from plugrad_ops import PRIMITIVES

LONGEST_SUM = 16384
_FAR = 2**31 - 1


def _many_inputs(op: Op, first: Sample) -> list[Sample]:
    fixed = len(op.inputs) - 1
    repeated = [x.copy() for x in (first.inputs[fixed:] * 100)[:100]]
    return [Sample(*first.inputs[:fixed], *repeated, **first.attrs)]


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
    change: Callable[[HardSampler, Array], Array] | None = None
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
        return self.change is hard_values.one_sign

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
        sampler = HardSampler(
            dtype, m, n, rng, self.tile, self.change, self.bad_index, elementwise, fenced
        )
        sampler.dry = draw is None and max(self.size) >= 100 and not (self.change and elementwise)
        try:
            drawn = self.calls(op, sampler) if self.calls else op.draw_samples(sampler)
        except hard_values.TooLargeError:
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
        if self.layout is layouts.broadcast and array.ndim:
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
LONG_ROWS = Variant("long-rows", (2, LONGEST_SUM), _summed, hard_values.one_sign, extreme=True)
LONG_TILES = Variant(
    "long-tiles",
    (128, 4096),
    _summed_in_tiles,
    hard_values.one_sign,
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
    Variant("long-columns", (LONGEST_SUM, 2), _summed, hard_values.one_sign, extreme=True),
    LONG_TILES,
    SIGNED_TILES,
    LAYERS,
    replace(LAYERS, name="long-layers", serves=_summed_in_layers, change=hard_values.one_sign),
    Variant("many-inputs", serves=_summed_across, change=hard_values.one_sign, derive=_many_inputs),
    Variant("large-transposed", (259, 257), _usual, layout=layouts.transposed, valid=True),
    Variant("transposed", serves=_structural, layout=layouts.transposed, valid=True),
    Variant("strided", serves=_usual, layout=layouts.strided, valid=True),
    Variant("offset", serves=_usual, layout=layouts.offset, valid=True),
    Variant("broadcast", serves=_usual, layout=layouts.broadcast),
    Variant("ties", serves=_numbers, change=hard_values.ties),
    Variant("halfway", serves=_rounded, change=hard_values.halfway),
    Variant(
        "nan",
        serves=_floats,
        for_rare=True,
        change=hard_values.sprinkled(math.nan, math.inf, -math.inf),
        extreme=True,
    ),
    Variant(
        "infinite", serves=_floats, change=hard_values.sprinkled(math.inf, -math.inf), extreme=True
    ),
    Variant("tiny", serves=_pointwise, change=hard_values.tiny),
    Variant("huge", serves=_unbounded, for_rare=True, change=hard_values.huge, extreme=True),
    Variant(
        "close",
        serves=lambda op, d: d.is_integer and d.size >= 4,
        for_rare=True,
        change=hard_values.close,
        extreme=True,
    ),
    Variant("index-past-end", bad_index=lambda bound: bound),
    Variant("index-negative", serves=_usual, bad_index=lambda bound: -1),
    Variant("index-far", serves=_usual, bad_index=lambda bound: _FAR),
)
