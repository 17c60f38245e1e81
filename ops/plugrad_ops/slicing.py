"""Ops that cut tensors apart and put them together."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Spec,
    Tensor,
    as_axis,
    as_int,
    as_ints,
    dtypes,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import all_batched, batch_along_axis
from plugrad_ops.define import BUT_STRINGS, NUMERIC, define, require
from plugrad_ops.measures import BATCH, BY_HEAD, IMAGES, TOKENS, WIDTH, no_flops, picked_bytes
from plugrad_ops.shapes import Shape, as_shape, movement, with_size
from plugrad_ops.tensors import cast, filled, move_axis, narrow, permuted, reshape

Ends = tuple[int | None, ...]
_FEW_SLICES = 4  # So many dense gradients cost less than a scatter.
_bounds = itemgetter("begin", "end", "strides")
_SLICE_DOCS = {
    "begin": "tuple of ints: for each axis the first index, in range, or 0 if there is none.",
    "end": "tuple: for each axis the index left out, not negative, or None to go back through 0.",
    "strides": "tuple of ints: for each axis the step, which may be negative but not 0.",
}


def _ranges(shape: Shape, begin: Any, end: Any, strides: Any) -> list[range]:
    strides = as_ints((1,) * len(shape) if strides is None else strides, "strides")
    bounds = [
        [None if bound is None else as_int(bound, "A bound") for bound in side]
        for side in (begin, end)
    ]
    require(
        len(begin) == len(end) == len(strides) == len(shape),
        "begin, end and strides need one entry for each axis.",
    )
    require(0 not in strides, "a stride cannot be zero.")
    return _checked_ranges(shape, bounds[0], bounds[1], strides)


def _checked_ranges(shape: Shape, begin: Any, end: Any, strides: Shape) -> list[range]:
    """`_ranges` for attributes that have been checked, which is most of its time."""
    keys = map(slice, begin, end, strides)
    return [range(size)[key] or range(0) for size, key in zip(shape, keys, strict=True)]


def _slice_attrs(ranges: list[range]) -> dict[str, Any]:
    return {
        "begin": tuple(each.start for each in ranges),
        "end": tuple(each.stop if each.stop >= 0 else None for each in ranges),
        "strides": tuple(each.step for each in ranges),
    }


def _whole_first_axis(begin: Shape, end: Ends, strides: Shape) -> dict[str, Any]:
    return {"begin": (0, *begin), "end": (None, *end), "strides": (1, *strides)}


def _sample_slices() -> list[dict[str, Any]]:
    return [
        {"begin": (1, 0), "end": (None, None), "strides": (1, 2)},
        {"begin": (-1, -1), "end": (None, 0), "strides": (-1, -2)},
        {"begin": (0, 1), "end": (1, -1), "strides": (1, 1)},
    ]


def _slice_gradient(op: Record, g: Tensor) -> Any:
    return raw.StridedSliceGrad(g, shape=tuple(op.inputs[0].shape), **op.attrs)


@lru_cache(maxsize=256)  # It takes several times as long as the concatenation.
def _tiling(shape: Shape, *slices: tuple[Shape, Ends, Shape]) -> tuple[int, Shape] | None:
    """The axis and the order in which `slices` join to give the whole of `shape`, if they do."""
    ranges = [_checked_ranges(shape, *each) for each in slices]
    cut = {axis for own in ranges for axis, size in enumerate(shape) if own[axis] != range(size)}
    if len(cut) != 1:
        return None
    (axis,) = cut
    order = tuple(sorted(range(len(slices)), key=lambda index: ranges[index][axis].start))
    end = 0
    for part in (ranges[index][axis] for index in order):
        if part != range(end, end + len(part)):
            return None
        end += len(part)
    return (axis, order) if end == shape[axis] else None


def _slices_gradient(ops: Sequence[Record], upstream: Sequence[Tensor]) -> Any:
    """Slices that cut a tensor into pieces, as for gates or heads, need no zeros and no sums."""
    shape = tuple(ops[0].inputs[0].shape)
    if tiling := _tiling(shape, *[_bounds(op.attrs) for op in ops]):
        axis, order = tiling
        return raw.ConcatV2(*[upstream[index] for index in order], axis=axis)
    if len(ops) <= _FEW_SLICES:
        return reduce(raw.AddV2, map(_slice_gradient, ops, upstream))
    return _scattered(shape, ops, upstream)


def _scattered(shape: Shape, ops: Sequence[Record], upstream: Sequence[Tensor]) -> Any:
    """Slices that cut the same axes are rows of one table, so one scatter adds them all."""
    groups: dict[Shape, list[tuple[Record, list[range], Tensor]]] = {}
    for op, g in zip(ops, upstream, strict=True):
        ranges = _checked_ranges(shape, *_bounds(op.attrs))
        axes = tuple(axis for axis, size in enumerate(shape) if ranges[axis] != range(size))
        groups.setdefault(axes, []).append((op, [ranges[axis] for axis in axes], g))
    terms = []
    for axes, group in groups.items():
        sizes = [shape[axis] for axis in axes]
        taken = sum(math.prod(g.shape) for _, _, g in group)
        are_large = 8 * taken > len(group) * math.prod(shape)  # Zeros then cost little more.
        if len(group) <= _FEW_SLICES or are_large or math.prod(sizes) > dtypes.int32.max:
            terms += [_slice_gradient(op, g) for op, _, g in group]
            continue
        order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
        rest = [shape[axis] for axis in order[len(axes) :]]
        rows = [_flat_places(ranges, sizes) for _, ranges, _ in group]
        parts = [
            reshape(permuted(g, order), len(own), *rest)
            for own, (_, _, g) in zip(rows, group, strict=True)
        ]
        table = raw.ScatterAddRows(
            raw.ConcatV2(*parts, axis=0), np.concatenate(rows), rows=math.prod(sizes)
        )
        terms.append(permuted(reshape(table, *sizes, *rest), np.argsort(order).tolist()))
    return reduce(raw.AddV2, terms)


def _flat_places(ranges: Sequence[range], sizes: Sequence[int]) -> Any:
    """The row-major positions of a slice's elements."""
    places, *others = [np.arange(r.start, r.stop, r.step, dtype=np.int32) for r in ranges]
    for own, size in zip(others, sizes[1:], strict=True):
        places = (places[:, None] * size + own).ravel()
    return places


