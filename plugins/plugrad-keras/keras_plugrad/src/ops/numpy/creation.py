"""NumPy's functions that make arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import standardize_dtype
from keras.src.backend.config import floatx

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor, promote
from keras_plugrad.src.ops.numpy.elementwise import power
from keras_plugrad.src.ops.numpy.shapes import broadcast_to, moveaxis
from keras_plugrad.src.ops.operands import (
    as_float,
    as_floats,
    as_number,
    as_numbers,
    as_tuple,
    widened,
)


def array(x: Any, dtype: Any = None) -> pg.Tensor:
    return convert_to_tensor(x, dtype)


def copy(x: Any) -> pg.Tensor:
    return pg.identity(convert_to_tensor(x))


def zeros(shape: Any, dtype: Any = None) -> pg.Tensor:
    return pg.zeros(as_tuple(shape), standardize_dtype(dtype))


def ones(shape: Any, dtype: Any = None) -> pg.Tensor:
    return pg.ones(as_tuple(shape), standardize_dtype(dtype))


empty = zeros


def full(shape: Any, fill_value: Any, dtype: Any = None) -> pg.Tensor:
    return broadcast_to(cast(fill_value, dtype), shape)


def zeros_like(x: Any, dtype: Any = None) -> pg.Tensor:
    return pg.zeros_like(convert_to_tensor(x), dtype and standardize_dtype(dtype))


def ones_like(x: Any, dtype: Any = None) -> pg.Tensor:
    return pg.ones_like(convert_to_tensor(x), dtype and standardize_dtype(dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    return full(x.shape, fill_value, dtype or x.dtype.name)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> pg.Tensor:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    tensors = as_numbers(*bounds)
    dtype = dtype or tensors[0].dtype.name
    if all(isinstance(each, int | float | np.number) for each in bounds):
        return cast(np.arange(*bounds), dtype)  # Rounding the bounds first could change the length.
    first, last, stride = map(widened, tensors)
    last = pg.where(stride > 0, pg.maximum(first, last), pg.minimum(first, last))
    return cast(pg.range(first, last, stride), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (num := int(num)) < 0:
        raise pg.errors.InvalidArgumentError(f"linspace: `num` must be non-negative, not {num}.")
    is_double = dtype is not None and standardize_dtype(dtype) == "float64"
    ends = promote(start, stop, dtype=dtype) if is_double else as_floats(start, stop)
    dtype = standardize_dtype(dtype or ends[0].dtype.name)
    first, last = map(widened, ends)
    intervals = num - 1 if endpoint else num
    step = (last - first) / (intervals if intervals > 0 else np.nan)
    count = pg.reshape(pg.cast(pg.range(num), first.dtype), [num, *[1] * step.ndim])
    points = first + count * (last - first) / max(intervals, 1)
    if endpoint and num > 1:
        points = pg.where(count == intervals, last, points)
    points = cast(moveaxis(pg.floor(points) if "int" in dtype else points, 0, axis), dtype)
    return (points, pg.cast(step, ends[0].dtype)) if retstep else points


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> pg.Tensor:
    wanted = standardize_dtype(dtype or as_floats(start, stop)[0].dtype.name)
    wide = wanted if wanted in ("float64", "complex64", "complex128") else "float32"
    exponents = linspace(start, stop, num, endpoint, dtype=wide)
    return cast(moveaxis(power(base, exponents), 0, axis), wanted)


def _offsets(rows: Any, columns: Any) -> pg.Tensor:
    """Which diagonal each element of a matrix is on."""
    return pg.range(rows if columns is None else columns) - pg.range(rows)[:, None]


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> pg.Tensor:
    return cast(_offsets(N, M) == k, dtype)


def identity(n: Any, dtype: Any = None) -> pg.Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> pg.Tensor:
    return cast(_offsets(N, M) <= k, dtype)


def tril(x: Any, k: int = 0) -> pg.Tensor:
    x = convert_to_tensor(x)
    return pg.where(_offsets(*_matrix_shape(x)) <= k, x, pg.zeros([], x.dtype))


def triu(x: Any, k: int = 0) -> pg.Tensor:
    x = convert_to_tensor(x)
    return pg.where(_offsets(*_matrix_shape(x)) >= k, x, pg.zeros([], x.dtype))


def _matrix_shape(x: pg.Tensor) -> tuple[int, int]:
    """The sizes of the last two axes. A vector stands for each row of a square."""
    if not x.ndim:
        raise pg.errors.InvalidArgumentError("A scalar has no triangle.")
    return x.shape[-min(x.ndim, 2)], x.shape[-1]


def vander(x: Any, N: int | None = None, increasing: bool = False) -> pg.Tensor:
    x = as_number(x)
    exponents = pg.cast(pg.range(x.shape[0] if N is None else N), x.dtype)
    return pg.pow(x[:, None], exponents if increasing else exponents[::-1])


def meshgrid(*x: Any, indexing: str = "xy") -> list[pg.Tensor]:
    if indexing not in ("xy", "ij"):
        raise pg.errors.InvalidArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}.")
    vectors = [pg.reshape(convert_to_tensor(each), [-1]) for each in x]
    axes = list(range(len(x)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [len(vectors[axis]) for axis in axes]
    return [
        pg.broadcast_to(vector[(..., *[None] * (len(x) - 1 - axis))], shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def _window(function: Callable[[int], Any]) -> Callable[[Any], pg.Tensor]:
    return lambda x: cast(function(int(convert_to_tensor(x))), floatx())


bartlett = _window(np.bartlett)
blackman = _window(np.blackman)
hamming = _window(np.hamming)
hanning = _window(np.hanning)


def kaiser(x: Any, beta: Any) -> pg.Tensor:
    length, beta = int(convert_to_tensor(x)), pg.abs(widened(as_float(beta)))
    places = np.linspace(-1, 1, length) if length > 1 else np.zeros(max(length, 0))
    heights = beta * cast(np.sqrt(1 - places**2), beta.dtype.name)
    ratio = pg.math.bessel_i0e(heights) / pg.math.bessel_i0e(beta)
    return cast(ratio * pg.exp(heights - beta), floatx())
