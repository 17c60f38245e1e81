"""Puts an array on a device as it is, or as a view with other strides."""

from typing import Any

import numpy as np

from plugrad._conformance.hard_values import Array
from plugrad_core.extend import Device, Tensor, raw_ops
from plugrad_core.frontend import conversion


def dense(array: Array, device: Device) -> Tensor:
    """`array` on `device`, or on the host if the device lacks its dtype."""
    return conversion.convert(array, device=device)


def transposed(array: Array, device: Device) -> Any:
    return raw_ops.Transpose(dense(array.T.copy(), device))


def _sliced(array: Array, device: Device, shape: list[int], key: tuple[slice, ...]) -> Tensor:
    whole = np.full(shape, 77).astype(array.dtype)
    whole[key] = array
    return dense(whole, device)[key]


def strided(array: Array, device: Device) -> Tensor:
    """Every other element, and the first axis backwards."""
    key = (slice(-2, None, -2), *[slice(1, None, 2)] * (array.ndim - 1))
    return _sliced(array, device, [2 * size + 1 for size in array.shape], key)


def offset(array: Array, device: Device) -> Any:
    """Contiguous, but starting at an address that suits no vector load."""
    flat = _sliced(array.reshape(-1), device, [array.size + 2], (slice(1, -1),))
    return raw_ops.Reshape(flat, shape=array.shape)


def broadcast(array: Array, device: Device) -> Any:
    return raw_ops.BroadcastTo(dense(array[:1], device), shape=array.shape)
