"""Ops that give a tensor's elements another shape or order."""

import math
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Spec,
    Tensor,
    as_axes,
    as_axis,
    as_ints,
    broadcast_shapes,
    unbroadcast,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.define import EVERY_DTYPE, define, require
from plugrad_ops.measures import BY_HEAD, ROWS, TOKENS, WIDTH, no_flops
from plugrad_ops.tensors import narrow, reshape

Shape = tuple[int, ...]


def movement(heading: str, **fields: Any) -> None:
    """Register an op that only moves elements, so it is linear and takes every dtype."""
    define(heading, family="linear", dtypes=EVERY_DTYPE, **fields)


def as_shape(shape: Any) -> Shape:
    sizes = as_ints(shape, "the shape")
    require(all(size >= 0 for size in sizes), f"the shape {sizes} has a negative size.")
    return sizes


def with_size(shape: Sequence[int], axis: int, *size: int) -> Shape:
    """`shape` with another size at `axis`, or without that axis."""
    return (*shape[:axis], *size, *shape[axis + 1 :])


def reduced_shape(shape: Sequence[int], axes: Sequence[int], keep_dims: bool = True) -> Shape:
    """`shape` with 1 for each of `axes`, or else without them."""
    return tuple([1 if i in axes else n for i, n in enumerate(shape) if keep_dims or i not in axes])


def _reshape_back(op: Record, g: Tensor) -> Tensor:
    return reshape(g, *op.inputs[0].shape)


def _reshape_attrs(tensor: Spec, shape: Any) -> dict[str, Any]:
    sizes, total = as_ints(shape, "the shape"), math.prod(tensor.shape)
    known = math.prod(as_shape([size for size in sizes if size != -1]))
    require(sizes.count(-1) <= 1, f"only one size of {sizes} can be -1.")
    if -1 in sizes and not known:  # As in TensorFlow, the empty axes are set aside.
        known = math.prod(size for size in sizes if size > 0)
        total = math.prod(size for size in tensor.shape if size)
    filled = tuple(total // known if size == -1 else size for size in sizes)
    require(
        math.prod(filled) == math.prod(tensor.shape),
        f"{math.prod(tensor.shape)} elements do not fill the shape {sizes}.",
    )
    return {"shape": filled}


movement(
    "Reshape(tensor): The elements, in row-major order, in another shape.",
    attrs={"shape": REQUIRED},
    attr_docs=attributes.SHAPE,
    normalize=_reshape_attrs,
    infer=lambda tensor, shape: Spec(shape, tensor.dtype),
    gradient=_reshape_back,
    batch=lambda inputs, batched, shape: reshape(inputs[0], len(inputs[0]), *shape),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), shape=(s.n, s.m)),
        Sample(s.values(s.m, 2, s.n), shape=(-1,)),
        Sample(s.values(1, 1), shape=()),
    ],
    primitive=True,
    flops=no_flops,
    sizes={"bert": lambda s: Sample(s.values(TOKENS, WIDTH), shape=BY_HEAD)},
)


def _expanded(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


movement(
    "ExpandDims(input): Inserts an axis of size 1.",
    attrs={"axis": REQUIRED},
    attr_docs=attributes.NEW_AXIS,
    normalize=lambda x, axis: {"axis": as_axis(axis, len(x.shape) + 1)},
    infer=lambda x, axis: Spec(_expanded(x.shape, axis), x.dtype),
    decomposition=lambda x, axis: reshape(x, *_expanded(x.shape, axis)),
    gradient=_reshape_back,
    samples=lambda s: [Sample(s.values(s.m, s.n), axis=1), Sample(s.values(), axis=-1)],
)


def _squeeze_attrs(x: Spec, axis: Any) -> dict[str, Any]:
    if axis is None or not as_ints(axis, "axis"):
        return {"axis": tuple(i for i, size in enumerate(x.shape) if size == 1)}
    axes = as_axes(axis, len(x.shape))
    require(all(x.shape[i] == 1 for i in axes), f"axis {axis} does not have size 1.")
    return {"axis": axes}


movement(
    "Squeeze(input): Removes axes of size 1.",
    attrs={"axis": None},
    attr_docs=attributes.AXES,
    normalize=_squeeze_attrs,
    infer=lambda x, axis: Spec(reduced_shape(x.shape, axis, False), x.dtype),
    decomposition=lambda x, axis: reshape(x, *reduced_shape(x.shape, axis, False)),
    gradient=_reshape_back,
    samples=lambda s: [Sample(s.values(s.m, 1, s.n), axis=1), Sample(s.values(1, s.n, 1))],
)


def _transpose_attrs(x: Spec, perm: Any) -> dict[str, Any]:
    rank = len(x.shape)
    if perm is None:
        return {"perm": tuple(reversed(range(rank)))}
    order = tuple(as_axis(axis, rank) for axis in as_ints(perm, "perm"))
    require(sorted(order) == list(range(rank)), f"perm {perm} must name each axis once.")
    return {"perm": order}


def _transpose_gradient(op: Record, g: Tensor) -> Any:
    perm = op.get_attr("perm")
    return raw.Transpose(g, perm=tuple(map(perm.index, range(len(perm)))))


movement(
    "Transpose(x): Reorders the axes: axis i of the result is axis `perm[i]`.",
    attrs={"perm": None},
    attr_docs={"perm": "tuple of ints: each axis once, with none negative."},
    normalize=_transpose_attrs,
    infer=lambda x, perm: Spec(tuple(x.shape[axis] for axis in perm), x.dtype),
    gradient=_transpose_gradient,
    batch=lambda inputs, batched, perm: raw.Transpose(*inputs, perm=(0, *(i + 1 for i in perm))),
    samples=lambda s: [
        Sample(s.values(s.m, s.n)),
        Sample(s.values(2, s.m, s.n), perm=(2, 0, 1)),
        Sample(s.values()),
    ],
    primitive=True,
    flops=no_flops,
    sizes={"bert": lambda s: Sample(s.values(*BY_HEAD), perm=(0, 2, 1, 3))},
)


def _broadcast_infer(x: Spec, shape: Shape) -> Spec:
    require(broadcast_shapes(x.shape, shape) == shape, f"it does not broadcast to {shape}.")
    return Spec(shape, x.dtype)


def _broadcast_batch(inputs: list[Tensor], batched: list[bool], shape: Shape) -> Any:
    (x,) = inputs
    aligned = reshape(x, len(x), *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:])
    return raw.BroadcastTo(aligned, shape=(len(x), *shape))


