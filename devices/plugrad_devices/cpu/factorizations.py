"""Kernels that factorize matrices, through LAPACK."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from plugrad_core.extend import Call, errors
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.arrays.factorizations import (
    FUNCTIONS,
    Library,
    in_working_precision,
    one_by_one,
)
from plugrad_devices.cpu import blocks, openblas
from plugrad_devices.cpu.cofactors import cofactors

_THREADED = 1 << 19  # Elements of a matrix from which LAPACK gets threads of its own.

_JITTER = ". If rounding is the cause, add a small multiple of the identity"
_SINGULAR = "the matrix is not invertible{}" + _JITTER
_PROBLEMS = {
    "Cholesky": "the matrix is not positive definite{}" + _JITTER,
    **dict.fromkeys(["Eig", "SelfAdjointEigV2"], "the eigenvalues did not converge{}"),
    **dict.fromkeys(
        ["MatrixCofactors", "MatrixPseudoInverse", "Svd"], "the singular values did not converge{}"
    ),
}

# The ops that refuse NaN and infinity, each with the part of its first input that it reads.
_FINITE: dict[str, Function] = {
    **dict.fromkeys(["Eig", "Lu", "MatrixPseudoInverse", "Qr", "Svd"], lambda x: x),
    "Cholesky": np.tril,
    "SelfAdjointEigV2": np.tril,
    "TridiagonalSolve": lambda x: x.reshape(*x.shape[:-2], -1)[..., _used(x.shape[-1])],
}


def _used(size: int) -> Any:
    """Three diagonals in a row have two elements that lie outside the matrix."""
    return np.delete(np.arange(3 * size), [size - 1, 2 * size])


def _routine(name: str, **options: Any) -> Function:
    """NumPy loops over a batch quickly, but only in double precision. SciPy has single too."""

    def by_scipy(matrix: Any, **more: Any) -> Any:
        import scipy.linalg

        if "mode" in more:
            more["mode"] = {"complete": "full", "reduced": "economic"}[more["mode"]]
        with openblas.threads(matrix.size > _THREADED):
            return getattr(scipy.linalg, name)(matrix, check_finite=False, **options, **more)

    return one_by_one(np, by_scipy, if_small=getattr(np.linalg, name))


def _lu_factor(matrix: Any) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs("getrf", [matrix])(matrix)[:2]


def _solve_triangular(matrix: Any, rhs: Any, lower: bool) -> Any:
    out, batch, size = rhs.copy(), rhs.shape[:-2], matrix.shape[-1]
    if math.prod(batch) >= size:  # Fewer steps in Python by rows than by matrices.
        for row in range(size) if lower else reversed(range(size)):
            done, own = slice(row) if lower else slice(row + 1, None), slice(row, row + 1)
            out[..., own, :] -= matrix[..., own, done] @ out[..., done, :]
            out[..., own, :] /= matrix[..., own, own]
    elif out.size:
        from scipy.linalg import solve_triangular

        for i in np.ndindex(batch):
            out[i] = solve_triangular(matrix[i], out[i], lower=lower, check_finite=False)
    return out


def _cholesky_or_nan(matrices: Any) -> Any:
    """NumPy refuses a whole batch for one matrix, so such a batch is taken apart."""
    try:
        factors = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([*map(_cholesky_or_nan, matrices)])
    factors[~np.isfinite(factors).all((-2, -1))] = np.nan  # Some LAPACKs let a NaN through.
    return factors


def _tridiagonal_solve(diagonals: Any, rhs: Any, adjoint: bool, perturb_singular: bool) -> Any:
    """A batch is one long system, whose parts are not coupled."""
    from scipy.linalg import get_lapack_funcs

    batch = np.broadcast_shapes(diagonals.shape[:-2], rhs.shape[:-2])
    size, columns = rhs.shape[-2:]
    bands = np.broadcast_to(diagonals, (*batch, 3, size)).reshape(-1, 3, size).copy()
    sides = np.broadcast_to(rhs, (*batch, size, columns)).reshape(-1, size, columns)
    bands[:, 0, -1] = bands[:, 2, 0] = 0
    factorize, solve = get_lapack_funcs(["gttrf", "gttrs"], [bands])
    ending = [[0, 0], [1, 1], [0, 0]]  # SciPy wants three rows or more, so these two follow.

    def solved(bands: Any, sides: Any) -> Any:
        above, main, below = np.hstack([bands.swapaxes(0, 1).reshape(3, -1), ending])
        factors = factorize(below[1:], main, above[:-1])[:-1]
        pivots = factors[1][:-2].reshape(-1, size)
        if perturb_singular:
            peak = abs(bands).max((1, 2))[:, None]
            least = np.where(peak == 0, 1, peak) * np.finfo(peak.dtype).eps
            pivots[...] = np.where(abs(pivots) < least, least, pivots)
        if not pivots.all():
            raise np.linalg.LinAlgError
        padded = np.vstack([sides.reshape(-1, columns), np.zeros((2, columns))])
        return solve(*factors, padded, trans="C" if adjoint else "N")[0][:-2]

    out = solved(bands, sides)
    if not np.isfinite(out).all():  # Zero times infinity has carried NaN into other systems.
        out = np.vstack([solved(a[None], b) for a, b in zip(bands, sides, strict=True)])
    return out.reshape(*batch, size, columns)


def _prepare(function: Function, call: Call) -> Function:
    if not any(math.prod(spec.shape) for spec in call.outputs):
        return lambda *arrays: [np.empty(shape, dtype.dtype) for shape, dtype in call.outputs]
    name, (shape, _) = call.op.name, call.inputs[0]
    where = ", at least one in the batch" if len(shape) > 2 else ""
    compute, read = in_working_precision(function, call), _FINITE.get(name)

    def run(*arrays: Any) -> Any:
        x = arrays[0]
        if read and not (np.isfinite(x).all() or np.isfinite(read(x)).all()):
            raise errors.InvalidArgumentError(f"{name}: the matrix holds NaN or infinity{where}.")
        try:
            return compute(*arrays)
        except np.linalg.LinAlgError:
            problem = _PROBLEMS.get(name, _SINGULAR).format(where)
            raise errors.InvalidArgumentError(f"{name}: {problem}.") from None

    return blocks.whole(run, call)


_LAPACK = Library(
    np,
    SimpleNamespace(  # The drivers that divide and conquer.
        eigh=_routine("eigh", driver="evd"),
        eigvalsh=_routine("eigvalsh", driver="evd"),
        qr=_routine("qr"),
        svd=_routine("svd", lapack_driver="gesdd"),
    ),
    _lu_factor,
    _solve_triangular,
)
_FUNCTIONS: dict[str, Function] = {
    **{name: partial(function, _LAPACK) for name, function in FUNCTIONS.items()},
    "CholeskyOrNan": _cholesky_or_nan,
    "MatrixCofactors": cofactors,
    "TridiagonalSolve": _tridiagonal_solve,
}
KERNELS: dict[str, Callable[[Call], Function]] = {
    name: partial(_prepare, function) for name, function in _FUNCTIONS.items()
}
