"""QR and LU factorizations, and tridiagonal systems."""

from typing import Any

import numpy as np

from plugrad_core.extend import (
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    broadcast_shapes,
    dtypes,
    unbroadcast,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.define import INDEX_DTYPES, require, require_dtype
from plugrad_ops.factorizations import (
    factorization,
    leading_flops,
    matrix_sizes,
    rectangular_samples,
    square,
    well_separated,
)
from plugrad_ops.matrices import (
    adjoint_times,
    identity,
    lower_half,
    over_adjoint,
    padded,
    promoted,
    relative_noise,
    skew,
    times_adjoint,
    total,
    upper_triangle,
)
from plugrad_ops.tensors import conj, filled


def _qr_infer(x: Spec, full_matrices: bool) -> list[Spec]:
    batch, rows, columns = matrix_sizes(x)
    inner = rows if full_matrices else min(rows, columns)
    return [Spec((*batch, rows, inner), x.dtype), Spec((*batch, inner, columns), x.dtype)]


def _through_completion(q: Tensor, g: Tensor, count: int) -> Any:
    """The gradient for the first `count` columns of a square Q, of which the others follow.

    A product of Householder reflections has the further columns [0; I] + (first - [I; 0]) Z*,
    where Z = bottom (top - I)^-1 for the two parts of `first`.
    """
    first, others, for_others = q[..., :count], q[..., count:], g[..., count:]
    top, bottom = first[..., :count, :], first[..., count:, :]
    noise = filled(relative_noise(count, q.dtype), (1, 1), q.dtype.real_dtype)
    z = bottom @ raw.MatrixPseudoInverse(top - identity(count, q.dtype), noise)
    # This is zero for a loss that depends only on the space of the further columns.
    turning = 0.5 * (adjoint_times(others, for_others @ z) - adjoint_times(for_others, others @ z))
    within = others @ turning + raw.ConcatV2(-adjoint_times(z, turning), turning, axis=-2)
    return g[..., :count] - others @ adjoint_times(for_others, first) + within


def _nonsingular(r: Tensor) -> Any:
    """`r` with its zero pivots raised, so that dependent columns get a finite gradient."""
    sizes, diagonal = abs(r), raw.MatrixDiagPart(r)
    noise = raw.Max(sizes, axis=-2) * relative_noise(r.shape[-1], r.dtype)
    largest = raw.Max(sizes, axis=(-2, -1))[..., None]
    pivots = promoted(raw.SelectV2(largest == 0, 1, largest), r)
    return r + raw.MatrixDiag(raw.SelectV2(abs(diagonal) <= noise, pivots, 0))


def _qr_gradient(op: Record, for_q: Tensor | None, for_r: Tensor | None) -> Any:
    (q, r), (rows, columns) = op.outputs, op.inputs[0].shape[-2:]
    count = min(rows, columns)
    if q.shape[-1] > count:
        for_q = None if for_q is None else _through_completion(q, for_q, count)
        for_r = None if for_r is None else for_r[..., :count, :]
        q, r = q[..., :count], r[..., :count, :]
    inside = None if for_q is None else adjoint_times(q, for_q)
    turning = lower_half(skew(total(inside, None if for_r is None else -times_adjoint(for_r, r))))
    moves = q @ turning if for_q is None or rows == count else for_q + q @ (turning - inside)
    result = padded(over_adjoint(moves, _nonsingular(r[..., :count])), 0, columns - count)
    return result if for_r is None else result + q @ for_r


factorization(
    "Qr(input): Orthonormal columns q and an upper triangular r whose product is the input, by "
    "Householder's reflections. With `full_matrices` q is square.",
    attrs={"full_matrices": False},
    attr_docs={"full_matrices": "bool: q is square, and r has the input's shape."},
    infer=_qr_infer,
    gradient=_qr_gradient,
    reads=["outputs"],
    samples=lambda s: rectangular_samples(s, full_matrices=True),
)


def _lu_infer(x: Spec, output_idx_type: dtypes.DType) -> list[Spec]:
    order = Spec(square(x).shape[:-1], output_idx_type)
    require_dtype(order, INDEX_DTYPES, "output_idx_type")
    return [x, order]


def _lu_gradient(op: Record, g: Tensor, _: None) -> Any:
    (packed, order), size = op.outputs, g.shape[-1]
    upper, for_upper = upper_triangle(packed), upper_triangle(g)
    lower = packed - upper + identity(size, g.dtype)
    below = adjoint_times(lower, g - for_upper)
    inner = below - upper_triangle(below - times_adjoint(for_upper, upper))
    result = over_adjoint(raw.MatrixTriangularSolve(lower, inner, adjoint=True), upper)
    rows = raw.Cast(raw.Iota(size=size), DstT=order.dtype)[:, None]
    return raw.Cast(rows == order[..., None, :], DstT=g.dtype) @ result


factorization(
    "Lu(input): The triangles L and U in one matrix, without L's diagonal of ones, and the order "
    "p of rows for which `L @ U` is `input[p]`. A singular matrix is an error.",
    attrs={"output_idx_type": dtypes.int32},
    attr_docs={"output_idx_type": "DType: that of p, int32 or int64."},
    normalize=lambda x, output_idx_type: {"output_idx_type": dtypes.as_dtype(output_idx_type)},
    infer=_lu_infer,
    gradient=_lu_gradient,
    reads=["outputs"],
    samples=lambda s: [
        Sample(np.roll(well_separated(s, 1, s.n, s.n), 1, -2)),
        Sample(well_separated(s, s.m, 3, 3)[:, [1, 0, 2]], output_idx_type=dtypes.int64),
    ],
    flops=leading_flops(2 / 3),
)


def _tridiagonal_infer(diagonals: Spec, rhs: Spec, **attrs: bool) -> Spec:
    (first, count, size), (second, rows, columns) = matrix_sizes(diagonals), matrix_sizes(rhs)
    require(count == 3, "the diagonals need the shape (..., 3, size).")
    require(rows == size, f"rhs needs {size} rows, as the diagonals have {size} elements.")
    return Spec((*broadcast_shapes(first, second), rows, columns), rhs.dtype)


def _tridiagonal_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor]:
    (diagonals, rhs), (solution,), flipped = op.inputs, op.outputs, op.get_attr("adjoint")
    for_rhs = raw.TridiagonalSolve(diagonals, g, **{**op.attrs, "adjoint": not flipped})
    for_diagonals = None
    if op.needs[0]:
        left, right = (solution, conj(for_rhs)) if flipped else (for_rhs, conj(solution))
        corner = min(g.shape[-2], 1)
        above = padded(raw.Sum(left[..., :-1, :] * right[..., 1:, :], axis=-1), 0, corner)
        below = padded(raw.Sum(left[..., 1:, :] * right[..., :-1, :], axis=-1), corner, 0)
        stacked = raw.Pack(above, raw.Sum(left * right, axis=-1), below, axis=-2)
        for_diagonals = -unbroadcast(stacked, diagonals.shape)
    return for_diagonals, unbroadcast(for_rhs, rhs.shape)


def _tridiagonal_samples(s: Sampler) -> list[Sample]:
    def dominant(*batch: int, size: int) -> Any:
        return s.values(*batch, 3, size) / np.float64(8) + [[0], [2], [0]]

    return [
        Sample(dominant(1, size=s.n), s.values(s.n, 2)),
        Sample(dominant(s.m, size=3), s.values(2, 1, 3, 1), adjoint=True),
        Sample(dominant(2, size=s.n), s.values(2, s.n, 1), perturb_singular=True),
    ]


factorization(
    "TridiagonalSolve(diagonals, rhs): Like MatrixSolve, for the matrix whose row i holds "
    "`diagonals[::-1, i]` around its diagonal. `perturb_singular` raises pivots that are only "
    "rounding.",
    attrs={"adjoint": False, "perturb_singular": False},
    attr_docs={
        **attributes.ADJOINT,
        "perturb_singular": "bool: a pivot that is only rounding is raised, and is no error.",
    },
    infer=_tridiagonal_infer,
    gradient=_tridiagonal_gradient,
    reads={"diagonals": ["diagonals", "outputs"], "rhs": ["diagonals"]},
    samples=_tridiagonal_samples,
)