movement(
    "BroadcastTo(input): Repeats along new leading axes and along axes of size 1.",
    attrs={"shape": REQUIRED},
    attr_docs=attributes.SHAPE,
    normalize=lambda x, shape: {"shape": as_shape(shape)},
    infer=_broadcast_infer,
    traits=["broadcast"],
    gradient=lambda op, g: unbroadcast(g, op.inputs[0].shape),
    batch=_broadcast_batch,
    samples=lambda s: [
        Sample(s.values(s.n), shape=(s.m, s.n)),
        Sample(s.values(s.m, 1), shape=(2, s.m, s.n)),
        Sample(s.values(), shape=(s.n,)),
    ],
    primitive=True,
    flops=no_flops,
    sizes=ROWS,
)


def _tile_attrs(x: Spec, multiples: Any) -> dict[str, Any]:
    counts = as_shape(multiples)
    require(len(counts) == len(x.shape), f"multiples {counts} needs one count for each axis.")
    return {"multiples": counts}


def _tiled(shape: Shape, multiples: Shape) -> Shape:
    return tuple(map(math.prod, zip(shape, multiples, strict=True)))


def _tile(x: Tensor, multiples: Shape) -> Tensor:
    spaced = reshape(x, *(n for size in x.shape for n in (1, size)))
    copies = [n for pair in zip(multiples, x.shape, strict=True) for n in pair]
    return reshape(raw.BroadcastTo(spaced, shape=copies), *_tiled(x.shape, multiples))


movement(
    "Tile(input): Repeats the whole tensor along each axis.",
    attrs={"multiples": REQUIRED},
    attr_docs={"multiples": "tuple of ints: a count for each axis, not negative."},
    normalize=_tile_attrs,
    infer=lambda x, multiples: Spec(_tiled(x.shape, multiples), x.dtype),
    decomposition=_tile,
    samples=lambda s: [
        Sample(s.values(s.m, s.n), multiples=(2, 1)),
        Sample(s.values(s.n), multiples=(3,)),
    ],
)
movement(
    "ReverseV2(tensor): Reverses along the axes in `axis`.",
    attrs={"axis": REQUIRED},
    attr_docs=attributes.AXES,
    normalize=lambda x, axis: {"axis": as_axes(as_ints(axis, "axis"), len(x.shape))},
    decomposition=lambda x, axis: x[
        tuple(slice(None, None, -1 if i in axis else 1) for i in range(x.ndim))
    ],
    gradient=lambda op, g: raw.ReverseV2(g, **op.attrs),
    samples=lambda s: [Sample(s.values(s.m, s.n), axis=axis) for axis in ((1,), (0, -1))],
)


def _roll_attrs(x: Spec, shift: Any, axis: Any) -> dict[str, Any]:
    shifts, axes = as_ints(shift, "shift"), as_ints(axis, "axis")
    require(len(shifts) == len(axes), "shift and axis must have the same length.")
    return {"shift": shifts, "axis": tuple(as_axis(each, len(x.shape)) for each in axes)}


def _roll(x: Tensor, shift: Shape, axis: Shape) -> Tensor:
    for by, along in zip(shift, axis, strict=True):
        if cut := -by % max(x.shape[along], 1):
            x = raw.ConcatV2(narrow(x, along, cut, None), narrow(x, along, None, cut), axis=along)
    return x


movement(
    "Roll(input): Shifts along axes, and brings what falls off the end back to the front.",
    attrs={"shift": REQUIRED, "axis": REQUIRED},
    attr_docs={
        "shift": "tuple of ints: one for each of `axis`, of any sign and size.",
        "axis": "tuple of ints: not negative, in any order, and perhaps repeated.",
    },
    normalize=_roll_attrs,
    decomposition=_roll,
    gradient=lambda op, g: raw.Roll(
        g, shift=[-by for by in op.get_attr("shift")], axis=op.get_attr("axis")
    ),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), shift=1, axis=0),
        Sample(s.values(s.m, s.n), shift=(-2, 7), axis=(1, 0)),
    ],
)
