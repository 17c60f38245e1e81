"""Factorizations, determinants and functions of matrices, as `plugrad.linalg` offers them.

Each takes real or complex matrices in its last two axes. A matrix counts as singular if
elimination meets a pivot of exactly zero.
"""

# mypy: disable-error-code="no-any-return"
from typing import Any, NamedTuple

from plugrad._api.arguments import as_float, on_device_of
from plugrad._api.creation import cast
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_ops import matrices
from plugrad_ops.define import INEXACT
from plugrad_ops.precision import at_least_float32


class LogMatrixDeterminant(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    log_abs_determinant: Tensor


class Qr(NamedTuple):
    """What `qr` returns."""

    q: Tensor
    r: Tensor


class Lu(NamedTuple):
    """What `lu` returns."""

    lu: Tensor
    p: Tensor


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x for which `matrix @ x` is `rhs`. Batches broadcast. A singular matrix is an error."""
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Like `solve`, for one triangle of `matrix`. The other is not read."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint)


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse, or with `adjoint` its conjugate transpose. A singular matrix is an error."""
    return raw.MatrixInverse(input, adjoint=adjoint)


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant. It has gradients of any order at singular matrices too."""
    return raw.MatrixDeterminant(input)


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The determinant as `(sign, log_abs_determinant)`, which is `(0, -inf)` if it is zero."""
    return LogMatrixDeterminant(*raw.LogMatrixDeterminant(input))


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant's absolute value, which is -inf for a singular matrix."""
    return slogdet(matrix).log_abs_determinant


def cholesky(input: Any, name: str | None = None, *, raise_on_failure: bool = True) -> Tensor:
    """The lower triangular L for which `L @ adjoint(L)` is `input`.

    It reads the lower triangle of a Hermitian matrix, and its gradient is Hermitian, as in
    TensorFlow. A matrix that is not finite and positive definite is an error. With
    `raise_on_failure=False` its whole factor is NaN instead, and passes back a gradient of zero if
    it is not used.
    """
    x = conversion.convert(input)
    if x.ndim >= 2 and x.shape[-1] == x.shape[-2] and x.dtype in INEXACT:
        # This adds zero, and sends half of each gradient below the diagonal to its mirror image.
        skew = 0.5 * (matrices.adjoint(x) - x)
        skew = raw.SelectV2(raw.IsFinite(abs(skew) if x.dtype.is_complex else skew), skew, 0)
        x = x + (skew - raw.StopGradient(skew))
    return raw.Cholesky(x) if raise_on_failure else raw.CholeskyOrNan(x)


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Orthonormal columns `q` and an upper triangular `r`, whose product is `input`.

    With `full_matrices`, `q` is square, and its further columns have a gradient too. A column of
    `input` that depends on earlier ones leaves a column of `q` free: the gradient is then finite,
    and true for a loss of the columns before it. NaN or infinity is an error.
    """
    return Qr(*raw.Qr(input, full_matrices=full_matrices))


def lu(input: Any, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Lu:
    """Triangles L and U, packed in one matrix `lu`, and the order `p` of the rows of `input`.

    `L @ U` is `gather(input, p)`, and L's diagonal of ones is not stored. A matrix that is
    singular, or that holds NaN or infinity, is an error.
    """
    return Lu(*raw.Lu(input, output_idx_type=output_idx_type))


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    It reads the lower triangle, which alone gets a gradient. NaN or infinity there is an error.
    The eigenvalues have the dtype of `tensor`, even if that is complex.

    Eigenvalues that differ only by rounding count as equal, and their vectors are taken not to
    rotate within their space. So the gradient is finite. It is the true one for a symmetric
    function of those values, or a function of that space. For `v @ diag(f(e)) @ adjoint(v)`, and in
    second derivatives, it lacks the part within that space: use `expm`, `pinv` or `logdet` where
    they fit.
    """
    values, vectors = raw.SelfAdjointEigV2(tensor)
    return values, vectors


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The rising eigenvalues of Hermitian matrices. See `eigh`."""
    return raw.SelfAdjointEigV2(tensor, compute_v=False)[0]


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, by rising absolute value, and eigenvectors as columns of length 1.

    Equal eigenvalues are treated as in `eigh`. A matrix that lacks a full set of eigenvectors has
    no gradient. NaN or infinity is an error, and so is half precision.
    """
    values, vectors = raw.Eig(tensor)
    return values, vectors


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """The complex eigenvalues, by rising absolute value. See `eig`."""
    return eig(tensor)[0]


def _completed(vectors: Tensor) -> Tensor:
    """With further orthonormal columns, as a differentiable function of the given ones."""
    size, count = vectors.shape[-2:]
    if size == count:
        return vectors
    others = raw.Qr(at_least_float32(vectors), full_matrices=True)[0][..., count:]
    return raw.ConcatV2(vectors, cast(others, vectors.dtype), axis=-1)


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """The falling singular values and their vectors, `(s, u, v)`, or without `compute_uv` only `s`.

    `u @ diag(s) @ adjoint(v)` is `tensor`. With `full_matrices`, `u` and `v` are square, and their
    further columns have a gradient too. NaN or infinity is an error.

    Singular values that are equal or zero are treated as equal eigenvalues are in `eigh`. The
    gradients of `reduce_sum(s)` and of `u @ adjoint(v)` are true at equal ones.
    """
    if not compute_uv:
        return raw.Svd(tensor, compute_uv=False)[0]
    s, u, v = raw.Svd(tensor)
    return (s, _completed(u), _completed(v)) if full_matrices else (s, u, v)


def expm(input: Any, name: str | None = None) -> Tensor:
    """The matrix exponential. It is all NaN for a matrix that holds NaN or infinity."""
    return raw.MatrixExponential(input)


def matrix_rank(
    a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The number of singular values above `tol`, which broadcasts against them, as int32.

    By default `tol` is the largest of them, times the longer side, times the dtype's epsilon, or
    float32's for half precision. Shapes are checked whatever `validate_args` is.
    """
    a = conversion.convert(a)
    s = svd(at_least_float32(raw.StopGradient(a)), compute_uv=False)
    if tol is None:
        tol = s[..., :1] * (max(a.shape[-2:]) * matrices.epsilon(a.dtype))
    return raw.Sum(cast(s > _threshold(tol, s), dtypes.int32), axis=-1)


def _threshold(value: Any, like: Tensor) -> Tensor:
    is_double = like.dtype.real_dtype is dtypes.float64
    with on_device_of(like):
        return as_float(value, dtypes.float64 if is_double else dtypes.float32)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse.

    Singular values up to `rcond` times the largest count as zero. `rcond` broadcasts against the
    batch. By default it is 10 times the longer side, times the dtype's epsilon, or float32's for
    half precision. The gradient is true at equal singular values and at any rank. NaN or infinity
    is an error. Shapes are checked whatever `validate_args` is.
    """
    a = conversion.convert(a)
    if rcond is None:
        rcond = 10 * max(a.shape[-2:], default=0) * matrices.epsilon(a.dtype)
    return raw.MatrixPseudoInverse(a, _threshold(rcond, a)[..., None, None])
