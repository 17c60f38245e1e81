"""Factorizations over NumPy or CuPy: what lies between an op and the library's routine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function

# Faster in single precision, from this size on. All else is computed in double precision.
_IN_OWN_PRECISION, _LARGE = ("Qr", "SelfAdjointEigV2", "Svd"), 32

# The coefficients of the Padé approximant of degree 13 to the exponential, and the largest norm
# at which it is exact in double precision (Higham, 2005).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_PADE_REACH = 5.37


@dataclass(frozen=True)
class Library:
    """A device's routines. Each takes batches, and raises `LinAlgError` if it fails.

    Attributes:
        xp: The module with NumPy's functions.
        linalg: Has `eigh`, `eigvalsh`, `qr` and `svd`, as `numpy.linalg` does.
        lu_factor: For one matrix, as SciPy's. It need not refuse a singular one.
        solve_triangular: `(matrix, rhs, lower)`, for batches of one shape.
    """

    xp: Any
    linalg: Any
    lu_factor: Function
    solve_triangular: Function


def adjoint(x: Any) -> Any:
    return x.swapaxes(-2, -1).conj()


def one_by_one(xp: Any, routine: Function, if_small: Function) -> Function:
    """A routine for batches, from one for single matrices and one for batches of small ones."""

    def run(x: Any, **options: Any) -> Any:
        if min(x.shape[-2:]) < _LARGE:
            return if_small(x, **options)
        if x.ndim == 2:
            return routine(x, **options)
        results = [routine(x[index], **options) for index in np.ndindex(x.shape[:-2])]

        def stacked(parts: Any) -> Any:
            return xp.stack(parts).reshape(*x.shape[:-2], *parts[0].shape)

        several = isinstance(results[0], tuple)
        return [*map(stacked, zip(*results, strict=True))] if several else stacked(results)

    return run


def _operator(matrix: Any, flipped: bool) -> Any:
    return adjoint(matrix) if flipped else matrix


def _broadcast(xp: Any, *arrays: Any) -> list[Any]:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    return [xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in arrays]


def _require_pivots(triangle: Any) -> None:
    if (triangle.diagonal(0, -2, -1) == 0).any():
        raise np.linalg.LinAlgError


def _solve(library: Library, matrix: Any, rhs: Any, adjoint: bool) -> Any:
    return library.xp.linalg.solve(*_broadcast(library.xp, _operator(matrix, adjoint), rhs))


def _triangular_solve(library: Library, matrix: Any, rhs: Any, lower: bool, adjoint: bool) -> Any:
    _require_pivots(matrix)
    system = _broadcast(library.xp, _operator(matrix, adjoint), rhs)
    return library.solve_triangular(*system, lower != adjoint)


def _phases(xp: Any, vectors: Any) -> Any:
    """The factors that make the leading element of each column real and positive."""
    sizes = abs(vectors)
    rows = xp.argmax(sizes >= 0.9 * xp.max(sizes, -2, keepdims=True), -2)
    leading = xp.take_along_axis(vectors, rows[..., None, :], -2)
    return leading.conj() / abs(leading)


def _eigh(library: Library, x: Any, compute_v: bool) -> list[Any]:
    if not compute_v:
        return [library.linalg.eigvalsh(x)]
    values, vectors = library.linalg.eigh(x)
    return [values, vectors * _phases(library.xp, vectors)]


def _eig(library: Library, x: Any) -> list[Any]:
    xp = library.xp
    values, vectors = xp.linalg.eig(x)
    order = xp.argsort(abs(values), axis=-1, kind="stable")
    vectors = xp.take_along_axis(vectors, order[..., None, :], -1)
    return [xp.take_along_axis(values, order, -1), vectors * _phases(xp, vectors)]


def _svd(library: Library, x: Any, compute_uv: bool) -> list[Any]:
    if not compute_uv:
        return [library.linalg.svd(x, compute_uv=False)]
    u, s, v_adjoint = library.linalg.svd(x, full_matrices=False)
    v = adjoint(v_adjoint)
    phases = _phases(library.xp, v)
    return [s, u * phases, v * phases]


def _qr(library: Library, x: Any, full_matrices: bool) -> Any:
    return library.linalg.qr(x, mode="complete" if full_matrices else "reduced")


def _lu(library: Library, x: Any, output_idx_type: Any) -> list[Any]:
    xp, size = library.xp, x.shape[-1]
    factors, orders = [], []
    for index in np.ndindex(x.shape[:-2]):
        packed, swaps = library.lu_factor(x[index])
        order = list(range(size))
        for row, other in enumerate(swaps.tolist()):
            order[row], order[other] = order[other], order[row]
        factors.append(packed)
        orders.append(order)
    packed = xp.stack(factors).reshape(x.shape)
    _require_pivots(packed)
    return [packed, xp.array(np.reshape(orders, x.shape[:-1]))]


def _pseudo_inverse(library: Library, a: Any, rcond: Any) -> Any:
    u, s, v_adjoint = library.linalg.svd(a, full_matrices=False)
    s = s[..., None, :]
    kept = s > library.xp.maximum(rcond, 0) * s[..., :1]
    return adjoint((u / library.xp.where(kept, s, np.inf)) @ v_adjoint)


def _peak(xp: Any, x: Any) -> Any:
    """The largest magnitude in each matrix, or 1 for one of zeros."""
    peak = xp.max(abs(x), (-2, -1), keepdims=True)
    return xp.where(peak == 0, 1, peak)


def _squarings(xp: Any, x: Any) -> Any:
    """How often to halve each matrix. Powers bound it more tightly than its norm does."""
    peak = _peak(xp, x)
    unit = abs(x) / peak
    sums = [xp.sum(unit, -2, keepdims=True)]
    for _ in range(4):
        sums.append(sums[-1] @ unit)
    fourth, fifth = (xp.log2(xp.max(sums[k - 1], -1, keepdims=True)) / k for k in (4, 5))
    size = xp.maximum(xp.maximum(fourth, fifth), -200)  # Below that the powers underflow.
    return xp.maximum(xp.ceil(size + xp.log2(peak) - math.log2(_PADE_REACH)), 0)


def _exponential(library: Library, x: Any, *directions: Any) -> Any:
    """By scaling and squaring. SciPy's cancels where a triangle has nearly equal eigenvalues."""
    xp, size = library.xp, x.shape[-1]
    if directions:  # The exponential of [[x, d], [0, x]] has the derivative along d in its corner.

        def doubled(diagonal: Any, corner: Any) -> Any:
            rows = [diagonal, corner], [zeros, diagonal]
            return xp.concatenate([xp.concatenate(row, -1) for row in rows], -2)

        (first, *others), zeros = directions, xp.zeros(x.shape, x.dtype)
        scale = _peak(xp, first)
        others = [doubled(each, zeros) for each in others]
        return _exponential(library, doubled(x, first / scale), *others)[..., :size, size:] * scale
    is_finite = xp.all(xp.isfinite(x), (-2, -1), keepdims=True)
    x = xp.where(is_finite, x, 0)
    squarings = _squarings(xp, x)
    x = x * xp.exp2(-squarings)
    powers = [xp.eye(size), x @ x]
    powers.append(powers[1] @ powers[1])
    powers.append(powers[2] @ powers[1])

    def polynomial(coefficients: list[float]) -> Any:
        low = sum(c * power for c, power in zip(coefficients[:4], powers, strict=True))
        high = sum(c * power for c, power in zip(coefficients[4:], powers[1:], strict=True))
        return low + powers[3] @ high

    even, odd = polynomial(_PADE[::2]), x @ polynomial(_PADE[1::2])
    result = xp.linalg.solve(even - odd, even + odd)
    for done in range(int(xp.max(squarings, None, keepdims=False).tolist())):
        result = xp.where(squarings > done, result @ result, result)
    return xp.where(is_finite, result, np.nan)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Cholesky": lambda library, x: library.xp.linalg.cholesky(x),
    "Eig": _eig,
    "LogMatrixDeterminant": lambda library, x: library.xp.linalg.slogdet(x),
    "Lu": _lu,
    "MatrixDeterminant": lambda library, x: library.xp.linalg.det(x),
    "MatrixExponential": _exponential,
    "MatrixInverse": lambda library, x, adjoint: library.xp.linalg.inv(_operator(x, adjoint)),
    "MatrixPseudoInverse": _pseudo_inverse,
    "MatrixSolve": _solve,
    "MatrixTriangularSolve": _triangular_solve,
    "Qr": _qr,
    "SelfAdjointEigV2": _eigh,
    "Svd": _svd,
}
"""Each takes a `Library`, and then the op's inputs and attributes."""


def _cast(x: Any, dtype: Any) -> Any:
    """bfloat16, whose kind is V, converts only to and from float32."""
    if "V" in (x.dtype.kind, dtype.kind):
        x = x.astype(np.float32, copy=False)
    return x.astype(dtype, copy=False)


def in_working_precision(function: Function, call: Call) -> Function:
    """`function` on widened inputs and the attributes, with results in the call's dtypes."""
    shape, dtype = call.inputs[0]
    is_single = dtype.real_dtype.size <= 4 and min(shape[-2:]) >= _LARGE
    least = np.float32 if is_single and call.op.name in _IN_OWN_PRECISION else np.float64
    working = [
        np.promote_types(spec.dtype.dtype if spec.dtype.size > 2 else least, least)
        for spec in call.inputs
    ]
    wanted = [spec.dtype.dtype for spec in call.outputs]

    def run(*arrays: Any) -> Any:
        result = function(*map(_cast, arrays, working), **call.attrs)
        if not isinstance(result, list | tuple):
            return _cast(result[...], wanted[0])
        return [_cast(y[...], each) for y, each in zip(result, wanted, strict=True)]

    return run
