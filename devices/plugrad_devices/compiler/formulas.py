"""Elementwise formulas and reductions over the compiler's values."""

import math
from collections.abc import Collection, Sequence
from functools import reduce as fold
from itertools import product
from typing import NamedTuple

import numpy as np

from plugrad_core.extend import DType, dtypes
from plugrad_devices.compiler import values
from plugrad_devices.compiler.affine import Shape
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.expressions import Code, computed_as
from plugrad_devices.compiler.values import Iota, Map, Reduce, Value, View, full, reshape, resized

_PAIRS = {"+": "x + y", "max": "x > y || x != x ? x : y", "min": "x < y || x != x ? x : y"}
_MOST_UNROLLED = 32


def apply(text: str | Code, *args: Value, dtype: DType | None = None) -> Value:
    """C in `x`, `y` and `z`, of arguments that broadcast. `dtype` is the first one's by default."""
    shape, dtype = np.broadcast_shapes(*(arg.shape for arg in args)), dtype or args[0].dtype
    if not math.prod(shape):
        return full(shape, 0, dtype)
    if isinstance(text, str) and not args[0].dtype.is_floating:  # Compilers warn of it.
        text = text.replace(" || x != x", "")
    code = Code(text) if isinstance(text, str) else text
    full_size = [values.broadcast(arg, shape) for arg in args]
    strides = zip(*(values.layout(arg)[1].strides for arg in full_size), strict=True)
    # Along an axis that all arguments repeat, it is computed once.
    once = {
        axis: range(1) for axis, each in enumerate(strides) if shape[axis] > 1 and not any(each)
    }
    own = tuple([values.sliced(arg, once) for arg in full_size] if once else full_size)
    return values.broadcast(Map(own[0].shape, dtype, own, code=code), shape)


def cast(x: Value, dtype: DType) -> Value:
    """Of a view that uses all of its source, such as a transpose, it is the source that is cast."""
    if x.dtype is dtype:
        return x
    if isinstance(x, View) and x.size and x.place.bounds(x.shape) == (0, x.args[0].size - 1):
        (source,) = x.args
        if source.size <= x.size:
            return values.view(cast(source, dtype), x.shape, x.place.strides, x.place.offset)
    return apply("x", x, dtype=dtype)


def widened(x: Value) -> Value:
    return cast(x, computed_as(x.dtype))


def positions(shape: Shape, axes: Sequence[int], dtype: DType) -> Value:
    """Each element's row-major place among `axes`."""
    own = tuple([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return values.broadcast(Iota(own, dtype), shape)


def lowest(dtype: DType) -> float:
    return -math.inf if dtype.is_floating else 0 if dtype.is_bool else int(dtype.min)


def _highest(dtype: DType) -> float:
    return math.inf if dtype.is_floating else 1 if dtype.is_bool else int(dtype.max)


class Cut(NamedTuple):
    """Divides a long sum among threads: `axis` becomes `parts` of `length`, and perhaps a rest."""

    axis: int
    parts: int
    length: int

    @staticmethod
    def of(shape: Shape, axes: Sequence[int], wanted: int) -> "Cut":
        """Of the first few `axes`, so that with those before it there are about `wanted` parts."""
        for axis in axes:
            if shape[axis] >= wanted or axis == axes[-1]:
                break
            wanted //= shape[axis]
        size, wanted = shape[axis], min(wanted, shape[axis])
        near = [n for n in range(max(wanted // 3, 1), min(3 * wanted, size) + 1) if not size % n]
        parts = min(near, key=lambda n: abs(math.log(n / wanted)), default=wanted)
        return Cut(axis, parts, size // parts)

    def pieces(self, x: Value) -> list[Value]:
        """The parts of `x`, and its rest as one more. Each has two axes in place of `axis`."""
        axis, end = self.axis, self.parts * self.length
        spans = [(range(end), self.parts), (range(end, x.shape[axis]), 1)]
        return [
            reshape(values.sliced(x, {axis: span}), resized(x.shape, axis, n, len(span) // n))
            for span, n in spans
            if span
        ]

    def within(self, axes: Collection[int]) -> list[int]:
        """The axes of a piece that a part is summed along."""
        return [axis + 1 for axis in axes if axis >= self.axis]

    def across(self, axes: Collection[int]) -> list[int]:
        """The axes along which the parts lie."""
        return [axis for axis in axes if axis <= self.axis]


def kept(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduce(operator: str, x: Value, axes: Collection[int], dialect: Dialect) -> Value:
    """`x` combined along `axes`, which stay with one element. A NaN wins over any extreme."""
    dtype, shape = x.dtype, kept(x.shape, axes)
    if not x.size:
        units = {"+": 0, "*": 1, "max": lowest(dtype), "min": _highest(dtype)}
        return full(shape, units[operator], dtype)
    if shape == x.shape:
        return x
    x = cast(x, dtypes.int32) if dtype.is_bool else widened(x)
    if operator in "+*" or not dtype.is_floating:
        return cast(_in_parts(operator, x, axes, dialect), dtype)
    # Compilers make vectors of the extreme of integers, so floats become integers in their order.
    is_double, sign = dtype is dtypes.float64, "-" * (operator == "min")
    whole, top = (dtypes.int64, f"{2**63 - 1}L") if is_double else (dtypes.int32, f"{2**31 - 1}")
    to_bits, to_float = ("as_long", "as_double") if is_double else ("as_uint", "as_float")
    key = (
        f"T bits = (T){to_bits}({sign}x);\nreturn x != x ? {top} : bits < 0 ? bits ^ {top} : bits;"
    )
    largest = _in_parts("max", apply(key, x, dtype=whole), axes, dialect)
    return apply(f"{sign}{to_float}(x < 0 ? x ^ {top} : x)", largest, dtype=dtype)


def _in_parts(operator: str, x: Value, axes: Collection[int], dialect: Dialect) -> Value:
    """A reduction with too few rows to share out first gives a result for each part of them."""
    shape, axes = kept(x.shape, axes), sorted(axis for axis in axes if x.shape[axis] > 1)
    results = math.prod(shape)
    terms = x.size // results
    if dialect.threads:
        along_rows = math.prod(x.shape[axes[-1] + 1 :]) == 1
        wanted = min(
            (256 if along_rows else 1 << 15) // results, terms // (2048 if along_rows else 32)
        )
    else:
        wanted = min(x.size >> 14, terms // 16, 256) * (math.prod(x.shape[: axes[0]]) < 16)
    if wanted < 4:
        return Reduce(shape, x.dtype, (x,), operator)
    cut = Cut.of(x.shape, axes, wanted)
    parts = [
        Reduce(own, x.dtype, (piece,), operator) if own != piece.shape else piece
        for piece in cut.pieces(x)
        for own in [kept(piece.shape, cut.within(axes))]
    ]
    joined = values.concat(parts, cut.axis)
    return reshape(
        Reduce(kept(joined.shape, cut.across(axes)), x.dtype, (joined,), operator), shape
    )


def reduce_window(operator: str, x: Value, axes: Sequence[int], dialect: Dialect) -> Value:
    """`reduce`, but a few terms are written out. That is elementwise, so it fuses with more."""
    if not 0 < math.prod(x.shape[axis] for axis in axes) <= _MOST_UNROLLED:
        return reduce(operator, x, axes, dialect)
    taps = product(*([(axis, range(i, i + 1)) for i in range(x.shape[axis])] for axis in axes))
    terms = [values.sliced(x, dict(tap)) for tap in taps]
    return fold(lambda total, term: apply(_PAIRS[operator], total, term), terms)
