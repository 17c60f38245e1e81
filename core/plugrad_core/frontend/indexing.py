"""`tensor[key]`: translates Python's indexing syntax into ops."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend import conversion, foreign
from plugrad_core.types import dtypes
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, OutOfRangeError
from plugrad_core.types.shapes import as_int
from plugrad_core.types.values import Source

if TYPE_CHECKING:
    from plugrad_core.frontend.tensor import Tensor
    from plugrad_core.types.devices import Device

Ops = list[tuple[str, dict[str, Any]]]
_BOUNDS = frozenset([int, np.int32, np.int64, type(None)])
_WHOLE = slice(None)
_KINDS = "An array in an index holds integers or bools"


class Selection(NamedTuple):
    """A basic index: the attributes of a `StridedSlice`, its shape, and the result's shape."""

    attrs: dict[str, tuple[int | None, ...]]
    sliced: tuple[int, ...]
    shape: tuple[int, ...]


def get_item(tensor: Tensor, key: Any) -> Tensor:
    hashable = _hashable(key)
    if hashable is None:
        return _get_by_any_key(tensor, key)
    for name, attrs in _cached_ops(hashable, tensor._type.spec.shape):
        tensor = dispatch.unary(name, tensor, attrs)
    return tensor


def _hashable(key: Any) -> tuple[Any, ...] | None:
    """A key of plain integers, with a tuple for each slice, or else None.

    Types are compared exactly, since `True` and `1.0` are no indices and yet equal 1.
    """
    parts = []
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            start, stop, step = part = part.start, part.stop, part.step
            if not (type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS):
                return None
        elif type(part) not in _BOUNDS and part is not Ellipsis:
            return None
        parts.append(part)
    return tuple(parts)


@lru_cache(maxsize=4096)  # Checking a key takes several times as long as the slice.
def _cached_ops(hashable: tuple[Any, ...], shape: tuple[int, ...]) -> Ops:
    return _ops(tuple(slice(*part) if type(part) is tuple else part for part in hashable), shape)


def _ops(key: Any, shape: tuple[int, ...]) -> Ops:
    """The ops that take a basic index."""
    selection = select(key, shape)
    ops: Ops = []
    whole = selection.sliced == shape and -1 not in selection.attrs["strides"]
    if not whole or selection.sliced == selection.shape:  # `x[:, None]` is a reshape alone.
        ops.append(("StridedSlice", selection.attrs))
    if selection.sliced != selection.shape:
        ops.append(("Reshape", {"shape": selection.shape}))
    return ops


def _get_by_any_key(tensor: Tensor, key: Any) -> Tensor:
    given = [
        _as_array(part, tensor._type.device) for part in (key if isinstance(key, tuple) else (key,))
    ]
    if len(given) == 1 and _is_mask(given[0]):
        return _apply("BooleanMask", tensor, given[0])
    parts, scalars = list[Any](), list[tuple[int, Any]]()
    arrays: dict[int, Any] = {}  # By their axes among those that the other parts have `kept`.
    axis = kept = 0
    for part in _expand(tuple(given), tensor.ndim):
        sizes = tensor.shape[axis : axis + _width(part)]
        if _is_array(part):
            for index in _coordinates(part, sizes) if _is_mask(part) else [part]:
                arrays[kept], kept = index, kept + 1
                parts.append(_WHOLE if sizes else None)
        elif isinstance(part, Source) and part.dtype.is_integer:
            scalars.append((axis, part))
        else:
            parts.append(part)
            kept += part is None or isinstance(part, slice)
        axis += len(sizes)
    # A scalar tensor is gathered, not read, so that it needs no wait and can be batched.
    for axis, index in reversed(scalars):
        tensor = _apply("GatherV2", tensor, _from_front(index, tensor, axis), axis=axis)
    if not arrays or not all(part is _WHOLE for part in parts):
        for name, attrs in _ops(tuple(parts), tensor._type.spec.shape):
            tensor = dispatch.unary(name, tensor, attrs)
    return _gather(tensor, arrays, _are_adjacent(given)) if arrays else tensor


def _apply(name: str, *inputs: Any, **attrs: Any) -> Tensor:
    result: Tensor = dispatch.apply(name, inputs, attrs)
    return result


def has_arrays(key: Any, device: Device) -> bool:
    """Whether `key` holds a mask or an array of positions, so that `select` cannot take it."""
    parts = key if isinstance(key, tuple) else (key,)
    return any(_is_array(_as_array(part, device)) for part in parts)


def _as_array(part: Any, device: Device) -> Any:
    """A list or another library's array as a tensor. Any other part stays as it is."""
    is_listed = isinstance(part, list | tuple | range)
    if isinstance(part, np.ndarray) and not part.ndim and part.dtype.kind in "iu":
        return int(part)
    if not isinstance(part, Source | np.generic) and (is_listed or foreign.is_array(part)):
        try:
            part = conversion.convert(part, device=device)
        except ArgumentTypeError as error:
            raise ArgumentTypeError(f"{_KINDS}, not {part!r:.60}.") from error
        if is_listed and not part.size and part.dtype.is_floating:
            return _apply("Cast", part, DstT=dtypes.int32)
    if isinstance(part, Source) and not (part.dtype.is_integer or part.dtype.is_bool):
        raise ArgumentTypeError(f"{_KINDS}, not {part.dtype}.")
    return part


def _is_mask(part: Any) -> bool:
    return isinstance(part, Source) and part.dtype.is_bool


