"""Scatters that set, add, multiply, or take a maximum or a minimum."""

import math
from collections.abc import Iterator
from typing import Any

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import EVERY_DTYPE, NUMERIC, REAL, Function, require
from plugrad_ops.indexing import as_table, indexed, points, points_shape, row_samples, row_scatter
from plugrad_ops.precision import in_float32
from plugrad_ops.tensors import cast, filled, reshape


def _powers_of_two_below(limit: int) -> Iterator[int]:
    return (1 << power for power in range(max(limit - 1, 0).bit_length()))


def _sorted_places(indices: Tensor, starts: Tensor) -> Tensor:
    """Where a stable sort puts each index, given the place at which each row's run `starts`.

    It is a radix sort by position, from the highest bit. A group is named by its first place, and
    each round moves the members that have the bit to behind those that lack it.
    """
    count = len(indices)
    places: Tensor = raw.Gather(starts, indices)
    for bit in reversed([*_powers_of_two_below(count)]):
        has_bit = raw.Iota(size=count) // bit % 2
        ahead = raw.ScatterAddRows(1 - has_bit, places, rows=count)
        places += has_bit * raw.Gather(ahead, places)
    return places


def _tree_reduce(
    combine: Function, unit: float, updates: Tensor, indices: Tensor, rows: int
) -> Any:
    """Sorts the updates by row, and folds each run pairwise into its first, in log2(n) rounds."""
    count, rest = math.prod(indices.shape), updates.shape[indices.ndim :]
    indices, column = reshape(indices, count), (count, *[1] * len(rest))
    sizes = raw.ScatterAddRows(filled(1, [count], dtypes.int32), indices, rows=rows)
    starts = raw.Cumsum(sizes, exclusive=True)
    positions = raw.Iota(size=count)
    order = raw.ScatterAddRows(positions, _sorted_places(indices, starts), rows=count)
    x, indices = raw.Gather(reshape(updates, count, *rest), order), raw.Gather(indices, order)
    rank = positions - raw.Gather(starts, indices)
    left = raw.Gather(sizes, indices) - rank
    for step in _powers_of_two_below(count):
        absorbs = reshape((rank % (2 * step) == 0) & (step < left), *column)
        x = combine(x, raw.SelectV2(absorbs, raw.Roll(x, shift=-step, axis=0), unit))
    x = raw.ConcatV2(x, filled(unit, (1, *rest), x.dtype), axis=0)
    return raw.Gather(x, raw.SelectV2(sizes == 0, count, starts))


def _max_rows(updates: Tensor, indices: Tensor, rows: int) -> Any:
    lowest = -math.inf if updates.dtype.is_floating else int(updates.dtype.min)
    return _tree_reduce(raw.Maximum, lowest, updates, indices, rows)


def _mul_rows(updates: Tensor, indices: Tensor, rows: int) -> Any:
    return in_float32(lambda wide: _tree_reduce(raw.Mul, 1, wide, indices, rows))(updates)


def _attains(x: Tensor, extreme: Tensor) -> Tensor:
    return (x == extreme) | raw.IsNan(x)  # type: ignore[no-any-return]


def _per_tie(g: Tensor, ties: Tensor) -> Any:
    return in_float32(lambda wide: wide / cast(raw.Maximum(ties, 1), wide.dtype))(g)


def _max_rows_gradient(op: Record, g: Tensor) -> Any:
    updates, indices = op.inputs
    hit = _attains(updates, raw.Gather(op.outputs[0], indices))
    ties = raw.ScatterAddRows(cast(hit, dtypes.int32), indices, **op.attrs)
    return raw.SelectV2(hit, raw.Gather(_per_tie(g, ties), indices), 0), None


row_scatter(
    "ScatterMaxRows(updates, indices): The maximum of the updates for each of `rows` rows: NaN if "
    "there is one, and -inf or the lowest integer if there is no update. Ties share the gradient.",
    dtypes=REAL,
    decomposition=_max_rows,
    gradient=_max_rows_gradient,
    reads=["updates", "indices", "outputs"],
)


def _factor_samples(s: Sampler) -> list[Sample]:
    """A long product must stay in range."""
    spread = min(1.5, 6 / max(s.m * s.n, 1)) if s.dtype.is_differentiable else 2.0
    return row_samples(s, low=1 - spread, high=1 + spread)


