"""Solving, inverting, determinants and Cholesky's factor, and what all factorizations share.

A device with no kernel for one leaves it to the host.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad_core.extend import (
    Call,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    broadcast_shapes,
    unbroadcast,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import all_batched, batch_broadcasting
from plugrad_ops.define import INEXACT, Function, as_flags, define, parse, require
from plugrad_ops.matrices import adjoint, adjoint_times, identity, lower_half, real, times_adjoint
from plugrad_ops.measures import elements
from plugrad_ops.tensors import conj


def matrix_sizes(matrix: Spec) -> tuple[tuple[int, ...], int, int]:
    """The shape of the batch, and the numbers of rows and columns."""
    require(len(matrix.shape) >= 2, "it needs matrices, which have two or more axes.")
    *batch, rows, columns = matrix.shape
    return tuple(batch), rows, columns


def square(matrix: Spec, **attrs: Any) -> Spec:
    shape = matrix.shape
    require(len(shape) >= 2 and shape[-1] == shape[-2], "it needs square matrices.")
    return matrix


def _scalar_per_matrix(matrix: Spec) -> Spec:
    return Spec(square(matrix).shape[:-2], matrix.dtype)


def _solution(matrix: Spec, rhs: Spec, **attrs: Any) -> Spec:
    size = square(matrix).shape[-1]
    require(
        len(rhs.shape) >= 2 and rhs.shape[-2] == size,
        f"rhs needs the shape (..., {size}, columns). For a vector use rhs[..., None].",
    )
    return Spec((*broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]), *rhs.shape[-2:]), rhs.dtype)


def near_identity(s: Sampler, *batch: int, size: int) -> Any:
    """Its diagonal dominates, so at any size it is well conditioned and its determinant near 1."""
    noise = s.values(*batch, size, size)
    return (np.eye(size) + noise / np.float64(4 * max(size, 1))).astype(noise.dtype)


def small_batch(s: Sampler) -> Any:
    """Each matrix is a call of LAPACK, so their number has a limit."""
    return near_identity(s, min(s.m, 300), size=3)


def well_separated(s: Sampler, batch: int, rows: int, columns: int) -> Any:
    """Nearly diagonal matrices, whose eigenvalues and singular values are far apart.

    Rounding then changes neither the order of their vectors nor a pivot. The more values there
    are, the closer they lie, so the size has a limit.
    """
    noise = s.values(min(batch, 300), min(rows, 40), min(columns, 40))
    rows, columns = noise.shape[1:]
    diagonal = np.eye(rows, columns) * np.arange(1, columns + 1)
    return (diagonal + noise / np.float64(4 * max(rows, columns, 1))).astype(noise.dtype)


def rectangular_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [
        Sample(well_separated(s, 1, s.m, s.n)),
        Sample(well_separated(s, 1, s.n, s.m), **attrs),
        Sample(well_separated(s, s.m, 3, 2)),
    ]


def matrix_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [Sample(near_identity(s, size=s.n)), Sample(small_batch(s), **attrs)]


def _solve_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [
        Sample(near_identity(s, size=s.n), s.values(s.n, s.m)),
        Sample(small_batch(s), s.values(2, 1, 3, 2), adjoint=True),
        Sample(near_identity(s, size=s.n), s.values(2, s.n, 1), **attrs),
    ]


def leading_flops(cubic: float, quadratic: float = 0) -> Callable[[Call], float]:
    """LAPACK's counts: `cubic` n**3 for each matrix, and `quadratic` n**2 for each solution."""
    return lambda call: (
        call.inputs[0].shape[-1]
        * (cubic * elements(call.inputs[0]) + quadratic * elements(call.outputs[0]))
    )


def factorization(heading: str, **fields: Any) -> None:
    """Register an op of matrices, whose other axes broadcast."""
    fields = {
        "dtypes": INEXACT,
        "infer": square,
        "normalize": as_flags,
        "samples": matrix_samples,
        "batch": batch_broadcasting(parse(heading)[0]),
        **fields,
    }
    define(heading, on_host=True, wide=True, **fields)


def _solve_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor]:
    (matrix, rhs), (solution,), flipped = op.inputs, op.outputs, op.get_attr("adjoint")
    for_rhs = getattr(raw, op.name)(matrix, g, **{**op.attrs, "adjoint": not flipped})
    for_matrix = None
    if op.needs[0]:
        left, right = (solution, for_rhs) if flipped else (for_rhs, solution)
        for_matrix = -unbroadcast(times_adjoint(left, right), matrix.shape)
        if "lower" in op.attrs:
            lower, upper = (-1, 0) if op.get_attr("lower") else (0, -1)
            for_matrix = raw.MatrixBandPart(for_matrix, num_lower=lower, num_upper=upper)
    return for_matrix, unbroadcast(for_rhs, rhs.shape)


_SOLVE_READS = {"matrix": ["matrix", "outputs"], "rhs": ["matrix"]}
factorization(
    "MatrixSolve(matrix, rhs): The x for which `matrix @ x` is `rhs`. A singular matrix is an "
    "error.",
    attrs={"adjoint": False},
    attr_docs=attributes.ADJOINT,
    infer=_solution,
    gradient=_solve_gradient,
    reads=_SOLVE_READS,
    samples=_solve_samples,
    flops=leading_flops(2 / 3, 2),
)
factorization(
    "MatrixTriangularSolve(matrix, rhs): Like MatrixSolve, for one triangle of `matrix`. The "
    "other is not read.",
    attrs={"lower": True, "adjoint": False},
    attr_docs={
        **attributes.ADJOINT,
        "lower": "bool: the lower triangle is read, and else the upper.",
    },
    infer=_solution,
    gradient=_solve_gradient,
    reads=_SOLVE_READS,
    samples=lambda s: _solve_samples(s, lower=False),
    flops=leading_flops(0, 1),
)


