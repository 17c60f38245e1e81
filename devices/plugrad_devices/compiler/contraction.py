"""Sums of products: matmuls, and convolutions of any rank with their gradients.

The operands are views, so a window slides over an image without a matrix of patches. The axes of
the result that only the first operand has are a product's rows, the last that only the second has
is its columns, and the others are a batch. `tiles` has the loops.
"""

import math
from collections.abc import Sequence

import numpy as np

from plugrad_devices.compiler import formulas, tiles, values
from plugrad_devices.compiler.affine import Affine, coalesce, row_major
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.formulas import Cut, apply, cast, kept, widened
from plugrad_devices.compiler.values import Template, Value, broadcast, layout, reshape

FEWEST = 3  # Rows and columns. With fewer, most of a tile would be wasted.
_LONG = 1 << 13  # A longer sum may have to be cut into parts.


def contract(
    a: Value, b: Value, axes: Sequence[int], dialect: Dialect, window: bool = False
) -> Value:
    """The sum of `a * b` along `axes`, which stay with one element. The ranks are equal.

    With `window`, the lengths of `axes` are attributes, so that a few terms may be written out.
    """
    shape, dtype = np.broadcast_shapes(a.shape, b.shape), a.dtype
    a, b = widened(a), widened(b)
    free = [axis for axis, size in enumerate(shape) if size > 1 and axis not in axes]
    rows = [axis for axis in free if b.shape[axis] == 1]
    columns = [axis for axis in free if a.shape[axis] == 1][-1:]
    sizes = [math.prod(shape[axis] for axis in each) for each in (rows, columns, axes)]
    strides = layout(b)[1].strides
    if not (dtype.is_floating and math.prod(shape) and min(sizes[:2]) >= FEWEST and sizes[2] > 1):
        reduce = formulas.reduce_window if window else formulas.reduce
        if len(axes) == 1 and strides[axes[0]] == 1:  # The sum is to run along memory.
            order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
            terms = apply("x * y", values.transpose(a, order), values.transpose(b, order))
            total = reduce("+", terms, [len(order) - 1], dialect)
            return cast(reshape(total, kept(shape, axes)), dtype)
        return cast(reduce("+", apply("x * y", a, b), axes, dialect), dtype)
    is_small = window and sizes[0] < sizes[1] and sizes[2] < _LONG
    if is_small and strides[columns[0]] != 1 and not dialect.threads:
        # Only the second operand is packed, and this image's windows are smaller than its filters.
        own = [axis for axis in free if a.shape[axis] == 1]
        axes = sorted(axes, key=lambda axis: -abs(strides[axis]))
        return cast(_product(b, a, own, rows, axes, dialect), dtype)
    results = math.prod(kept(shape, axes))
    wanted = min((1 << 20) // results, 256) if dialect.threads else 16 * (results <= 1 << 16)
    wanted = max(min(wanted, sizes[2] // 512), sizes[2] >> 16)
    if wanted < 4:
        return cast(_product(a, b, rows, columns, axes, dialect), dtype)
    cut = Cut.of(shape, axes, wanted)
    *rows, column = (axis + (axis > cut.axis) for axis in (*rows, *columns))
    parts = [
        _product(x, y, rows, [column], cut.within(axes), dialect)
        for x, y in zip(cut.pieces(a), cut.pieces(b), strict=True)
    ]
    total = formulas.reduce("+", values.concat(parts, cut.axis), cut.across(axes), dialect)
    return cast(reshape(total, kept(shape, axes)), dtype)


def _product(
    a: Value,
    b: Value,
    rows: Sequence[int],
    columns: Sequence[int],
    axes: Sequence[int],
    dialect: Dialect,
) -> Value:
    shape = np.broadcast_shapes(a.shape, b.shape)
    batch = [axis for axis in range(len(shape)) if axis not in (*rows, *columns, *axes)]
    m, n, k = (math.prod(shape[axis] for axis in each) for each in (rows, columns, axes))
    tile = tiles.tile_for(m, n, a.dtype, dialect)
    source, place = layout(
        broadcast(a, tuple([1 if i in columns else s for i, s in enumerate(shape)]))
    )
    b = values.transpose(b, [*batch, *rows, *axes, *columns])
    b = reshape(b, [*b.shape[: len(batch)], k, n])
    panels, own = layout(b)
    *_, down, across = own.strides
    is_near = m <= 8 * tile.rows or abs(down) * b.dtype.size <= 512
    if dialect.threads or (across == 1 and not n % tile.columns and is_near):
        strides = (*own.strides[:-2], across * tile.columns, down, across)
    else:
        panels = _packed(b, tile.columns)
        own, strides = Affine(0, ()), row_major(panels.shape)

    def axes_of(chosen: Sequence[int], *others: tuple[int, ...]) -> tiles.Axes:
        extents, steps = [shape[i] for i in chosen], tuple([place.strides[i] for i in chosen])
        return tiles.Axes(*coalesce(extents, [steps, *others]))

    product = tiles.Product(
        axes_of(batch, strides[:-3]),
        axes_of(rows),
        axes_of(axes),
        n,
        (place.offset, own.offset),
        strides[-3:],
    )
    order = [*batch, *rows, *columns]
    operands = values.flat(source), values.flat(panels)
    task = tiles.task_for(product, tile, a.dtype, dialect)
    result = Template(tuple([shape[axis] for axis in order]), a.dtype, operands, task=task)
    steps = dict(zip(order, row_major(result.shape), strict=True))
    return values.view(result, kept(shape, axes), [steps.get(i, 0) for i in range(len(shape))])


def _packed(b: Value, width: int) -> Value:
    """`b` as panels of `width` columns, each contiguous. The last is filled up with zeros."""
    *batch, k, n = b.shape
    whole, last = n - n % width, len(batch) + 1
    parts = [values.sliced(b, {last: range(whole)})]
    if n % width:
        parts.append(values.pad(values.sliced(b, {last: range(whole, n)}), {last: (0, -n % width)}))
    order = [*range(len(batch)), last, last - 1, last + 1]
    panels = [reshape(part, [*batch, k, part.shape[-1] // width, width]) for part in parts]
    return values.concat([values.transpose(each, order) for each in panels], last - 1)