movement(
    "StridedSlice(input): `input[tuple(map(slice, begin, end, strides))]`. Kernels see `begin` in "
    "range, and an `end` that is None or not negative.",
    attrs={"begin": REQUIRED, "end": REQUIRED, "strides": None},
    attr_docs=_SLICE_DOCS,
    normalize=lambda x, **attrs: _slice_attrs(_ranges(x.shape, **attrs)),
    infer=lambda x, **attrs: Spec(tuple(map(len, _ranges(x.shape, **attrs))), x.dtype),
    gradient=_slice_gradient,
    joint=_slices_gradient,
    batch=lambda inputs, batched, **attrs: raw.StridedSlice(*inputs, **_whole_first_axis(**attrs)),
    samples=lambda s: [Sample(s.values(s.m, s.n), **attrs) for attrs in _sample_slices()],
    primitive=True,
    flops=no_flops,
    bytes_moved=picked_bytes,
    sizes={
        "gpt2": lambda s: Sample(
            s.values(TOKENS, 3 * WIDTH), begin=(0, WIDTH), end=(TOKENS, 2 * WIDTH)
        )
    },
)


def _into_zeros_infer(dy: Spec, shape: Shape, **attrs: Any) -> Spec:
    sliced = tuple(map(len, _ranges(shape, **attrs)))
    require(sliced == dy.shape, f"the slice has shape {sliced}.")
    return Spec(shape, dy.dtype)


def _into_zeros(dy: Tensor, shape: Shape, **attrs: Any) -> Tensor:
    if dy.dtype not in NUMERIC:  # A scatter adds, which bool and float8 cannot.
        wide = dtypes.int32 if dy.dtype.is_bool else dtypes.float32
        return cast(_into_zeros(cast(dy, wide), shape, **attrs), dy.dtype)
    for axis, places in enumerate(_ranges(shape, **attrs)):
        if places.step == 1 and len(places) < shape[axis]:
            before, after = (
                filled(0, with_size(dy.shape, axis, size), dy.dtype)
                for size in (places.start, shape[axis] - places.stop)
            )
            dy = raw.ConcatV2(before, dy, after, axis=axis)
        elif places.step != 1:
            rows = raw.Iota(size=len(places)) * places.step + places.start
            dy = move_axis(
                raw.ScatterAddRows(move_axis(dy, axis, 0), rows, rows=shape[axis]), 0, axis
            )
    return dy


