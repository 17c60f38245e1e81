"""One GPU. Its buffers are CuPy arrays from CuPy's memory pool, which may be strided views."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import Device, DType, MemoryStats, Precision, Spec, as_ints, dtypes, errors
from plugrad_devices.cuda import building
from plugrad_devices.cuda.compiler import CudaCompiler
from plugrad_devices.cuda.context import Context

INSTALL = (
    "run `pip install '.[cuda13]'` in plugrad's checkout, or '.[cuda12]' if `nvidia-smi` "
    "shows CUDA 12"
)
_DLPACK_CUDA = 2
# By class name, since CuPy cannot import cuBLAS's class where that library is missing.
_OUT_OF_MEMORY = {"CUDARuntimeError": 2, "CUDADriverError": 2, "CUBLASError": 3, "CuFFTError": 2}


class CudaDevice(Device):
    """All work goes to one stream of its own, in order, whichever stream CuPy has current."""

    is_gpu = True
    fusion_threshold = 1  # A launch costs the host as much for one element as for a million.

    def __init__(self, cupy: Any, index: int, driver: str, held: Collection[DType]) -> None:
        self.name, self.driver, self.dtypes = f"cuda:{index}", driver, held
        self.dlpack_device = (_DLPACK_CUDA, index)
        if os.environ.get("CUPY_TF32", "").strip("0 "):
            self.precision = Precision(products="tf32")
        self._cupy = cupy
        self._compiler = CudaCompiler(self)
        self._gpu, self._context = cupy.cuda.Device(index), Context(cupy, index)
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._lent: dict[int, list[Any]] = {}
        self._lending = threading.Lock()

    @cached_property
    def _properties(self) -> Any:
        return self._cupy.cuda.runtime.getDeviceProperties(self._gpu.id)

    @cached_property
    def hardware(self) -> str:  # type: ignore[override]
        return str(self._properties["name"].decode())

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` with this GPU and its stream current, and CUDA's errors as ours."""
        try:
            return self._context.run(function, *args)
        except errors.PlugradError:
            raise
        except (MemoryError, RuntimeError, ImportError) as error:
            if (ours := self._translated(error)) is None:
                raise
            raise ours from error

    def _translated(self, error: Exception) -> Exception | None:
        kind = type(error).__name__
        status = getattr(error, "status", getattr(error, "result", None))
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.get(kind, -1) == status:
            return errors.ResourceExhaustedError(
                f"{self} is out of memory: {str(error).rstrip('.')}. "
                "Free tensors or tapes, or use smaller ones."
            )
        if kind in _OUT_OF_MEMORY:
            return errors.DeviceError(
                f"{self} failed: {error}. An earlier kernel may be the cause: "
                "CUDA_LAUNCH_BLOCKING=1 makes that one raise."
            )
        if kind == "DynamicLibNotFoundError" or "libcu" in str(error):
            return errors.DeviceError(
                f"{self} lacks a CUDA library: {error}\nTo get it, {INSTALL}."
            )
        return None

    def launch(self, kernel: Callable[..., Any], buffers: Sequence[Any]) -> Any:
        return self._call(kernel, *buffers)

    def upload(self, array: NDArray[Any]) -> Any:
        # CuPy reads pinned memory after it has returned, so it gets a copy that nobody changes.
        # It fills an array of no axes from a scalar, which turns -0.0 into 0.0, so that has one.
        private = np.array(array, order="C", ndmin=1)
        buffer = self._call(self._cupy.array, private)
        return buffer if array.ndim else buffer.reshape(())

    def download(self, buffer: Any) -> NDArray[Any]:
        self._compiler.raise_deferred()
        values: NDArray[Any] = self._call(buffer.get)
        return values

    def synchronize(self) -> None:
        if self._context.stream is not None:
            # An event also comes after what plugins' kernels have put on the default stream.
            self._call(self.record_event().synchronize)
            self._compiler.raise_deferred()

    def memory_stats(self) -> MemoryStats | None:
        """Of CuPy's pool, with the program's own CuPy arrays. None under another allocator."""
        if self._cupy.cuda.get_allocator() != self._cupy.get_default_memory_pool().malloc:
            return None
        in_use = 0 if self._context.stream is None else self._call(self._context.in_use)
        return MemoryStats(in_use, max(in_use, self._context.peak))

    def reset_peak_memory(self) -> None:
        self._context.peak = 0
        self.memory_stats()

    def record_event(self) -> Any:
        return self._call(lambda: self._context.stream.record())

    def elapsed_time(self, start: Any, end: Any) -> float:
        self._call(end.synchronize)
        return float(self._call(self._cupy.cuda.get_elapsed_time, start, end)) / 1000

    def copy_from_peer(self, peer: Device, buffer: Any) -> Any:
        assert isinstance(peer, CudaDevice)
        peer._compiler.raise_deferred()
        source, copy = peer.contiguous(buffer), self.empty(buffer.shape, buffer.dtype)
        self._follow(peer)
        self._call(copy.data.copy_from_device_async, source.data, source.nbytes)
        peer._follow(self)  # Its pool may hand the source's memory out again at once.
        return copy

    def _follow(self, other: "CudaDevice") -> None:
        """Makes later work here wait for what is queued there. The host does not wait."""
        event = other.record_event()
        self._call(lambda: self._context.stream.wait_event(event))

    def describe(self, buffer: Any) -> Spec:
        if not isinstance(buffer, self._cupy.ndarray) or (
            buffer.size and buffer.device.id != self._gpu.id
        ):
            raise TypeError(f"A buffer of {self} is a CuPy array on that GPU.")
        return super().describe(buffer)

    def empty(self, shape: Sequence[int], dtype: Any) -> Any:
        """A contiguous buffer for a kernel to fill."""
        spec = Spec(as_ints(shape, "shape"), dtypes.as_dtype(dtype))
        if spec.dtype not in self.dtypes or min(spec.shape, default=0) < 0:
            raise errors.InvalidArgumentError(f"{self} has no buffers of {spec}.")
        return self._call(self._cupy.empty, spec.shape, spec.dtype.dtype)

    def contiguous(self, buffer: Any) -> Any:
        """`buffer` if its elements are in row-major order with no gaps, and else such a copy."""
        return buffer if buffer.flags.c_contiguous else self._call(buffer.copy)

    def build(self, source: str, name: str) -> Callable[..., None]:
        """The kernel `name` in the CUDA C `source`, as `launch(grid, block, *args, shared=0)`.

        `grid` counts blocks and `block` threads, each as a number or up to three. An argument is
        a contiguous buffer, a NumPy scalar, or whatever else CuPy takes. `shared` is the bytes of
        dynamic shared memory. Builds are cached, in the process and on disk.
        """
        kernel, parameters = self._built(source, name), building.parameters(source, name)

        def launch(grid: Any, block: Any, *args: Any, shared: int = 0) -> None:
            building.check_arguments(self._cupy, name, parameters, args)
            grid, block = as_ints(grid, "grid"), as_ints(block, "block")
            if all(grid):  # CuPy would run one block in place of none.
                self._call(lambda: kernel(grid, block, args, shared_mem=shared))

        return launch

    def _built(self, source: str, name: str, options: tuple[str, ...] = ()) -> Any:
        key = (source, name, options)
        if key not in self._kernels:
            self._kernels[key] = self._call(building.build, self._cupy, *key)
        return self._kernels[key]

    def to_dlpack(
        self, buffer: Any, *, stream: Any, max_version: tuple[int, int] | None, copy: bool
    ) -> Any:
        self._compiler.raise_deferred()
        if not copy and min(buffer.strides, default=0) < 0:  # PyTorch would end the process.
            raise BufferError("A reversed view is exported only as a copy. Leave out copy=False.")
        array = self._call(buffer.copy) if copy else buffer
        return self._call(lambda: array.__dlpack__(stream=stream, max_version=max_version))

    def from_dlpack(self, source: Any) -> Any:
        def copied() -> Any:
            view = self._cupy.from_dlpack(source)
            self.describe(view)
            # A capsule does not say which stream is writing to it, and CuPy's arrays name ours.
            self._gpu.synchronize()
            buffer = view.copy()
            self._context.stream.synchronize()  # The owner may write on another stream from now on.
            return buffer

        return self._call(copied)

    def cuda_array_interface(self, buffer: Any) -> dict[str, Any] | None:
        if dtypes.as_dtype(buffer.dtype) is dtypes.bfloat16:  # The interface has no name for it.
            return None
        self._compiler.raise_deferred()
        with self._lending:
            return dict(self._call(lambda: self._lend(buffer).__cuda_array_interface__))

    def _lend(self, buffer: Any) -> Any:
        """A copy that lives as long as `buffer`: the interface never says when a consumer is done.

        Consumers ask again and again, so the last copy serves until one of them writes to it.
        """
        key = id(buffer)
        if key not in self._lent:
            self._lent[key] = []
            weakref.finalize(buffer, self._lent.pop, key)
        copies = self._lent[key]
        if copies:
            self._gpu.synchronize()
        if not copies or _differ(copies[-1], buffer):
            copies.append(buffer.copy())
            self._context.stream.synchronize()  # PyTorch ignores the interface's stream.
        return copies[-1]


def _differ(a: Any, b: Any) -> bool:
    """Whether the bits of two arrays differ."""
    if a.dtype.kind == "c":
        return _differ(a.real, b.real) or _differ(a.imag, b.imag)
    bits = f"uint{8 * a.dtype.itemsize}"
    return bool((a.view(bits) != b.view(bits)).any())
