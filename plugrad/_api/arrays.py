"""Reshaping, joining, cutting and indexing."""

# mypy: disable-error-code="no-any-return"
from typing import Any

import numpy as np

from plugrad._api.arguments import check_scalar, listed, on_device_of
from plugrad._api.creation import cast
from plugrad._api.scatters import scatter
from plugrad_core.engine import dispatch
from plugrad_core.extend import as_axis, as_int, as_ints, dtypes
from plugrad_core.frontend import conversion, foreign
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor, unary
from plugrad_core.types.errors import InvalidArgumentError


def identity(input: Any, name: str | None = None) -> Tensor:
    """The same values, as a tensor of its own."""
    return unary("Identity", input)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same values, as a constant to every tape."""
    return unary("StopGradient", input)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The elements in another shape. One size may be -1."""
    return raw.Reshape(tensor, shape=shape)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """The axes in the order `perm`, which by default reverses them. It may `conjugate` too."""
    result = raw.Transpose(a, perm=perm)
    return raw.Conj(result) if conjugate and result.dtype.is_complex else result


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Without the given axes of size 1, or all of them."""
    return raw.Squeeze(input, axis=axis)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """With a new axis of size 1."""
    axes = as_ints(axis, "axis")
    return raw.ExpandDims(input, axis=axes[0] if len(axes) == 1 else axes)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeated to fill `shape`, by NumPy's broadcasting rules."""
    return raw.BroadcastTo(input, shape=shape)


def concat(values: Any, axis: Any, name: str | None = None) -> Tensor:
    """The tensors joined along an axis."""
    if type(values) not in (list, tuple):  # These checks take as long as a small op.
        values = [values] if foreign.is_array(values) else listed(values)
    return dispatch.apply("ConcatV2", tuple(values), {"axis": axis})


def stack(values: Any, axis: int = 0, name: str | None = None) -> Tensor:
    """Tensors of one shape joined along a new axis."""
    tensors = listed(values)
    if not tensors and axis == 0:
        return conversion.convert([])
    return dispatch.apply("Pack", tensors, {"axis": axis})


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """The slices along an axis."""
    return raw.Unpack(value, num=num, axis=axis)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """A number of equal parts along an axis, or parts of given sizes, of which one may be -1."""
    value, sizes = conversion.convert(value), num_or_size_splits
    if not isinstance(sizes, list | tuple) and not getattr(sizes, "ndim", 0):
        count, length = as_int(sizes, "num_or_size_splits"), value.shape[as_axis(axis, value.ndim)]
        if count < 1 or length % count:
            raise InvalidArgumentError(
                f"split: axis {axis} of shape {value.shape} has no {count} equal parts."
            )
        sizes = [length // count] * count
    return raw.SplitV(value, size_splits=sizes, axis=axis)


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """The whole tensor repeated along each axis."""
    return raw.Tile(input, multiples=multiples)


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Each slice along `axis` repeated, all equally often or by a count each. No axis flattens."""
    x = conversion.convert(input)
    if axis is None or not x.shape:
        x = reshape(x, [-1])
    axis = as_axis(axis or 0, x.ndim)
    counts, size = as_ints(repeats, "repeats"), x.shape[axis]
    if len(counts) not in (1, size) or min(counts, default=0) < 0:
        raise InvalidArgumentError(
            f"repeat: axis {axis} of shape {x.shape} needs 1 or {size} counts, none negative."
        )
    if len(counts) != 1:
        return gather(x, np.repeat(np.arange(size, dtype=np.int32), counts), axis=axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, counts[0], *after))
    return reshape(copies, (*before, size * counts[0], *after))


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Tensor:
    """Padded by `(before, after)` on each axis. `mode` is CONSTANT, REFLECT or SYMMETRIC."""
    x = conversion.convert(tensor)
    if str(mode).upper() not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise InvalidArgumentError(f"pad: mode is CONSTANT, REFLECT or SYMMETRIC, not {mode!r}.")
    if mode.upper() == "CONSTANT" and type(constant_values) in (int, float) and not constant_values:
        return raw.Pad(x, paddings=paddings)
    plan = dispatch.find_plan("Pad", [x], {"paddings": paddings}, x._type.device)  # Checks them.
    pairs = plan.attrs["paddings"]
    if mode.upper() == "CONSTANT":
        check_scalar(constant_values, "pad: constant_values")
        with on_device_of(x):
            inside = raw.Pad(broadcast_to(True, x.shape), paddings=pairs)
        return where(inside, raw.Pad(x, paddings=pairs), constant_values)
    for axis, (pair, size) in enumerate(zip(pairs, x.shape, strict=True)):
        if any(pair):
            if max(pair) > size - (mode.upper() == "REFLECT"):
                raise InvalidArgumentError(
                    f"pad: axis {axis} of shape {x.shape} is too short to mirror {pair}."
                )
            mirrored: Any = mode.lower()
            x = gather(x, np.pad(np.arange(size, dtype=np.int32), pair, mirrored), axis=axis)
    return x


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reversed along the listed axes."""
    return raw.ReverseV2(tensor, axis=axis)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Shifted along axes, with what falls off the end brought back to the front."""
    return raw.Roll(input, shift=shift, axis=axis)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where `condition` holds, else `y`. With neither, the coordinates at which it holds."""
    if x is None and y is None:
        return raw.Where(condition)
    if x is None or y is None:
        raise InvalidArgumentError("where takes both x and y, or neither.")
    return dispatch.apply("SelectV2", (condition, x, y), {})


def _as_indices(indices: Any) -> Any:
    """An empty list would otherwise be taken for floats."""
    empty = isinstance(indices, list | tuple | range) and not len(indices)
    return np.zeros(0, np.int32) if empty else indices


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices at `indices` along `axis`. An index that is negative or too large is an error."""
    return raw.GatherV2(params, _as_indices(indices), axis=axis, batch_dims=batch_dims)


def gather_nd(params: Any, indices: Any, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """The slices at the coordinates in the last axis of `indices`."""
    return raw.GatherNd(params, indices, batch_dims=batch_dims)


def tensor_scatter_nd_add(
    tensor: Any,
    indices: Any,
    updates: Any,
    name: str | None = None,
    *,
    bad_indices_policy: str = "",
) -> Tensor:
    """`tensor` with `updates` added at the coordinates in the last axis of `indices`."""
    return scatter("TensorScatterAdd", tensor, indices, updates, bad_indices_policy)


def boolean_mask(
    tensor: Any, mask: Any, axis: int | None = None, name: str | None = None
) -> Tensor:
    """The entries where `mask` is true, or not 0. The mask covers the axes from `axis` on."""
    x = conversion.convert(tensor)
    with on_device_of(mask, x):
        mask = cast(mask, dtypes.bool)
    if not axis or not (start := as_axis(axis, x.ndim)):
        return raw.BooleanMask(x, mask)
    rank = mask.ndim
    others = [*range(start), *range(start + rank, x.ndim)]
    picked = raw.BooleanMask(transpose(x, [*range(start, start + rank), *others]), mask)
    return transpose(picked, [*range(1, start + 1), 0, *range(start + 1, picked.ndim)])
