"""`tensor[key]`: translates Python's indexing syntax into ops."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plugrad_core.engine import dispatch
from plugrad_core.frontend import conversion, foreign
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, OutOfRangeError
from plugrad_core.types.shapes import as_int
from plugrad_core.types.values import Source

if TYPE_CHECKING:
    from plugrad_core.frontend.tensor import Tensor

Ops = list[tuple[str, dict[str, Any]]]
_BOUNDS = frozenset([int, np.int32, np.int64, type(None)])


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
    if isinstance(key, list) or (not isinstance(key, np.generic) and foreign.is_array(key)):
        if not isinstance(key, Source):
            key = conversion.convert(key, device=tensor._type.device)
        if key.dtype.is_bool:
            masked: Tensor = dispatch.apply("BooleanMask", (tensor, key), {})
            return masked
    parts = _expand(key, tensor.ndim)
    # A scalar tensor is gathered, not read, so that it needs no wait and can be batched.
    axes = [i for i, part in enumerate(parts) if part is not None]
    for axis, i in reversed(list(enumerate(axes))):
        if isinstance(parts[i], Source) and parts[i].dtype.is_integer and not parts[i].shape:
            index, size = parts[i], tensor.shape[axis]
            if index.dtype.min < 0:
                wraps = (index < 0) & (index >= -size)
                index = dispatch.apply("SelectV2", (wraps, index + size, index), {})
            if index.device != tensor.device:
                index = index.to(tensor.device)
            tensor = dispatch.apply("GatherV2", (tensor, index), {"axis": axis})
            del parts[i]
    for name, attrs in _ops(tuple(parts), tensor._type.spec.shape):
        tensor = dispatch.unary(name, tensor, attrs)
    return tensor


def _expand(key: Any, rank: int) -> list[Any]:
    """The parts of `key`, with full slices for its ellipsis and for the axes that it leaves out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None for part in parts) - len(ellipses)
    if len(ellipses) > 1:
        raise OutOfRangeError("An index can have only one ellipsis.")
    if used > rank:
        raise OutOfRangeError(f"{used} indices are too many for a tensor of {rank} dimensions.")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * (rank - used)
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
        if isinstance(part, list | tuple) or getattr(part, "ndim", 0) > 0:
            raise ArgumentTypeError(
                "An index is made of integers, slices, None and `...`, or is one boolean mask. "
                "For a list of positions use pg.gather."
            )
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
