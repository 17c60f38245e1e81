"""Finds how a constant follows from the sizes of tensors, given its value in several traces.

A formula is a nest of `Apply`, over arrays and `Size`s. At most three of its numbers are free, so
the other traces verify it. The simplest one is taken.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import plugrad as pg

Array = NDArray[Any]
Formula = Any
Term = tuple[Formula, Array]  # With its value in each trace.

_DIVISORS = (*range(2, 17), 32, 64, 128)
_MOST_SIZES, _MOST_LISTED = 10, 32


class Size(NamedTuple):
    """The size of one axis of a value in the model, as an int64 scalar."""

    name: str
    axis: int


class Apply(NamedTuple):
    op_type: str
    inputs: tuple[Formula, ...]
    to: Any = None  # For a Cast.


class NoFormulaError(Exception):
    """The constant depends on the sizes in some other way."""


def _apply(op_type: str, *inputs: Formula) -> Apply:
    return Apply(op_type, tuple(np.array(x) if type(x) in (int, float) else x for x in inputs))


def _cast(formula: Formula, dtype: Any) -> Apply:
    return Apply("Cast", (formula,), np.dtype(dtype))


def _products(sizes: Sequence[Term], most: int) -> Iterator[Term]:
    for count in range(1, most + 1):
        for (formula, values), *others in combinations_with_replacement(sizes, count):
            for factor, own in others:
                formula, values = _apply("Mul", formula, factor), values * own
            yield formula, values


def _rounded(sizes: Sequence[Term], target: Array) -> Iterator[Term]:
    """Quotients, remainders and bounds, as of strides, of padding and of slices."""
    for formula, values in _products(sizes, 2):
        yield _apply("Min", formula, top := int(target.max())), np.minimum(values, top)
        bound = int(values.max()) - top
        if len(set(above := np.maximum(values, bound))) > 2:  # Else any one exception would fit.
            yield _apply("Max", formula, bound), above
        for d in _DIVISORS:
            yield _apply("Mod", formula, d), values % d
            yield _apply("Mod", _apply("Mul", formula, d - 1), d), -values % d
            for shift in range(d) if d < 5 else (0, d - 1):
                yield _apply("Div", _apply("Add", formula, shift), d), (values + shift) // d


def _powers(sizes: Sequence[Term]) -> Iterator[Term]:
    """As in a mean, a variance, or the scale of attention."""
    for shift in (0, -1, 1):
        for formula, values in _products(sizes, 4 - abs(shift)):
            base = _cast(_apply("Add", formula, shift) if shift else formula, np.float64)
            with np.errstate(all="ignore"):
                wide = values + float(shift)
                terms = [(_apply("Pow", base, p), wide**p) for p in (-1.0, 0.5, -0.5)]
                terms += [(base, wide), (_apply("Log", base), np.log(wide))]
            yield from terms


def _combined(terms: Sequence[Formula], factors: Sequence[Any], offset: Any) -> Formula:
    total, *rest = (
        x if a == 1 else _apply("Mul", x, a) for x, a in zip(terms, factors, strict=True)
    )
    for each in [*rest, offset] if offset else rest:
        total = _apply("Add", total, each)
    return total


def _whole(target: Array, sizes: Sequence[Term]) -> Formula | None:
    """An integer as a multiple of one term or of two, plus a number."""
    rise = target - target[0]
    for terms in (_products(sizes, 4), _rounded(sizes, target)):
        for formula, values in terms:
            run = values - values[0]
            if (steepest := run[place := abs(run).argmax()]) and not rise[place] % steepest:
                factor = int(rise[place] // steepest)
                if (rise == factor * run).all():
                    return _combined([formula], [factor], int(target[0] - factor * values[0]))
    for (first, x), (second, y) in combinations(_products(sizes, 2), 2):
        runs = np.stack([x - x[0], y - y[0]], axis=1)
        factors = np.linalg.lstsq(runs, rise, rcond=None)[0].round().astype(np.int64)
        if (runs @ factors == rise).all():
            offset = int(target[0] - factors @ (x[0], y[0]))
            return _combined([first, second], factors.tolist(), offset)
    return None


def _is_rounding_of(exact: Array, target: Array) -> bool:
    """Whether they differ by at most a few steps of the target's dtype."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(target.dtype)
        if not pg.as_dtype(target.dtype).is_floating:
            return bool((rounded == target).all())
        step = abs(np.nextafter(target, np.zeros_like(target)) - target).astype(np.float64)
        near = abs(exact - target.astype(np.float64)) <= 4 * step
    return bool(((near & np.isfinite(target)) | (rounded == target)).all())


