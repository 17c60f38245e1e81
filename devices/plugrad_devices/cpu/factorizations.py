"""Kernels that factorize matrices, through LAPACK and always in float64."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import combinations, permutations
from typing import Any

import numpy as np

from plugrad_core.extend import Call, errors
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.cpu import blocks

_SINGULAR = "the matrix is not invertible"


def _triangular_solve(matrix: Any, rhs: Any, lower: bool, adjoint: bool) -> Any:
    if not np.diagonal(matrix, axis1=-2, axis2=-1).all():
        raise np.linalg.LinAlgError
    if adjoint:
        matrix, lower = matrix.mT, not lower
    batch, size = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]), matrix.shape[-1]
    out = np.broadcast_to(rhs, (*batch, *rhs.shape[-2:])).copy()
    if math.prod(batch) >= size:  # Fewer steps in Python by rows than by matrices.
        for row in range(size) if lower else reversed(range(size)):
            done, own = slice(row) if lower else slice(row + 1, None), slice(row, row + 1)
            out[..., own, :] -= matrix[..., own, done] @ out[..., done, :]
            out[..., own, :] /= matrix[..., own, own]
    elif out.size:
        from scipy.linalg import solve_triangular

        matrix = np.broadcast_to(matrix, (*batch, size, size))
        for i in np.ndindex(batch):
            out[i] = solve_triangular(matrix[i], out[i], lower=lower, check_finite=False)
    return out


def _cholesky_or_nan(matrices: Any) -> Any:
    """NumPy refuses a whole batch for one matrix, so such a batch is taken apart."""
    try:
        factors = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full(matrices.shape, np.nan)
        return np.stack([*map(_cholesky_or_nan, matrices)])
    factors[~np.isfinite(factors).all((-2, -1))] = np.nan  # Some LAPACKs let a NaN through.
    return factors


def _products_without(values: Any, count: int) -> Any:
    """For each choice of `count` positions, the product of the others; 0 if two are the same."""
    size, zero = values.shape[-1], values == 0
    grids = np.ix_(*[range(size)] * count)

    def total_of_others(terms: Any) -> Any:
        total = terms.sum(-1).reshape(-1, *[1] * count)
        return reduce(np.subtract, (terms[:, grid] for grid in grids), total)

    vanishes = total_of_others(zero.astype(int)) != 0
    for first, second in combinations(grids, 2):
        vanishes |= first == second
    return np.where(vanishes, 0, np.exp(total_of_others(np.log(np.where(zero, 1, values)))))


def _cofactors_by_svd(matrix: Any, *directions: Any) -> Any:
    """In the singular vectors' basis the matrix is diagonal, and Leibniz's formula is short.

    Each of its terms takes one row from each direction, and the other rows from the diagonal.
    """
    left, values, right = np.linalg.svd(matrix)
    turned = [left.mT @ direction @ right.mT for direction in directions]
    count, total = len(directions) + 1, np.zeros(matrix.shape)
    weights = _products_without(values, count)
    for columns in permutations(range(count)):
        sign = (-1) ** sum(first > second for first, second in combinations(columns, 2))
        operands: list[Any] = [weights, [..., *range(count)]]
        for row, direction in enumerate(turned, 1):
            operands += [direction, [..., row, columns[row]]]
        if columns[0]:
            total += sign * np.einsum(*operands, [..., 0, columns[0]])
        else:
            np.einsum("...ii->...i", total)[...] += sign * np.einsum(*operands, [..., 0])
    orientation = np.sign(np.linalg.det(left @ right))
    return orientation[:, None, None] * (left @ total @ right)


def _cofactors(*arrays: Any) -> Any:
    shape = arrays[0].shape
    matrix, *directions = (x.reshape(math.prod(shape[:-2]), *shape[-2:]) for x in arrays)
    out, left = np.full(matrix.shape, np.nan), np.isfinite(matrix).all((1, 2))
    if not directions:  # The inverse is ten times as fast, and copes better with uneven scales.
        determinants = np.linalg.det(matrix)
        regular = left & (abs(determinants) > 1e-290)
        out[regular] = determinants[regular, None, None] * np.linalg.inv(matrix[regular]).mT
        left &= ~np.isfinite(out).all((1, 2))
    if out.size and left.any():
        out[left] = _cofactors_by_svd(matrix[left], *(each[left] for each in directions))
    return out.reshape(shape)


def _in_float64(function: Function, problem: str = _SINGULAR) -> Callable[[Call], Function]:
    def prepare(call: Call) -> Function:
        dtype = call.outputs[0].dtype.dtype

        def run(*arrays: Any) -> Any:
            wide = [x.astype(np.float64, copy=False) for x in arrays]
            try:
                result = function(*wide, **call.attrs)
            except np.linalg.LinAlgError:
                where = ", at least one in the batch" if arrays[0].ndim > 2 else ""
                raise errors.InvalidArgumentError(
                    f"{call.op.name}: {problem}{where}. If rounding is the cause, add a small "
                    "multiple of the identity."
                ) from None
            if len(call.outputs) > 1:
                return [np.asarray(each, dtype) for each in result]
            return np.asarray(result, dtype)

        return blocks.whole(run, call)

    return prepare


KERNELS = {
    "Cholesky": _in_float64(np.linalg.cholesky, "the matrix is not positive definite"),
    "CholeskyOrNan": _in_float64(_cholesky_or_nan),
    "LogMatrixDeterminant": _in_float64(np.linalg.slogdet),
    "MatrixCofactors": _in_float64(_cofactors, "the singular values did not converge"),
    "MatrixDeterminant": _in_float64(np.linalg.det),
    "MatrixInverse": _in_float64(lambda x, adjoint: np.linalg.inv(x.mT if adjoint else x)),
    "MatrixSolve": _in_float64(
        lambda x, rhs, adjoint: np.linalg.solve(x.mT if adjoint else x, rhs)
    ),
    "MatrixTriangularSolve": _in_float64(_triangular_solve),
}
