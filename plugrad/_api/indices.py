"""Making indices and masks, and checking the arguments that hold them."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api.arguments import at_least, on_device_of
from plugrad._api.bits import saturate_cast
from plugrad._api.creation import cast
from plugrad_core.extend import DType, Tensor, as_ints, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.define import INDEX_DTYPES
from plugrad_ops.indexing import as_index, in_range, require_integers
from plugrad_ops.tensors import filled, reshape


def as_integers(value: Any, what: str) -> Tensor:
    """`value` as a tensor, which must hold integers. An empty list does."""
    x = conversion.convert(value)
    if isinstance(value, list | tuple | range) and not (x.size or x.dtype.is_integer):
        return cast(x, dtypes.int32)
    require_integers(x._type.spec, what)
    return x


def as_indices(value: Any, what: str) -> Tensor:
    """Integers of any dtype as int32 or int64."""
    return as_index(as_integers(value, what))


def index_dtype(dtype: Any, what: str) -> DType:
    """The dtype that the argument `what` asks for positions."""
    if dtypes.as_dtype(dtype) not in INDEX_DTYPES:
        raise ArgumentTypeError(f"{what} must be int32 or int64, not {dtype}.")
    return dtypes.as_dtype(dtype)


def covering_size(*indices: Tensor) -> int:
    """The largest index plus 1, or 0 if there is none. It reads their values."""
    return max(int(each.numpy().max(initial=-1)) for each in indices) + 1


def assert_all(holds: Tensor, problem: str) -> None:
    """Raise `InvalidArgumentError` unless all of `holds` is true, in a replay too."""
    raw.Assert(raw.All(holds), pieces=(problem,))


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """The coordinates of a grid: each vector along an axis of its own, repeated along the others.

    With `indexing="xy"` the first two axes are swapped, and with "ij" they are not.
    """
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f'meshgrid: indexing is "xy" or "ij", not {indexing!r}.')
    with on_device_of(*args):
        vectors = [*map(conversion.convert, args)]
    axes = [*range(len(vectors))]
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].size for axis in axes]
    return [
        raw.BroadcastTo(reshape(x, x.size, *[1] * (len(axes) - 1 - axis)), shape=shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    """A mask with a new last axis of `maxlen`, in which the first `lengths` entries are true.

    Without `maxlen` it is the largest length, which is read.
    """
    with on_device_of(lengths):
        x = conversion.convert(lengths)
        if x.dtype.is_floating:
            x = saturate_cast(raw.Ceil(x) if maxlen is None else x, dtypes.int64)
        x = as_indices(x, "lengths")
        size = max(covering_size(x) - 1, 0) if maxlen is None else at_least(0, maxlen, "maxlen")
        return cast(cast(raw.Iota(size=size), x.dtype) < x[..., None], dtype)


def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates, along a new first axis, of row-major positions in the shape `dims`.

    A position outside the shape is an error, which names its first coordinate.
    """
    sizes = as_ints(dims, "dims")
    if not sizes or min(sizes) < 1 or math.prod(sizes) > dtypes.int64.max:
        raise InvalidArgumentError(
            f"unravel_index: dims must be positive sizes whose product fits int64, not {sizes}."
        )
    with on_device_of(indices):
        given = as_integers(indices, "indices")
        rest, coordinates = as_index(given), []
        if max(sizes) > rest.dtype.max:
            rest = cast(rest, dtypes.int64)
        for size in sizes[:0:-1]:
            rest, coordinate = rest // size, rest % size
            coordinates.append(coordinate)
        # The lookup checks the range, in a table that takes no memory.
        coordinates.append(rest + raw.Gather(filled(0, sizes[:1], rest.dtype), rest))
        return cast(raw.Pack(*reversed(coordinates)), given.dtype)


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """The permutation `y` for which `y[x[i]] == i`. `x` holds each of 0 to `len(x) - 1` once."""
    with on_device_of(x):
        given = as_integers(x, "x")
        if given.ndim != 1:
            raise InvalidArgumentError(f"invert_permutation takes a vector, not {given.shape}.")
        size = len(given)
        places = in_range(given, size)
        counts = raw.ScatterAddRows(filled(1, [size], dtypes.int32), places, rows=size)
        assert_all(counts < 2, "invert_permutation: an entry occurs twice, so x is no permutation.")
        return cast(raw.ScatterAddRows(raw.Iota(size=size), places, rows=size), given.dtype)
