"""The CPU device. Its buffers are NumPy arrays, which may be strided views."""

import math
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import (
    Backend,
    Call,
    Device,
    MemoryStats,
    Op,
    PreparedKernel,
    Spec,
    dtypes,
    hookimpl,
)
from plugrad_devices.cpu import memory, routing, threads


class Cpu(Device):
    name = "cpu"
    driver = f"NumPy {np.__version__}"
    dtypes = dtypes.EVERY_DTYPE

    @cached_property
    def hardware(self) -> str:  # type: ignore[override]
        with suppress(OSError):
            for line in Path("/proc/cpuinfo").read_text().splitlines():
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
        return platform.processor() or platform.machine()

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.nbytes < memory.POOLED_BYTES:
            return array.copy()
        if array.dtype.hasobject:
            return memory.counted(array.copy())
        buffer = memory.empty(array.shape, array.dtype)
        buffer[...] = array
        return buffer

    def download(self, buffer: NDArray[Any]) -> NDArray[Any]:
        return buffer

    def memory_stats(self) -> MemoryStats:
        """Counts buffers of 128 KiB or more, and compiled kernels' scratch space of that size."""
        return memory.meter.stats()

    def reset_peak_memory(self) -> None:
        memory.meter.reset_peak()

    def launch(self, kernel: Callable[..., Any], buffers: Sequence[Any]) -> Any:
        """Inputs are read-only, NumPy is quiet, and a NumPy scalar passes for an array."""
        views = [buffer.view() for buffer in buffers]
        for view in views:
            view.flags.writeable = False
        result = threads.quiet().run(kernel, *views)
        if type(result) in (list, tuple):
            result = [np.asarray(each) if isinstance(each, np.generic) else each for each in result]
        elif isinstance(result, np.generic):
            return np.asarray(result)
        elif type(result) is np.ndarray and result.nbytes < memory.POOLED_BYTES:
            return result
        return memory.counted(result)

    def describe(self, buffer: Any) -> Spec:
        if not (type(buffer) is np.ndarray and buffer.dtype.isnative and buffer.flags.aligned):
            raise TypeError("A CPU buffer is an aligned NumPy array, in native byte order.")
        return super().describe(buffer)


_cpu = Cpu()


@hookimpl
def plugrad_backends() -> Iterator[Backend]:
    yield Backend("cpu", lambda: [_cpu])


@hookimpl
def plugrad_kernel(op: Op, device: Device) -> PreparedKernel | None:
    prepare = routing.preparer(op) if device is _cpu else None
    return prepare and PreparedKernel(partial(_counting, prepare), direct=True)


def _counting(prepare: Callable[[Call], Any], call: Call) -> Any:
    """A direct kernel skips `launch`, so one whose results may be large counts them itself."""
    kernel = prepare(call)
    may_be_large = call.op.data_dependent or any(
        math.prod(shape) * dtype.dtype.itemsize >= memory.POOLED_BYTES
        for shape, dtype in call.outputs
    )
    if kernel is NotImplemented or not may_be_large:
        return kernel
    return lambda *arrays: memory.counted(kernel(*arrays))


@hookimpl
def plugrad_compiler(device: Device) -> Any:
    return routing.compiler_of(device) if device is _cpu else None