def _real(target: Array, sizes: Sequence[Term]) -> Formula | None:
    wide = target.astype(np.float64)
    for formula, values in _powers(sizes):
        known = np.isfinite(values) & np.isfinite(wide) & (wide != 0)
        columns = np.stack([values, np.ones_like(values)], axis=1)[known] / wide[known, None]
        for count in (1, 2) if known.sum() > 3 else ():
            found = np.linalg.lstsq(columns[:, :count], np.ones(len(columns)), rcond=None)[0]
            for factor, offset, *_ in ([*found.round(), 0.0], [*found, 0.0]):
                if factor and _is_rounding_of(factor * values + offset, target):
                    return _combined([formula], [float(factor)], float(offset))
    return None


def _scalar(target: Array, sizes: Sequence[Term]) -> Formula:
    wide, dtype, found = target.astype(np.float64), pg.as_dtype(target.dtype), None
    if dtype.is_integer or (
        dtype.is_floating and ((wide == wide.round()) & (abs(wide) < 2**62)).all()
    ):
        found = _whole(target.astype(np.int64), sizes)
        if found is not None and dtype is pg.int64:
            return found
    if found is None and dtype.is_floating:
        found = _real(target, sizes)
    if found is None:
        raise NoFormulaError
    return _cast(found, target.dtype)


def _listed(arrays: Sequence[Array], sizes: Sequence[Term]) -> Formula:
    columns = np.stack([each.ravel() for each in arrays], axis=1)
    parts = [
        column[:1]
        if are_equal(column[:, None])
        else _apply("Unsqueeze", _scalar(column, sizes), np.array([0]))
        for column in columns
    ]
    joined = _apply("Concat", *parts)
    return joined if arrays[0].ndim == 1 else _apply("Reshape", joined, np.array(arrays[0].shape))


def _ramp(arrays: Sequence[Array], axes: Sequence[int], sizes: Sequence[Term]) -> Formula:
    """An array that is constant or rises evenly along `axes`, such as zeros or positions."""
    shapes, largest = [np.array(x.shape) for x in arrays], max(arrays, key=np.size)
    corner = tuple(slice(1 if i in axes else None) for i in range(largest.ndim))
    if not all(x.size for x in arrays):
        raise NoFormulaError
    predicted = [x[corner] for x in arrays]
    formula = formula_for(predicted, sizes)
    if not all((x == x[corner]).all() for x in arrays):
        if not (pg.as_dtype(largest.dtype).is_floating or largest.dtype.kind in "iu"):
            raise NoFormulaError
        wide = np.int64 if largest.dtype.kind in "iu" else np.float64
        formula = _cast(formula, wide)
        for axis in axes:
            first, last = (np.take(largest, i, axis).astype(wide).flat[0] for i in (0, -1))
            step = wide((last - first) / max(largest.shape[axis] - 1, 1))
            column = [-1, *[1] * (largest.ndim - 1 - axis)]
            places = _apply("Range", 0, formula_for([s[axis] for s in shapes], sizes), 1)
            places = _cast(_apply("Reshape", places, np.array(column)), wide)
            formula = _apply("Add", formula, _apply("Mul", places, np.array(step)))
            predicted = [
                y + step * np.arange(shape[axis]).reshape(column)
                for y, shape in zip(predicted, shapes, strict=True)
            ]
        if not all(map(_is_rounding_of, predicted, arrays)):
            raise NoFormulaError
        formula = _cast(formula, largest.dtype)
    return _apply("Expand", formula, formula_for(shapes, sizes))


def are_equal(arrays: Sequence[Array] | Array) -> bool:
    def same(x: Array, y: Array) -> bool:
        if x is y or x.shape != y.shape:
            return x is y
        return bool((x == y).all()) if x.dtype == object else x.tobytes() == y.tobytes()

    return all(same(x, y) for x, y in pairwise(arrays))


def formula_for(arrays: Sequence[Any], sizes: Sequence[Term]) -> Formula:
    """The formula that gives each trace's array. `sizes` come in the order of their likelihood."""
    arrays = [*map(np.asarray, arrays)]
    if are_equal(arrays):
        return arrays[0]
    if arrays[0].dtype == object and len({x.shape for x in arrays}) == 1:
        raise NoFormulaError
    if not arrays[0].ndim:
        return _scalar(np.stack(arrays), sizes)
    axes = [
        i
        for i, column in enumerate(zip(*(x.shape for x in arrays), strict=True))
        if len(set(column)) > 1
    ]
    if not axes and arrays[0].size <= _MOST_LISTED:
        return _listed(arrays, sizes)
    return _ramp(arrays, axes or range(arrays[0].ndim), sizes)


def terms(sizes: Mapping[tuple[int, ...], Size], count: int) -> list[Term]:
    """The first few of `sizes` that vary in the first `count` traces."""
    varying = [
        (size, np.array(own[:count])) for own, size in sizes.items() if len(set(own[:count])) > 1
    ]
    return varying[:_MOST_SIZES]
