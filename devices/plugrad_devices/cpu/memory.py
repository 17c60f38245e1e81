"""Large arrays from a pool. A block goes back when the last view of it has gone."""

import math
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_devices.pool import Pool

POOLED_BYTES = 1 << 17
"""From here on the C allocator maps fresh pages for an array, and each costs a fault."""

_ALIGNMENT = 64


def _allocate(size: int) -> memoryview:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].data


class _Lease(weakref.ref[Any]):
    __slots__ = ("block",)
    block: memoryview


_pool = Pool(_allocate)
_leases: dict[int, _Lease] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)


def _expire(
    lease: _Lease, leases: dict[int, _Lease] = _leases, pool: Pool[memoryview] = _pool
) -> None:
    # The defaults outlive the module's globals when Python shuts down.
    del leases[id(lease)]
    pool.give_back(lease.block.nbytes, lease.block)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`."""
    count = math.prod(shape)
    if count * dtype.itemsize < POOLED_BYTES:
        return np.empty(shape, dtype)
    block = _pool.take(Pool.rounded(count * dtype.itemsize))
    # A view's base is the first array in its chain whose own base is no array. That is `flat`,
    # so it lives exactly as long as some view does.
    flat = np.frombuffer(block, dtype, count)
    lease = _Lease(flat, _expire)
    lease.block = block
    _leases[id(lease)] = lease
    return flat.reshape(shape)


def release_idle() -> None:
    _pool.release_idle()
