"""An OpenCL device, and what it offers to the authors of kernels."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plugrad_core.extend import Device, MemoryStats, Precision, Spec, as_ints, dtypes, errors
from plugrad_devices.compiler.scalars import STORED
from plugrad_devices.opencl import arguments
from plugrad_devices.opencl.buffers import Buffer
from plugrad_devices.opencl.compiler import OpenClCompiler
from plugrad_devices.opencl.dialect import dialect_for
from plugrad_devices.opencl.runtime import Runtime


class OpenClDevice(Device):
    """It opens at its first use. `tiled` chooses the form of its kernels: see `Runtime`."""

    def __init__(self, name: str, device: cl.Device, tiled: bool | None = None) -> None:
        self.name = name
        self.hardware = device.name.strip()
        self.driver = f"{device.platform.name} {device.driver_version}"
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        lacking = () if "cl_khr_fp64" in device.extensions else (dtypes.float64,)
        self.dtypes = tuple(dtype for dtype in STORED if dtype not in lacking)
        if not device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            division, sqrt = (3, 4) if device.profile == "EMBEDDED_PROFILE" else (2.5, 3)
            self.precision = Precision(division=division, sqrt=sqrt)  # What the standard allows.
        self._device = device
        self._tiled = not device.type & cl.device_type.CPU if tiled is None else tiled
        dialect = dialect_for(device, self._tiled)
        self._compiler = OpenClCompiler(self, dialect, device.max_compute_units)
        self._opened: Runtime | None = None
        self._lock = threading.Lock()

    @property
    def _runtime(self) -> Runtime:
        if self._opened is None:
            with self._lock:
                try:
                    self._opened = self._opened or Runtime(self.name, self._device, self._tiled)
                except cl.Error as error:
                    raise errors.DeviceError(f"{self.name} cannot be opened: {error}") from error
        return self._opened

    def upload(self, array: NDArray[Any]) -> Buffer:
        return self._runtime.allocator.holding(array)

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = np.empty(buffer.shape, buffer.dtype.dtype)
        if not array.size:
            self.synchronize()
            return array
        buffer = buffer if buffer._is_row_major() else self.contiguous(buffer)
        start = buffer.offset * buffer.dtype.size
        self._runtime.wait(array.reshape(-1).view(np.uint8), buffer.memory, start)
        self._compiler.raise_deferred()
        return array

    def synchronize(self) -> None:
        if self._opened is not None:
            self._opened.wait()
            self._compiler.raise_deferred()

    def memory_stats(self) -> MemoryStats:
        """Counts all buffers, with the few numbers that each prepared kernel keeps."""
        return self._opened.allocator.meter.stats() if self._opened else MemoryStats(0, 0)

    def reset_peak_memory(self) -> None:
        if self._opened is not None:
            self._opened.allocator.meter.reset_peak()

    def record_event(self) -> cl.Event:
        return self._runtime.record_event()

    def elapsed_time(self, start: cl.Event, end: cl.Event) -> float:
        return self._runtime.elapsed_time(start, end)

    def copy_from_peer(self, peer: Device, buffer: Buffer) -> Buffer:
        """Each device has a context of its own, so the driver copies from a mapping of `buffer`."""
        if not (isinstance(peer, OpenClDevice) and buffer.size):
            return self.upload(peer.download(buffer))
        buffer = buffer if buffer._is_row_major() else peer.contiguous(buffer)
        peer.synchronize()
        with peer._runtime.mapped(buffer) as values:
            return self.upload(values)

    def describe(self, buffer: Any) -> Spec:
        if not isinstance(buffer, Buffer):
            raise TypeError("An OpenCL buffer comes from the device's `empty`.")
        return Spec(buffer.shape, buffer.dtype)

    def empty(self, shape: Sequence[int], dtype: Any) -> Buffer:
        """A contiguous buffer for a kernel to fill."""
        spec = Spec(as_ints(shape, "shape"), dtypes.as_dtype(dtype))
        if spec.dtype not in self.dtypes or min(spec.shape, default=0) < 0:
            raise errors.InvalidArgumentError(f"{self.name} cannot hold a buffer of {spec}.")
        return self._runtime.allocator.maker(*spec)()

    def contiguous(self, buffer: Buffer) -> Buffer:
        """`buffer` if its elements are in row-major order from offset 0, and else such a copy."""
        return self._compiler.contiguous(buffer)  # type: ignore[no-any-return]

    def build(self, source: str, name: str) -> Callable[..., None]:
        """The kernel `name` in the OpenCL C `source`, as `launch(global_size, local_size, *args)`.

        `local_size` may be None. An argument is a contiguous buffer, a NumPy scalar, or whatever
        else pyopencl takes. Builds are cached, in the process and on disk.
        """
        runtime = self._runtime
        kernel = runtime.builder.kernel(source, name)
        parameters = arguments.parameters(kernel, name)
        count = len(parameters)

        def launch(global_size: Any, local_size: Any, *args: Any) -> None:
            if len(args) != count:
                raise errors.ArgumentTypeError(f"{name} takes {count} arguments, not {len(args)}.")
            values = list(map(arguments.checked, parameters, args))
            total = as_ints(global_size, "global_size")
            local = None if local_size is None else as_ints(local_size, "local_size")
            if math.prod(total):
                runtime.launch(kernel, total, local, values)

        return launch
