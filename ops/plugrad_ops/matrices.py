"""The matrix algebra in which the gradients of factorizations are written."""

import math
from functools import reduce
from typing import Any

import numpy as np

from plugrad_core.extend import Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.tensors import conj, filled, move_axis


def transposed(x: Tensor) -> Tensor:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def adjoint(x: Tensor) -> Tensor:
    return conj(transposed(x))


def adjoint_times(a: Tensor, b: Tensor) -> Any:
    return raw.MatMul(conj(a), b, transpose_a=True)


def times_adjoint(a: Tensor, b: Tensor) -> Any:
    return raw.MatMul(a, conj(b), transpose_b=True)


def over_adjoint(x: Tensor, upper: Tensor) -> Tensor:
    """`x` times the inverse of the adjoint of the upper triangle of `upper`."""
    return adjoint(raw.MatrixTriangularSolve(upper, adjoint(x), lower=False))


def skew(x: Tensor) -> Any:
    """Twice the anti-Hermitian part."""
    return x - adjoint(x)


def lower_triangle(x: Tensor) -> Any:
    return raw.MatrixBandPart(x, num_lower=-1, num_upper=0)


def upper_triangle(x: Tensor) -> Any:
    return raw.MatrixBandPart(x, num_lower=0, num_upper=-1)


def lower_half(x: Tensor) -> Any:
    """The lower triangle, with half of the diagonal."""
    return lower_triangle(x) - 0.5 * raw.MatrixBandPart(x, num_lower=0, num_upper=0)


def padded(x: Tensor, before: int, after: int) -> Any:
    """With zeros around the last axis."""
    first, last = (filled(0, (*x.shape[:-1], count), x.dtype) for count in (before, after))
    return raw.ConcatV2(first, x, last, axis=-1) if before or after else x


def identity(size: int, dtype: dtypes.DType) -> Any:
    return raw.MatrixDiag(filled(1, (size,), dtype))


def real(x: Tensor) -> Any:
    return raw.Real(x) if x.dtype.is_complex else x


def promoted(x: Tensor, like: Tensor) -> Any:
    """`x` as complex numbers, if `like` holds such."""
    return raw.Complex(x, 0) if like.dtype.is_complex and not x.dtype.is_complex else x


def total(*terms: Tensor | None) -> Any:
    """The sum of the terms that are present, or None if none is."""
    present = [term for term in terms if term is not None]
    return reduce(raw.AddV2, present) if present else None


def epsilon(dtype: dtypes.DType) -> float:
    """The spacing of numbers at 1. Half precision is factorized in float32 or wider."""
    return float(np.finfo(np.float64 if dtype.real_dtype is dtypes.float64 else np.float32).eps)


def relative_noise(size: int, dtype: dtypes.DType) -> float:
    """The gap that rounding opens between equal eigen- or singular values, over the largest."""
    return (8 + 2 * math.sqrt(size)) * epsilon(dtype)
