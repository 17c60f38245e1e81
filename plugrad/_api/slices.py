"""Slices that are given by vectors, in place of Python's syntax."""

# mypy: disable-error-code="no-any-return"
import builtins
from typing import Any

from plugrad._api.arguments import on_device_of
from plugrad._api.indices import as_indices
from plugrad_core.extend import Tensor, as_axis, as_int, as_ints
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, OutOfRangeError
from plugrad_ops.indexing import in_range
from plugrad_ops.tensors import permuted


def _entries(vector: Any, what: str) -> list[Any]:
    """The entries as ints, except for those that are tensors, which are not read."""
    if not isinstance(vector, Operand | list | tuple) or getattr(vector, "ndim", 1) != 1:
        return [*as_ints(vector, what)]
    return [
        each if isinstance(each, Operand) and not each.shape else as_int(each, f"Each of {what}")
        for each in vector
    ]


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of `size` that starts at `begin`. A size of -1 takes the rest of its axis.

    The block must lie inside. Where the size is not -1, `begin` may be computed in a `function`.
    """
    with on_device_of(input_):
        x, starts, sizes = (
            conversion.convert(input_),
            _entries(begin, "begin"),
            as_ints(size, "size"),
        )
        if not len(starts) == len(sizes) == x.ndim:
            raise InvalidArgumentError(
                f"slice: begin and size need one entry for each axis of shape {x.shape}."
            )
        key, moving = [], {}
        for axis, (start, count, length) in enumerate(zip(starts, sizes, x.shape, strict=True)):
            if isinstance(start, Operand) and 0 <= count <= length:
                moving[axis] = in_range(as_indices(start, "begin"), length - count + 1)
                key.append(builtins.slice(None))
                continue
            first = as_int(start, "Each of begin")
            stop = length if count == -1 else first + count
            if not 0 <= first <= stop <= length:
                raise OutOfRangeError(
                    f"slice: {count} elements from {first} on do not lie in axis {axis} of shape "
                    f"{x.shape}."
                )
            key.append(builtins.slice(first, stop))
        x = x[tuple(key)]
        for axis, start in moving.items():
            x = raw.GatherV2(x, start + raw.Iota(size=sizes[axis]), axis=axis)
        return x


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Variable | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_[key]`, where part `i` of the key is `begin[i]:end[i]:strides[i]`.

    Bit `i` of a mask changes that part. `begin_mask` and `end_mask` leave a bound out,
    `ellipsis_mask` makes it `...`, `new_axis_mask` None, and `shrink_axis_mask` just `begin[i]`.
    With `var`, the result's `assign` writes to the same slice of that variable.
    """
    starts, stops = _entries(begin, "begin"), _entries(end, "end")
    steps = (1,) * len(starts) if strides is None else as_ints(strides, "strides")
    if not len(starts) == len(stops) == len(steps):
        raise InvalidArgumentError("strided_slice: begin, end and strides differ in length.")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    parts = []
    for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        no_start, no_stop, ellipsis, new, shrinks = (
            as_int(m, "A mask") >> place & 1 for m in masks
        )
        span = builtins.slice(None if no_start else start, None if no_stop else stop, step)
        parts.append(... if ellipsis else None if new else start if shrinks else span)
    key = tuple(parts)
    result = (input_ if isinstance(input_, Operand) else conversion.convert(input_))[key]
    if var is None:
        return result
    if not isinstance(var, Variable):
        raise ArgumentTypeError(f"strided_slice: var must be a variable, not {var!r:.60}.")
    return var._as_slice(result._operand(), key)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Each sequence with its first `seq_lengths[i]` steps along `seq_axis` reversed.

    `i` runs along `batch_axis`, by default 0. A length beyond the axis is an error.
    """
    with on_device_of(input, seq_lengths):
        x, lengths = conversion.convert(input), as_indices(seq_lengths, "seq_lengths")
        batch = as_axis(batch_axis or 0, x.ndim)
        steps = as_axis(as_int(seq_axis, "seq_axis"), x.ndim)
        if batch == steps or lengths.shape != (x.shape[batch],):
            raise InvalidArgumentError(
                f"reverse_sequence needs two different axes of shape {x.shape}, and a length for "
                f"each sequence. It got axes {steps} and {batch}, and lengths of {lengths.shape}."
            )
        ends, step = in_range(lengths, x.shape[steps] + 1)[:, None], raw.Iota(size=x.shape[steps])
        order = [batch, steps, *(axis for axis in range(x.ndim) if axis not in (batch, steps))]
        sources = raw.SelectV2(step < ends, ends - 1 - step, step)
        flipped = raw.GatherV2(permuted(x, order), sources, batch_dims=1)
        return permuted(flipped, [*map(order.index, range(x.ndim))])
