"""Large arrays from a pool. A block goes back when the last view of it has gone."""

import math
import os
import weakref
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plugrad_devices.meter import Meter
from plugrad_devices.pool import Pool

Result = TypeVar("Result")

POOLED_BYTES = 1 << 17
"""From here on the C allocator maps fresh pages for an array, and each costs a fault."""

_ALIGNMENT = 64


def _allocate(size: int) -> memoryview:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].data


class _Lease(weakref.ref[Any]):
    """Ends when the array that all views of some memory refer to has gone."""

    __slots__ = ("block", "key", "size")
    block: memoryview | None
    key: int
    size: int


meter = Meter()
"""Counts arrays of `POOLED_BYTES` or more. Counting smaller ones would slow small ops."""

_pool = Pool(_allocate)
_leases: dict[int, _Lease] = {}  # By the id of the array.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)


def _expire(
    lease: _Lease,
    leases: dict[int, _Lease] = _leases,
    pool: Pool[memoryview] = _pool,
    meter: Meter = meter,
) -> None:
    # The defaults outlive the module's globals when Python shuts down.
    del leases[lease.key]
    meter.in_use -= lease.size
    if lease.block is not None:
        pool.give_back(lease.block.nbytes, lease.block)


def _lease(base: NDArray[Any], block: memoryview | None) -> None:
    lease = _Lease(base, _expire)
    lease.block, lease.key, lease.size = block, id(base), base.nbytes
    if _leases.setdefault(lease.key, lease) is lease:
        meter.add(lease.size)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], room: int = 0) -> NDArray[Any]:
    """Like `np.empty`. A large array lies in a block of at least `room` bytes."""
    count = math.prod(shape)
    if count * dtype.itemsize < POOLED_BYTES:
        return np.empty(shape, dtype)
    block = _pool.take(Pool.rounded(max(count * dtype.itemsize, room)))
    # A view's base is the first array in its chain whose own base is no array. That is `flat`,
    # so it lives exactly as long as some view does.
    flat = np.frombuffer(block, dtype, count)
    _lease(flat, block)
    return flat.reshape(shape)


def counted(result: Result) -> Result:
    """A kernel's array or list of them. Large ones that NumPy has allocated now count as in use."""
    for array in result if isinstance(result, list | tuple) else (result,):
        while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
            array = array.base
        if type(array) is np.ndarray and array.nbytes >= POOLED_BYTES and id(array) not in _leases:
            _lease(array, None)
    return result


def release_idle() -> None:
    _pool.release_idle()