def _inverse_gradient(op: Record, g: Tensor) -> Any:
    (inverse,) = op.outputs
    result = -adjoint_times(inverse, times_adjoint(g, inverse))
    return adjoint(result) if op.get_attr("adjoint") else result


factorization(
    "MatrixInverse(input): The inverse. A singular matrix is an error.",
    attrs={"adjoint": False},
    attr_docs=attributes.ADJOINT,
    gradient=_inverse_gradient,
    reads=["outputs"],
    samples=lambda s: matrix_samples(s, adjoint=True),
    flops=leading_flops(2),
)
factorization(
    "MatrixDeterminant(input): The determinant.",
    infer=_scalar_per_matrix,
    gradient=lambda op, g: g[..., None, None] * raw.MatrixCofactors(op.inputs[0]),
    reads=["input"],
    holomorphic=True,
    flops=leading_flops(2 / 3),
)


def _log_determinant_gradient(op: Record, for_sign: Tensor, g: Tensor) -> Any:
    """A singular matrix has none. It gets NaN, so that the rest of its batch still gets theirs."""
    (x,), (sign, _) = op.inputs, op.outputs
    if x.dtype.is_complex:  # The sign then turns with the determinant.
        g = raw.Complex(real(g), raw.Imag(conj(sign) * for_sign))
    singular = (sign == 0)[..., None, None]
    inverse = raw.MatrixInverse(raw.SelectV2(singular, identity(x.shape[-1], x.dtype), x))
    return g[..., None, None] * raw.SelectV2(singular, np.nan, adjoint(inverse))


factorization(
    "LogMatrixDeterminant(input): The determinant's sign, and the logarithm of its absolute value.",
    infer=lambda matrix: [_scalar_per_matrix(matrix)] * 2,
    gradient=_log_determinant_gradient,
    reads=["input", "outputs"],
    flops=leading_flops(2 / 3),
)


def with_directions(matrix: Spec, *directions: Spec) -> Spec:
    require(
        all(each.shape == matrix.shape for each in directions),
        "each direction must have the shape of the matrices.",
    )
    return square(matrix)


def derivative_vjp(
    derivative: Function, inputs: Sequence[Tensor], g: Tensor, needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of a derivative. It is symmetric in its directions, and `g` is one more."""
    matrix, *directions = inputs
    others = [directions, *(directions[:i] + directions[i + 1 :] for i in range(len(directions)))]
    return [
        derivative(matrix, *kept, g) if need else None
        for kept, need in zip(others, needs, strict=True)
    ]


factorization(
    "MatrixCofactors(matrix, *directions): The determinant's gradient, differentiated along each "
    "direction. The matrix may be singular.",
    infer=with_directions,
    gradient=lambda op, g: derivative_vjp(raw.MatrixCofactors, op.inputs, g, op.needs),
    reads=["inputs"],
    holomorphic=True,
    batch=lambda inputs, batched: raw.MatrixCofactors(*all_batched(inputs, batched)),
    samples=lambda s: [
        Sample(near_identity(s, size=s.n)),
        Sample(small_batch(s), small_batch(s)),
    ],
)


def _cholesky_vjp(factor: Tensor, g: Tensor) -> Any:
    middle = lower_half(adjoint_times(factor, g))
    middle += adjoint(middle)
    for _ in range(2):
        middle = adjoint(raw.MatrixTriangularSolve(factor, middle, adjoint=True))
    return lower_half(middle)


factorization(
    "Cholesky(input): The lower triangular L for which `L @ adjoint(L)` has the input's lower "
    "triangle. A matrix that is not positive definite is an error.",
    gradient=lambda op, g: _cholesky_vjp(op.outputs[0], g),
    reads=["outputs"],
    flops=leading_flops(1 / 3),
)


def _cholesky_or_nan_gradient(op: Record, g: Tensor) -> Any:
    """A failed factor gets zero if its upstream gradient is zero, and else NaN.

    The identity stands in for it, so that no NaN enters the arithmetic of a higher derivative.
    """
    (factor,), whole = op.outputs, {"axis": (-2, -1), "keep_dims": True}
    failed = raw.Any(raw.IsNan(real(factor)), **whole)
    stand_in = raw.SelectV2(failed, identity(factor.shape[-1], factor.dtype), factor)
    result = _cholesky_vjp(stand_in, raw.SelectV2(failed, 0, g))
    return raw.SelectV2(failed & raw.Any(g != 0, **whole), np.nan, result)


def _cholesky_or_nan_samples(s: Sampler) -> list[Sample]:
    """Some matrices fail, but not in double precision, where finite differences need numbers."""
    mixed = small_batch(s)
    mixed[1::2, -1, -1] *= -1
    return matrix_samples(s) + [Sample(mixed)] * (s.dtype.real_dtype != "float64")


factorization(
    "CholeskyOrNan(input): Like Cholesky, but the factor of a matrix that is not positive definite "
    "is all NaN.",
    gradient=_cholesky_or_nan_gradient,
    reads=["outputs"],
    samples=_cholesky_or_nan_samples,
    flops=leading_flops(1 / 3),
)
