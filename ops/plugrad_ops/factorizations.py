"""Ops that factorize square matrices. A device with no kernel for them leaves that to the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, broadcast_shapes, unbroadcast
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import all_batched, define, filled, move_axis, parse, require, reshape


def _square(matrix: Spec, **attrs: Any) -> Spec:
    shape = matrix.shape
    require(len(shape) >= 2 and shape[-1] == shape[-2], "it needs square matrices.")
    return matrix


def _one_each(matrix: Spec) -> Spec:
    return Spec(_square(matrix).shape[:-2], matrix.dtype)


def _solution(matrix: Spec, rhs: Spec, **attrs: Any) -> Spec:
    size = _square(matrix).shape[-1]
    require(
        len(rhs.shape) >= 2 and rhs.shape[-2] == size,
        f"rhs needs the shape (..., {size}, columns). For a vector use rhs[..., None].",
    )
    return Spec((*broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]), *rhs.shape[-2:]), rhs.dtype)


def _near_identity(s: Sampler, *batch: int, size: int) -> Any:
    """Its diagonal dominates, so at any size it is well conditioned and its determinant near 1."""
    noise = s.values(*batch, size, size)
    return (np.eye(size) + noise.astype(np.float64) / (4 * max(size, 1))).astype(noise.dtype)


def _small_batch(s: Sampler) -> Any:
    """Each matrix is a call of LAPACK, so their number has a limit."""
    return _near_identity(s, min(s.m, 300), size=3)


def _matrix_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [Sample(_near_identity(s, size=s.n)), Sample(_small_batch(s), **attrs)]


def _solve_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [
        Sample(_near_identity(s, size=s.n), s.values(s.n, s.m)),
        Sample(_small_batch(s), s.values(2, 1, 3, 2), adjoint=True),
        Sample(_near_identity(s, size=s.n), s.values(2, s.n, 1), **attrs),
    ]


def factorization(heading: str, **fields: Any) -> None:
    """Register an op of matrices, whose other axes broadcast."""

    def batch(inputs: list[Tensor], batched: list[bool], **attrs: Any) -> Any:
        rank = max(x.ndim - has for x, has in zip(inputs, batched, strict=True))
        aligned = [
            reshape(x, len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:]) if has else x
            for x, has in zip(inputs, batched, strict=True)
        ]
        return getattr(raw, parse(heading)[0])(*aligned, **attrs)

    fields = {
        "infer": _square,
        "normalize": lambda *specs, **flags: {key: bool(flag) for key, flag in flags.items()},
        "samples": _matrix_samples,
        "batch": batch,
        **fields,
    }
    define(heading, on_host=True, wide=True, **fields)


def _transposed(x: Tensor) -> Tensor:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def _solve_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor]:
    (matrix, rhs), (solution,), adjoint = op.inputs, op.outputs, op.get_attr("adjoint")
    for_rhs = getattr(raw, op.name)(matrix, g, **{**op.attrs, "adjoint": not adjoint})
    for_matrix = None
    if op.needs[0]:
        left, right = (solution, for_rhs) if adjoint else (for_rhs, solution)
        for_matrix = -unbroadcast(raw.MatMul(left, right, transpose_b=True), matrix.shape)
        if "lower" in op.attrs:
            lower, upper = (-1, 0) if op.get_attr("lower") else (0, -1)
            for_matrix = raw.MatrixBandPart(for_matrix, num_lower=lower, num_upper=upper)
    return for_matrix, unbroadcast(for_rhs, rhs.shape)


_SOLVE_READS = {"matrix": ["matrix", "outputs"], "rhs": ["matrix"]}
factorization(
    "MatrixSolve(matrix, rhs): The x for which `matrix @ x` is `rhs`. A singular matrix is an "
    "error.",
    attrs={"adjoint": False},
    infer=_solution,
    gradient=_solve_gradient,
    reads=_SOLVE_READS,
    samples=_solve_samples,
)
factorization(
    "MatrixTriangularSolve(matrix, rhs): Like MatrixSolve, for one triangle of `matrix`. The "
    "other is not read.",
    attrs={"lower": True, "adjoint": False},
    infer=_solution,
    gradient=_solve_gradient,
    reads=_SOLVE_READS,
    samples=lambda s: _solve_samples(s, lower=False),
)


def _inverse_gradient(op: Record, g: Tensor) -> Any:
    (inverse,) = op.outputs
    result = -raw.MatMul(inverse, raw.MatMul(g, inverse, transpose_b=True), transpose_a=True)
    return _transposed(result) if op.get_attr("adjoint") else result


factorization(
    "MatrixInverse(input): The inverse. A singular matrix is an error.",
    attrs={"adjoint": False},
    gradient=_inverse_gradient,
    reads=["outputs"],
    samples=lambda s: _matrix_samples(s, adjoint=True),
)
factorization(
    "MatrixDeterminant(input): The determinant.",
    infer=_one_each,
    gradient=lambda op, g: g[..., None, None] * raw.MatrixCofactors(op.inputs[0]),
    reads=["input"],
)


def _log_determinant_gradient(op: Record, _: Tensor, g: Tensor) -> Any:
    """A singular matrix has none. It gets NaN, so that the rest of its batch still gets theirs."""
    (x,), singular = op.inputs, (op.outputs[0] == 0)[..., None, None]
    identity = raw.MatrixDiag(filled(1, x.shape[-1:], x.dtype))
    inverse = raw.MatrixInverse(raw.SelectV2(singular, identity, x))
    return g[..., None, None] * raw.SelectV2(singular, np.nan, _transposed(inverse))


factorization(
    "LogMatrixDeterminant(input): The determinant's sign, and the logarithm of its absolute value.",
    infer=lambda matrix: [_one_each(matrix)] * 2,
    gradient=_log_determinant_gradient,
    reads=["input", "outputs"],
)


def _cofactors_infer(matrix: Spec, *directions: Spec) -> Spec:
    require(
        all(each.shape == matrix.shape for each in directions),
        "each direction must have the shape of the matrices.",
    )
    return _square(matrix)


def _cofactors_gradient(op: Record, g: Tensor) -> Sequence[Tensor | None]:
    """A derivative of the determinant is symmetric in its directions, and `g` is one more."""
    matrix, *directions = op.inputs
    others = [directions, *(directions[:i] + directions[i + 1 :] for i in range(len(directions)))]
    return [
        raw.MatrixCofactors(matrix, *kept, g) if need else None
        for kept, need in zip(others, op.needs, strict=True)
    ]


factorization(
    "MatrixCofactors(matrix, *directions): The determinant's gradient, differentiated along each "
    "direction. The matrix may be singular.",
    infer=_cofactors_infer,
    gradient=_cofactors_gradient,
    reads=["inputs"],
    batch=lambda inputs, batched: raw.MatrixCofactors(*all_batched(inputs, batched)),
    samples=lambda s: [
        Sample(_near_identity(s, size=s.n)),
        Sample(_small_batch(s), _small_batch(s)),
    ],
)


def _lower_half(x: Tensor) -> Any:
    """The lower triangle, with half of the diagonal."""
    diagonal = raw.MatrixBandPart(x, num_lower=0, num_upper=0)
    return raw.MatrixBandPart(x, num_lower=-1, num_upper=0) - 0.5 * diagonal


def _cholesky_vjp(factor: Tensor, g: Tensor) -> Any:
    middle = _lower_half(raw.MatMul(factor, g, transpose_a=True))
    middle += _transposed(middle)
    for _ in range(2):
        middle = _transposed(raw.MatrixTriangularSolve(factor, middle, adjoint=True))
    return _lower_half(middle)


factorization(
    "Cholesky(input): The lower triangular L for which `L @ transpose(L)` has the input's lower "
    "triangle. A matrix that is not positive definite is an error.",
    gradient=lambda op, g: _cholesky_vjp(op.outputs[0], g),
    reads=["outputs"],
)


def _cholesky_or_nan_gradient(op: Record, g: Tensor) -> Any:
    """A failed factor gets zero if its upstream gradient is zero, and else NaN.

    The identity stands in for it, so that no NaN enters the arithmetic of a higher derivative.
    """
    (factor,), whole = op.outputs, {"axis": (-2, -1), "keep_dims": True}
    failed = raw.Any(raw.IsNan(factor), **whole)
    identity = raw.MatrixDiag(filled(1, factor.shape[-1:], factor.dtype))
    result = _cholesky_vjp(raw.SelectV2(failed, identity, factor), raw.SelectV2(failed, 0, g))
    return raw.SelectV2(failed & raw.Any(g != 0, **whole), np.nan, result)


def _cholesky_or_nan_samples(s: Sampler) -> list[Sample]:
    """Some matrices fail, except in float64: finite differences, which run there, need numbers."""
    mixed = _small_batch(s)
    mixed[1::2, -1, -1] *= -1
    return _matrix_samples(s) + [Sample(mixed)] * (s.dtype != "float64")


factorization(
    "CholeskyOrNan(input): Like Cholesky, but the factor of a matrix that is not positive definite "
    "is all NaN.",
    gradient=_cholesky_or_nan_gradient,
    reads=["outputs"],
    samples=_cholesky_or_nan_samples,
)