define(
    "StridedSliceGrad(dy): Zeros of `shape`, with `dy` in the place of a slice.",
    attrs={"shape": REQUIRED, "begin": REQUIRED, "end": REQUIRED, "strides": None},
    attr_docs=attributes.SHAPE | _SLICE_DOCS,
    family="linear",
    dtypes=BUT_STRINGS,
    normalize=lambda dy, shape, **attrs: {
        "shape": as_shape(shape),
        **_slice_attrs(_ranges(as_shape(shape), **attrs)),
    },
    infer=_into_zeros_infer,
    decomposition=_into_zeros,
    gradient=lambda op, g: raw.StridedSlice(
        g, **{k: v for k, v in op.attrs.items() if k != "shape"}
    ),
    batch=lambda inputs, batched, shape, **attrs: raw.StridedSliceGrad(
        *inputs, shape=(len(inputs[0]), *shape), **_whole_first_axis(**attrs)
    ),
    samples=lambda s: [
        Sample(s.values(*map(len, _ranges((s.m, s.n), **attrs))), shape=(s.m, s.n), **attrs)
        for attrs in _sample_slices()
    ],
    flops=no_flops,
    sizes={
        "gpt2": lambda s: Sample(
            s.values(TOKENS, WIDTH),
            shape=(TOKENS, 3 * WIDTH),
            begin=(0, WIDTH),
            end=(TOKENS, 2 * WIDTH),
        )
    },
)


def _pad_attrs(x: Spec, paddings: Any) -> dict[str, Any]:
    pairs = tuple(map(as_shape, paddings.tolist() if hasattr(paddings, "tolist") else paddings))
    require(
        len(pairs) == len(x.shape) and all(len(pair) == 2 for pair in pairs),
        f"paddings {paddings} needs a (before, after) pair for each axis.",
    )
    return {"paddings": pairs}


def _inside(shape: Shape, paddings: tuple[Shape, ...]) -> dict[str, Shape]:
    begin = tuple(before for before, _ in paddings)
    return {"begin": begin, "end": tuple(map(sum, zip(begin, shape, strict=True)))}


def _padded(shape: Shape, paddings: tuple[Shape, ...]) -> Shape:
    return tuple(size + sum(pair) for size, pair in zip(shape, paddings, strict=True))


define(
    "Pad(input): Adds zeros before and after each axis.",
    attrs={"paddings": REQUIRED},
    attr_docs={"paddings": "tuple of pairs: (before, after) for each axis, not negative."},
    family="linear",
    dtypes=BUT_STRINGS,
    normalize=_pad_attrs,
    infer=lambda x, paddings: Spec(_padded(x.shape, paddings), x.dtype),
    decomposition=lambda x, paddings: raw.StridedSliceGrad(
        x, shape=_padded(x.shape, paddings), **_inside(x.shape, paddings)
    ),
    gradient=lambda op, g: raw.StridedSlice(g, **_inside(op.inputs[0].shape, **op.attrs)),
    samples=lambda s: [Sample(s.values(s.m, s.n), paddings=((1, 0), (2, 1)))],
    flops=no_flops,
    sizes={
        "resnet": lambda s: Sample(s.values(*IMAGES), paddings=((0, 0), (1, 1), (1, 1), (0, 0)))
    },
)


def _join_attrs(values: tuple[Spec, ...], axis: Any, new_axes: int) -> dict[str, Any]:
    require(values, "it needs at least one tensor.")
    return {"axis": as_axis(axis, len(values[0].shape) + new_axes)}


def _concat_infer(*values: Spec, axis: int) -> Spec:
    rests = {(len(value.shape), with_size(value.shape, axis)) for value in values}
    require(len(rests) == 1, f"the shapes may differ only along axis {axis}.")
    total = sum(value.shape[axis] for value in values)
    return Spec(with_size(values[0].shape, axis, total), values[0].dtype)


def _concat_gradient(op: Record, g: Tensor) -> Any:
    axis = op.attrs["axis"]
    return tuple(raw.SplitV(g, size_splits=[x.shape[axis] for x in op.inputs], axis=axis))


