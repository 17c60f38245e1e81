"""Linear systems whose matrix is factorized already, rectangular or tridiagonal."""

# mypy: disable-error-code="no-any-return"
from numbers import Real
from typing import Any

from plugrad._api.arguments import as_float, check_scalar, on_device_of
from plugrad._api.arrays import gather
from plugrad._api.creation import cast, eye
from plugrad._api.factorizations import pinv, qr, triangular_solve
from plugrad._api.linalg import diag_part
from plugrad_core.extend import Tensor, broadcast_shapes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops import matrices
from plugrad_ops.define import INDEX_DTYPES, INEXACT
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import conj


def _system(function: str, matrix: Any, rhs: Any, is_square: bool = True) -> tuple[Tensor, Tensor]:
    a, b = conversion.operand_pair(function, matrix, rhs)
    if a.dtype not in INEXACT or a.dtype is not b.dtype:
        raise ArgumentTypeError(
            f"{function} takes floats or complex numbers of one dtype, not {a.dtype} and {b.dtype}."
        )
    if a.ndim < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        raise InvalidArgumentError(
            f"{function} needs {'square ' * is_square}matrices, not {a.shape}."
        )
    if b.ndim < 2 or b.shape[-2] != a.shape[-2]:
        raise InvalidArgumentError(
            f"{function}: rhs needs the shape (..., {a.shape[-2]}, columns), not {b.shape}. For a "
            "vector use rhs[..., None]."
        )
    return a, b


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """Like `solve`, for the matrix whose factor from `cholesky` is `chol`."""
    chol, rhs = _system("cholesky_solve", chol, rhs)
    factor = at_least_float32(chol)
    halfway = triangular_solve(factor, at_least_float32(rhs))
    return cast(triangular_solve(factor, halfway, adjoint=True), rhs.dtype)


def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """Like `solve`, for the matrix whose results from `lu` are `lower_upper` and `perm`.

    Shapes are checked whatever `validate_args` is.
    """
    lower_upper, rhs = _system("lu_solve", lower_upper, rhs)
    packed, size = at_least_float32(lower_upper), rhs.shape[-2]
    with on_device_of(packed):
        order, diagonal = conversion.convert(perm), eye(size, dtype="bool")
    if order.dtype not in INDEX_DTYPES:
        raise ArgumentTypeError(f"lu_solve: perm must be int32 or int64, not {order.dtype}.")
    if order.shape[-1:] != (size,):
        raise InvalidArgumentError(
            f"lu_solve: perm needs the shape (..., {size}), not {order.shape}."
        )
    batch = broadcast_shapes(order.shape[:-1], rhs.shape[:-2])
    rows = gather(
        raw.BroadcastTo(at_least_float32(rhs), shape=(*batch, *rhs.shape[-2:])),
        raw.BroadcastTo(order, shape=(*batch, size)),
        batch_dims=len(batch),
    )
    halfway = triangular_solve(raw.SelectV2(diagonal, 1, packed), rows)
    return cast(triangular_solve(packed, halfway, lower=False), rhs.dtype)


def _by_qr(a: Tensor, b: Tensor, penalty: Any) -> Tensor:
    """The normal equations would square the condition number. A penalty is some further rows."""
    is_wide = a.shape[-2] < a.shape[-1]
    tall = matrices.adjoint(a) if is_wide else a
    *batch, rows, columns = tall.shape
    if isinstance(penalty, Real) and not float(penalty) >= 0:
        raise InvalidArgumentError(f"lstsq: l2_regularizer must be 0 or more, not {penalty}.")
    if not isinstance(penalty, Real) or penalty:
        with on_device_of(a):
            check_scalar(penalty, "lstsq: l2_regularizer")
            weight = cast(raw.Sqrt(as_float(penalty, a.dtype.real_dtype)), a.dtype)
            further = weight * eye(columns, batch_shape=batch, dtype=a.dtype)
        tall = raw.ConcatV2(tall, further, axis=-2)
    q, r = qr(tall)
    q = q[..., :rows, :]
    if is_wide:
        return q @ triangular_solve(r, b, lower=False, adjoint=True)
    return triangular_solve(r, matrices.adjoint_times(q, b), lower=False)


def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The shortest x that minimizes `norm(matrix @ x - rhs) ** 2 + l2_regularizer * norm(x) ** 2`.

    Batches broadcast. With `fast` it uses `qr`, and needs full rank or a regularizer. Otherwise it
    uses `pinv`, takes any rank, and ignores `l2_regularizer`, as TensorFlow does. NaN or infinity
    in `matrix` is an error.
    """
    matrix, rhs = _system("lstsq", matrix, rhs, is_square=False)
    a, b = at_least_float32(matrix), at_least_float32(rhs)
    if fast:
        return cast(_by_qr(a, b, l2_regularizer), rhs.dtype)
    return cast(pinv(a, matrices.relative_noise(min(a.shape[-2:]), a.dtype)) @ b, rhs.dtype)


def _compact(diagonals: Any, form: str, rhs: Any) -> Tensor:
    """The three diagonals, as the rows of one matrix."""
    if form == "compact":
        return conversion.operand_pair("tridiagonal_solve", diagonals, rhs)[0]
    if form == "matrix":
        x = conversion.operand_pair("tridiagonal_solve", diagonals, rhs)[0]
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise InvalidArgumentError(f"tridiagonal_solve needs square matrices, not {x.shape}.")
        diagonals = [diag_part(x, k=k) for k in (1, 0, -1)]
    elif form != "sequence":
        raise InvalidArgumentError(
            f"tridiagonal_solve: diagonals_format is compact, sequence or matrix, not {form!r}."
        )
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise InvalidArgumentError("tridiagonal_solve: a sequence is a list of three diagonals.")
    above, main, below = (
        conversion.operand_pair("tridiagonal_solve", x, rhs)[0] for x in diagonals
    )
    fitting = main.ndim and (main.shape, (*main.shape[:-1], main.shape[-1] - 1))
    if not fitting or above.shape not in fitting or below.shape not in fitting:
        raise InvalidArgumentError(
            f"tridiagonal_solve: the outer diagonals {above.shape} and {below.shape} must be as "
            f"long as the main one, {main.shape}, or one shorter."
        )
    above = matrices.padded(above, 0, main.shape[-1] - above.shape[-1])
    return raw.Pack(
        above, main, matrices.padded(below, main.shape[-1] - below.shape[-1], 0), axis=-2
    )


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """Like `solve`, in linear time, for matrices that are zero outside three diagonals.

    "compact" `diagonals` have the shape (..., 3, size): the upper one, whose last element is not
    read, the main one, and the lower one, whose first is not read. A "sequence" lists those three,
    with or without the unread elements. A "matrix" is square. `rhs` holds vectors if it has fewer
    axes than the matrices, and else columns.

    It always pivots. NaN or infinity in a matrix is an error, and so is a singular one, unless
    `perturb_singular` raises its pivots to the size of rounding.
    """
    if perturb_singular and not partial_pivoting:
        raise InvalidArgumentError("tridiagonal_solve: perturb_singular needs partial_pivoting.")
    bands = _compact(diagonals, diagonals_format, rhs)
    bands, b = conversion.operand_pair("tridiagonal_solve", bands, rhs)
    is_vector = b.ndim < bands.ndim
    b = b[..., None] if is_vector else matrices.transposed(b) if transpose_rhs else b
    x = raw.TridiagonalSolve(
        bands, conj(b) if conjugate_rhs else b, perturb_singular=perturb_singular
    )
    return x[..., 0] if is_vector else x