# No rule: the usual one divides by the input, and the decomposition is exact at zeros.
row_scatter(
    "ScatterMulRows(updates, indices): The product of the updates for each of `rows` rows.",
    samples=_factor_samples,
    dtypes=NUMERIC,
    decomposition=_mul_rows,
)


def min_rows(updates: Tensor, indices: Tensor, rows: int) -> Any:
    """Like ScatterMaxRows, for the minimum."""
    dtype = updates.dtype
    mirror = -0.0 if dtype.is_floating else int(dtype.min) + int(dtype.max)  # It cannot overflow.
    return mirror - raw.ScatterMaxRows(mirror - updates, indices, rows=rows)


def _infer(tensor: Spec, indices: Spec, updates: Spec) -> Spec:
    wanted = points_shape(tensor.shape, indices)
    require(updates.shape == wanted, f"updates must have shape {wanted}.")
    return tensor


def _samples(s: Sampler) -> list[Sample]:
    return [
        Sample(s.values(s.m, s.n), points(s, (s.m,), s.m), s.values(s.m, s.n)),
        Sample(s.values(s.m, s.n), points(s, (s.m, s.n), s.n), s.values(s.n)),
    ]


def _tensor_scatter(name: str, effect: str, formula: Function, **fields: Any) -> None:
    """`formula(table, rows, updates)` sees the axes that are indexed as one."""
    indexed(
        f"TensorScatter{name}(tensor, indices, updates): `tensor` with `updates` {effect} at the "
        "coordinates in the last axis of `indices`.",
        infer=_infer,
        decomposition=lambda tensor, indices, updates: reshape(
            formula(*as_table(tensor, indices), updates), *tensor.shape
        ),
        samples=_samples,
        **fields,
    )


def _set(table: Tensor, rows: Tensor, updates: Tensor) -> Any:
    count, rest = math.prod(rows.shape), table.shape[1:]
    if not count:
        return table
    last = raw.ScatterMaxRows(raw.Iota(size=count), reshape(rows, count), rows=len(table))
    chosen = raw.Gather(reshape(updates, count, *rest), raw.Maximum(last, 0))
    return raw.SelectV2(reshape(last < 0, len(table), *[1] * len(rest)), table, chosen)


def _extreme_gradient(op: Record, g: Tensor) -> Any:
    """The old element and the updates that tie for the result share its gradient equally."""
    (tensor, indices, updates), (out,) = op.inputs, op.outputs
    kept, hit = _attains(tensor, out), _attains(updates, raw.GatherNd(out, indices))
    ties = raw.TensorScatterAdd(cast(kept, dtypes.int32), indices, cast(hit, dtypes.int32))
    share = _per_tie(g, ties)
    return raw.SelectV2(kept, share, 0), None, raw.SelectV2(hit, raw.GatherNd(share, indices), 0)


_EXTREME: dict[str, Any] = {
    "family": "other",
    "dtypes": REAL,
    "gradient": _extreme_gradient,
    "reads": ["tensor", "indices", "updates", "outputs"],
}
_tensor_scatter(
    "Add",
    "added",
    lambda x, rows, updates: x + raw.ScatterAddRows(updates, rows, rows=len(x)),
    dtypes=NUMERIC,
    gradient=lambda op, g: (g, None, raw.GatherNd(g, op.inputs[1]) if op.needs[2] else None),
    reads=["indices"],
)
_tensor_scatter(
    "Sub",
    "subtracted",
    lambda x, rows, updates: x - raw.ScatterAddRows(updates, rows, rows=len(x)),
    dtypes=NUMERIC,
)
_tensor_scatter("Update", "written, in order,", _set, dtypes=EVERY_DTYPE)
_tensor_scatter(
    "Max",
    "taken where they are larger,",
    lambda x, rows, updates: raw.Maximum(x, raw.ScatterMaxRows(updates, rows, rows=len(x))),
    **_EXTREME,
)
_tensor_scatter(
    "Min",
    "taken where they are smaller,",
    lambda x, rows, updates: raw.Minimum(x, min_rows(updates, rows, len(x))),
    **_EXTREME,
)
