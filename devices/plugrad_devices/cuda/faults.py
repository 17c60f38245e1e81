"""Checks of indices that run on the GPU, and raise at the next read."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad_devices.arrays.structural import index_error
from plugrad_devices.compiler import expressions
from plugrad_devices.cuda.building import BLOCK
from plugrad_devices.deferred import DeferredErrors

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice

_OPS = ("Gather", "ScatterAddRows")
_MOST_BLOCKS = 1 << 12
_LARGEST = np.iinfo(np.int64).max
C_TYPES = {"int32": "int", "int64": "long long"}

# The record holds the code of the first check that failed, then its lowest and highest bad value.
_SOURCE = """
extern "C" __global__ void check(const T* values, long long count, long long size,
                                 unsigned long long code, long long* record) {
    const long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        const long long value = values[i];
        if (0 <= value && value < size) continue;
        const unsigned long long first = atomicCAS((unsigned long long*)record, 0ULL, code);
        if (first == 0 || first == code) {
            atomicMin(record + 1, value);
            atomicMax(record + 2, value);
        }
    }
}
"""


def strided_launch(count: int) -> tuple[tuple[int], tuple[int]]:
    """The grid and the block for a kernel whose threads stride over `count` elements."""
    return (min(-(-count // BLOCK), _MOST_BLOCKS),), (BLOCK,)


class Faults:
    """One GPU's records of bad values. A check is called with that GPU current.

    The op itself runs all the same. That is safe: CuPy wraps each index into its array.
    """

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._errors = DeferredErrors(device.name, self._lock, self._new_record, self._fetch)

    def check_indices(self, name: str, indices: Any, size: int) -> None:
        if indices.size and not size:  # There is nowhere to wrap them to.
            values = self._device.download(indices)
            raise index_error(name, int(values.min()), int(values.max()), size)
        if not indices.size:
            return
        device, code = self._device, 1 + _OPS.index(name) + len(_OPS) * size
        kernel = device._built(f"typedef {C_TYPES[indices.dtype.name]} T;{_SOURCE}", "check")
        limits = np.int64(indices.size), np.int64(size)
        values = device.contiguous(indices)
        with self.record() as record:
            kernel(*strided_launch(values.size), (values, *limits, np.uint64(code), record))

    @contextmanager
    def record(self) -> Iterator[Any]:
        """The buffer for a kernel that is launched within this block to report to."""
        with self._lock:
            yield self._errors.record()

    def report(self) -> None:
        """Raise the error that is due, if any. It waits only if a check has been queued."""
        self._errors.report()

    def _new_record(self) -> Any:
        return self._device.upload(np.array([0, _LARGEST, -_LARGEST - 1], np.int64))

    def _fetch(self, record: Any) -> Exception | None:
        code, low, high = self._device._call(record.get).tolist()
        return _error_for(code, low, high) if code else None


def _error_for(code: int, first: int, second: int) -> Exception:
    if code < 0:  # From a compiled kernel.
        return expressions.error_for(-code, first, second)
    size, number = divmod(code - 1, len(_OPS))
    return index_error(_OPS[number], first, second, size)
