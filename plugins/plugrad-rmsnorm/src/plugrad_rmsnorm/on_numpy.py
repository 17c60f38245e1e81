"""The CPU's kernels. They work in place on their own results, to allocate few large arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _mean_product(a: Array, b: Array) -> Any:
    return np.vecdot(a, b)[..., None] / a.shape[-1]


def forward(x: Array, scale: Array, epsilon: float) -> Any:
    y = x * (1 / np.sqrt(_mean_product(x, x) + epsilon))
    y *= scale
    return y


def backward(upstream: Array, x: Array, scale: Array, epsilon: float) -> list[Any]:
    factor = 1 / np.sqrt(_mean_product(x, x) + epsilon)
    unit = x * factor
    for_x = upstream * unit
    # NumPy adds the rows one by one, so in float32 the error would grow with their number.
    for_scale = for_x.sum(tuple(range(x.ndim - 1)), np.float64).astype(x.dtype)
    np.multiply(upstream, scale, out=for_x)
    unit *= _mean_product(for_x, unit)
    for_x -= unit
    for_x *= factor
    return [for_x, for_scale]