def _is_array(part: Any) -> bool:
    return isinstance(part, Source) and (part.dtype.is_bool or bool(part.shape))


def _width(part: Any) -> int:
    """How many axes a part of a key indexes."""
    return len(part.shape) if _is_mask(part) else part is not None and part is not Ellipsis


def _coordinates(mask: Any, sizes: tuple[int, ...]) -> list[Tensor]:
    """The positions at which `mask` is true, on each of its axes. A scalar has one axis of 1."""
    if mask.shape != sizes:
        raise OutOfRangeError(f"A mask of shape {mask.shape} cannot index axes of sizes {sizes}.")
    found = _apply("Where", mask if sizes else mask[None])
    return [found[:, axis] for axis in range(found.shape[1])]


def _from_front(index: Tensor, tensor: Tensor, axis: int) -> Tensor:
    """`index` with its negative entries counted from the front. One out of range stays so."""
    if not index.dtype.is_unsigned:
        size = tensor.shape[axis]
        index = _apply("Cast", index, DstT=dtypes.int32) if index.dtype.size < 4 else index
        index = _apply("SelectV2", (index < 0) & (index >= -size), index + size, index)
    return index if index.device == tensor.device else index.to(tensor.device)


def _are_adjacent(parts: list[Any]) -> bool:
    """Whether no slice, None or ellipsis stands between the integers and arrays of a key."""
    basic = [part is None or part is Ellipsis or isinstance(part, slice) for part in parts]
    return [is_basic for is_basic, _ in groupby(basic)].count(False) == 1


def _gather(tensor: Tensor, arrays: dict[int, Any], in_place: bool) -> Tensor:
    """Index axes by arrays, whose broadcast axes come first unless they stay `in_place`."""
    try:
        shape = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    except ValueError:
        shapes = " and ".join(str(index.shape) for index in arrays.values())
        raise OutOfRangeError(f"Index arrays of shapes {shapes} do not broadcast.") from None
    indices = {axis: _from_front(index, tensor, axis) for axis, index in arrays.items()}
    first, stop = min(arrays), max(arrays) + 1
    if len(arrays) == 1:
        picked = _apply("GatherV2", tensor, indices[first], axis=first)
    else:  # These axes are merged into one. Moving them instead would copy the whole tensor.
        sizes = tensor.shape
        merged = (*sizes[:first], math.prod(sizes[first:stop]), *sizes[stop:])
        with scope.Changed(device=tensor._type.device):
            places = _places([indices.get(axis) for axis in range(first, stop)], sizes[first:stop])
        picked = _apply("GatherV2", _apply("Reshape", tensor, shape=merged), places, axis=first)
    if in_place or not first:
        return picked
    end = first + len(shape)
    perm = (*range(first, end), *range(first), *range(end, picked.ndim))
    return _apply("Transpose", picked, perm=perm)


def _places(indices: list[Tensor | None], sizes: tuple[int, ...]) -> Any:
    """Row-major positions among `sizes`. An axis with no index is taken whole, in a last axis."""
    terms: list[Tensor] = []
    for axis, index in enumerate(indices):
        offsets = _apply("Iota", size=sizes[axis])
        if math.prod(sizes) > dtypes.int32.max:
            offsets = _apply("Cast", offsets, DstT=dtypes.int64)
        if (stride := math.prod(sizes[axis + 1 :])) != 1:
            offsets = offsets * stride
        # The lookup refuses an index that is out of range on its own axis.
        term = offsets if index is None else _apply("GatherV2", offsets, index)
        later = sum(each is None for each in indices[axis + 1 if index is None else 0 :])
        terms.append(_apply("Reshape", term, shape=(*term.shape, *[1] * later)) if later else term)
    return sum(terms[1:], terms[0])


def _expand(key: Any, rank: int) -> list[Any]:
    """The parts of `key`, with full slices for its ellipsis and for the axes that it leaves out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, part in enumerate(parts) if part is Ellipsis]
    used = sum(map(_width, parts))
    if len(ellipses) > 1:
        raise OutOfRangeError("An index can have only one ellipsis.")
    if used > rank:
        raise OutOfRangeError(f"{used} indices are too many for a tensor of {rank} dimensions.")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [_WHOLE] * (rank - used)
    return parts


def select(key: Any, shape: tuple[int, ...]) -> Selection:
    """Check a key of integers, slices, None and an ellipsis against `shape`."""
    ranges: list[range] = []
    result = []
    for part in _expand(key, len(shape)):
        if part is None:
            result.append(1)
            continue
        size = shape[len(ranges)]
        if isinstance(part, slice):
            start, stop, step = (
                None if bound is None else as_int(bound, "A slice bound")
                for bound in (part.start, part.stop, part.step)
            )
            if step == 0:
                raise InvalidArgumentError("A slice's step cannot be zero.")
            ranges.append(range(size)[start:stop:step] or range(0))
            result.append(len(ranges[-1]))
            continue
        index = as_int(part, "An index")
        if not -size <= index < size:
            raise OutOfRangeError(
                f"Index {index} is out of range for axis {len(ranges)} of shape {shape}."
            )
        ranges.append(range(index % size, index % size + 1))
    attrs: dict[str, tuple[int | None, ...]] = {
        "begin": tuple(each.start for each in ranges),
        "end": tuple(each.stop if each.stop >= 0 else None for each in ranges),
        "strides": tuple(each.step for each in ranges),
    }
    return Selection(attrs, tuple(map(len, ranges)), tuple(result))