movement(
    "ConcatV2(*values): Joins tensors along an axis.",
    attrs={"axis": REQUIRED},
    attr_docs=attributes.AXIS,
    normalize=lambda *values, axis: _join_attrs(values, axis, 0),
    infer=_concat_infer,
    gradient=_concat_gradient,
    batch=lambda inputs, batched, axis: raw.ConcatV2(*all_batched(inputs, batched), axis=axis + 1),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.values(s.m, 1), s.values(s.m, s.n), axis=1),
        Sample(s.values(s.m, s.n), s.values(0, s.n), s.values(2, s.n), axis=0),
    ],
    primitive=True,
    flops=no_flops,
    sizes={"gpt2": lambda s: Sample(s.values(*BY_HEAD), s.values(BATCH, 1, *BY_HEAD[2:]), axis=1)},
)


def _split_attrs(value: Spec, size_splits: Any, axis: Any) -> dict[str, Any]:
    axis, sizes = as_axis(axis, len(value.shape)), as_ints(size_splits, "size_splits")
    rest = value.shape[axis] - sum(size for size in sizes if size != -1)
    require(
        sizes
        and min(sizes) >= -1
        and sizes.count(-1) <= 1
        and (rest >= 0 if -1 in sizes else not rest),
        f"the sizes {sizes} do not add up to the {value.shape[axis]} of axis {axis}.",
    )
    return {"axis": axis, "size_splits": tuple(rest if size == -1 else size for size in sizes)}


movement(
    "SplitV(value): Cuts along an axis into parts of the given sizes.",
    attrs={"size_splits": REQUIRED, "axis": 0},
    attr_docs={**attributes.AXIS, "size_splits": "tuple of ints: each part's size, with no -1."},
    normalize=_split_attrs,
    infer=lambda x, size_splits, axis: [
        Spec(with_size(x.shape, axis, n), x.dtype) for n in size_splits
    ],
    decomposition=lambda x, size_splits, axis: [
        narrow(x, axis, *bounds) for bounds in pairwise(accumulate(size_splits, initial=0))
    ],
    gradient=lambda op, *parts: raw.ConcatV2(*parts, axis=op.get_attr("axis")),
    batch=batch_along_axis("SplitV"),
    samples=lambda s: [Sample(s.values(s.m, s.n), size_splits=(s.n // 3, -1), axis=1)],
)


def _pack_infer(*values: Spec, axis: int) -> Spec:
    shape = values[0].shape
    require(all(value.shape == shape for value in values), "the shapes must be equal, not ragged.")
    return Spec((*shape[:axis], len(values), *shape[axis:]), values[0].dtype)


movement(
    "Pack(*values): Stacks tensors of one shape along a new axis.",
    attrs={"axis": 0},
    attr_docs=attributes.NEW_AXIS,
    normalize=lambda *values, axis: _join_attrs(values, axis, 1),
    infer=_pack_infer,
    decomposition=lambda *values, axis: raw.ConcatV2(
        *(raw.ExpandDims(x, axis=axis) for x in values), axis=axis
    ),
    gradient=lambda op, g: raw.Unpack(g, **op.attrs),
    batch=lambda inputs, batched, axis: raw.Pack(*all_batched(inputs, batched), axis=axis + 1),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.values(s.m, s.n), axis=-1),
        Sample(s.values(), s.values(), s.values()),
    ],
)


def _unpack_attrs(value: Spec, num: Any, axis: Any) -> dict[str, Any]:
    axis = as_axis(axis, len(value.shape))
    require(num in (None, value.shape[axis]), f"axis {axis} does not have {num} elements.")
    return {"axis": axis, "num": value.shape[axis]}


def _unpack_gradient(op: Record, *parts: Tensor) -> Any:
    return raw.Pack(*parts, axis=op.get_attr("axis"))


movement(
    "Unpack(value): The slices along an axis, each without that axis.",
    attrs={"num": None, "axis": 0},
    attr_docs={**attributes.AXIS, "num": "int: the size of that axis."},
    normalize=_unpack_attrs,
    infer=lambda x, num, axis: [Spec(with_size(x.shape, axis), x.dtype)] * num,
    decomposition=lambda x, num, axis: [x[(*[slice(None)] * axis, i)] for i in range(num)],
    gradient=_unpack_gradient,
    batch=batch_along_axis("Unpack"),
    samples=lambda s: [Sample(s.values(s.m, 2, s.n), axis=1), Sample(s.values(3))],
)
