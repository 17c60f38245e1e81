"""Keras's `linalg` ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common.backend_utils import canonicalize_axes

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import as_float, as_floats, as_number, widened

Pair = tuple[pg.Tensor, pg.Tensor]


def cholesky(x: Any, upper: bool = False) -> pg.Tensor:
    lower = pg.linalg.cholesky(_hermitian(x))
    return pg.linalg.adjoint(lower) if upper else lower


def _hermitian(x: Any) -> pg.Tensor:
    """The mean of a matrix and its adjoint, so that both triangles count and get a gradient."""
    a = as_float(x)
    return a / 2 + pg.linalg.adjoint(a) / 2


def cholesky_inverse(x: Any, upper: bool = False) -> pg.Tensor:
    x = as_float(x)
    identity = pg.eye(x.shape[-1], batch_shape=x.shape[:-2], dtype=x.dtype)
    return pg.linalg.cholesky_solve(pg.linalg.adjoint(x) if upper else x, identity)


def det(x: Any) -> pg.Tensor:
    return pg.linalg.det(as_float(x))


def inv(x: Any) -> pg.Tensor:
    return pg.linalg.inv(as_float(x))


def eig(x: Any) -> Pair:
    values, vectors = pg.linalg.eig(as_float(x))
    return values, vectors


def eigh(x: Any) -> Pair:
    values, vectors = pg.linalg.eigh(_hermitian(x))
    return knp.real(values), vectors


def qr(x: Any, mode: str = "reduced") -> Pair:
    if mode not in ("reduced", "complete"):
        raise pg.errors.InvalidArgumentError(
            f"`mode` is {mode!r}. Expected one of {{'reduced', 'complete'}}."
        )
    q, r = pg.linalg.qr(as_float(x), mode == "complete")
    return q, r


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return pg.linalg.svd(as_float(x), compute_uv=False)
    s, u, v = pg.linalg.svd(as_float(x), full_matrices)
    return u, s, pg.linalg.adjoint(v)


def lu_factor(x: Any) -> Pair:
    """The factors in one matrix, and the row that each row was swapped with, as LAPACK has it."""
    x = as_float(x)
    rows, columns = x.shape[-2:]
    square = x[..., :rows]
    if rows > columns:  # More columns, independent of these, change none of their factors.
        square = pg.concat([x, qr(pg.stop_gradient(x), "complete")[0][..., columns:]], -1)
    factors, order = pg.linalg.lu(square)
    if rows < columns:
        rest = pg.gather(x[..., rows:], order, axis=-2, batch_dims=x.ndim - 2)
        lower = knp.tril(factors, -1) + pg.eye(rows, dtype=x.dtype)
        factors = pg.concat([factors, pg.linalg.triangular_solve(lower, rest)], -1)
    places = pg.range(rows)
    current, pivots = pg.broadcast_to(places, order.shape), [order[..., :0]]
    for i in range(min(rows, columns)):
        pivots.append(knp.argmax((current == order[..., i, None]) & (places >= i), -1, True))
        current = pg.where(places == pivots[-1], current[..., i, None], current)
    return factors[..., :columns], pg.concat(pivots, -1)


def _solved(solver: Callable[[pg.Tensor, pg.Tensor], pg.Tensor], a: Any, b: Any) -> pg.Tensor:
    """Applies a solver for matrices to a right side that may be vectors."""
    a, b = as_floats(a, b)
    return solver(a, b[..., None])[..., 0] if b.ndim in (1, a.ndim - 1) else solver(a, b)


def solve(a: Any, b: Any) -> pg.Tensor:
    return _solved(pg.linalg.solve, a, b)


def solve_triangular(a: Any, b: Any, lower: bool = False) -> pg.Tensor:
    return _solved(lambda a, b: pg.linalg.triangular_solve(a, b, lower), a, b)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> pg.Tensor:
    a = as_float(a)
    precision = float(np.finfo(widened(a).dtype.as_numpy_dtype).eps)
    if rcond is None:
        rcond = precision * max(a.shape[-2:])
    return _solved(lambda a, b: pinv(a, precision if rcond < 0 else rcond) @ b, a, b)


def pinv(x: Any, rcond: float | None = None) -> pg.Tensor:
    return pg.linalg.pinv(as_float(x), rcond)


def matrix_rank(x: Any, tol: float | None = None) -> pg.Tensor:
    return pg.linalg.matrix_rank(as_float(x), tol)


def matrix_power(x: Any, n: int) -> pg.Tensor:
    base = inv(x) if n < 0 else as_number(x)
    if n == 0:
        return pg.eye(base.shape[-1], batch_shape=base.shape[:-2], dtype=base.dtype)
    result = base
    for bit in f"{abs(n):b}"[1:]:
        for factor in (result, base)[: 1 + int(bit)]:
            result = pg.cast(knp.matmul(result, factor), base.dtype)
    return result


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> pg.Tensor:
    x = as_float(x)
    axes = canonicalize_axes(tuple(range(x.ndim)) if axis is None else axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise pg.errors.InvalidArgumentError(
            f"Invalid axis values: a norm is of one axis or two, not of {axes}."
        )
    if ord is None or ord == (2 if len(axes) == 1 else "fro"):
        result = knp.real(pg.math.reduce_euclidean_norm(x, axes, keepdims=True))
    else:
        result = (_vector_norm if len(axes) == 1 else _matrix_norm)(widened(x), ord, *axes)
    return pg.cast(result if keepdims else knp.squeeze(result, axes), x.dtype.real_dtype)


def _vector_norm(x: pg.Tensor, ord: Any, axis: int) -> pg.Tensor:
    if isinstance(ord, str):
        raise pg.errors.InvalidArgumentError(f"Invalid `ord` argument for a vector norm: {ord!r}.")
    sizes = pg.abs(x)
    if math.isinf(ord):
        return (knp.max if ord > 0 else knp.min)(sizes, axis, True)
    if ord in (0, 1):
        return knp.sum(sizes if ord else sizes != 0, axis, True)
    return pg.pow(knp.sum(sizes**ord, axis, True), 1 / ord)


def _matrix_norm(x: pg.Tensor, ord: Any, rows: int, columns: int) -> pg.Tensor:
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise pg.errors.InvalidArgumentError(f"Invalid `ord` argument for a matrix norm: {ord!r}.")
    reduce = knp.sum if ord == "nuc" else knp.max if ord > 0 else knp.min
    if ord in ("nuc", 2, -2):
        values = svd(knp.moveaxis(x, (rows, columns), (-2, -1)), compute_uv=False)
        return knp.expand_dims(reduce(values, -1), (rows, columns))
    summed, compared = (rows, columns) if ord in (1, -1) else (columns, rows)
    return reduce(knp.sum(pg.abs(x), summed, True), compared, True)


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    tree.assert_same_structure(list(primals), list(tangents))
    # Each gets an identity of its own, as one tensor may be passed twice with two tangents.
    inputs = [knp.copy(x) for x in tree.flatten(primals)]
    directions = [
        cast(t, x.dtype.name) for t, x in zip(tree.flatten(tangents), inputs, strict=True)
    ]
    with pg.autodiff.ForwardAccumulator(inputs, directions) as accumulator:
        result = fun(*tree.pack_sequence_as(primals, inputs))
        outputs = tree.map_structure(convert_to_tensor, result[0] if has_aux else result)
    derivatives = tree.map_structure(lambda y: accumulator.jvp(y, "zero"), outputs)
    return (outputs, derivatives, result[1]) if has_aux else (outputs, derivatives)
