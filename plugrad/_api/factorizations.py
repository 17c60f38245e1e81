"""Solving, inverting and determinants, as `plugrad.linalg` offers them.

Each takes square matrices in its last two axes. A matrix counts as singular if elimination meets
a pivot of exactly zero.
"""

# mypy: disable-error-code="no-any-return"
from typing import Any, NamedTuple

from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_ops.define import move_axis


class LogMatrixDeterminant(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    log_abs_determinant: Tensor


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x for which `matrix @ x` is `rhs`. Batches broadcast. A singular matrix is an error."""
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Like `solve`, for one triangle of `matrix`. The other is not read."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint)


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse, or with `adjoint` its transpose. A singular matrix is an error."""
    return raw.MatrixInverse(input, adjoint=adjoint)


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant. It has gradients of any order at singular matrices too."""
    return raw.MatrixDeterminant(input)


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The determinant as `(sign, log_abs_determinant)`, which is `(0, -inf)` if it is zero."""
    return LogMatrixDeterminant(*raw.LogMatrixDeterminant(input))


def cholesky(input: Any, name: str | None = None, *, raise_on_failure: bool = True) -> Tensor:
    """The lower triangular L for which `L @ transpose(L)` is `input`.

    It reads the lower triangle of a symmetric matrix, and its gradient is symmetric, as in
    TensorFlow. A matrix that is not positive definite is an error. With `raise_on_failure=False`
    its whole factor is NaN instead, and passes back a gradient of zero if it is not used.
    """
    x = conversion.convert(input)
    if x.ndim >= 2 and x.shape[-1] == x.shape[-2] and x.dtype.is_floating:
        # This adds zero, and sends half of each gradient below the diagonal to its mirror image.
        skew = 0.5 * (move_axis(x, x.ndim - 1, x.ndim - 2) - x)
        skew = raw.SelectV2(raw.IsFinite(skew), skew, 0)
        x = x + (skew - raw.StopGradient(skew))
    return raw.Cholesky(x) if raise_on_failure else raw.CholeskyOrNan(x)
