"""Buffers: strided views of device memory, which is used again when the last view has gone."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from plugrad_core.extend import DType, dtypes, errors
from plugrad_devices.compiler.affine import Layout, Shape, is_row_major, row_major
from plugrad_devices.meter import Meter
from plugrad_devices.opencl.gate import Gate, Memory
from plugrad_devices.pool import Pool

_SMALL = 1 << 16  # Bytes. Up to here the pool's bookkeeping would cost as much as the launch.
_SMALL_KEPT = 1 << 22  # Bytes of idle blocks of each small size.
_SMALLEST = 1 << 9
_MOST_DROPPED = 256


class Buffer:
    """Element `i, j, ...` is at `offset + i * strides[0] + j * strides[1] + ...` in `memory`."""

    __slots__ = ("_layout", "_owner", "dtype", "memory", "shape")

    def __init__(
        self, memory: cl.Buffer, shape: Shape, dtype: DType, layout: Layout, owner: Any = None
    ) -> None:
        self.memory = memory
        self.shape = shape
        self.dtype = dtype
        self._layout = layout
        self._owner = owner

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offset(self) -> int:
        return self._layout[0]

    @property
    def strides(self) -> Shape:
        return self._layout[1]

    def _view(self, shape: Shape, layout: Layout) -> "Buffer":
        owner = self if type(self) is _Pooled else self._owner
        return Buffer(self.memory, shape, self.dtype, layout, owner)

    def _is_row_major(self) -> bool:
        return is_row_major(self.shape, self.strides)

    def __repr__(self) -> str:
        return f"<OpenCL buffer {self.dtype}{list(self.shape)}>"


class _Pooled(Buffer):
    """Its `_owner` is the function that takes the memory back, the meter, and the bytes counted.

    Kernels that use the memory may still be queued then. That is safe, as the queue is in order.
    """

    __slots__ = ()

    def __del__(self) -> None:
        keep, meter, size = self._owner
        meter.in_use -= size
        keep(self.memory)


def _let_go(memory: cl.Buffer) -> None:
    """Uploads have sizes of their own, so their memory goes back to the driver."""


class Allocator:
    """The memory of one device. `flush` opens the `gate`."""

    def __init__(
        self, name: str, context: cl.Context, gate: Gate, flush: Callable[[], None]
    ) -> None:
        self._name, self._context, self._gate, self._flush = name, context, gate, flush
        (device,) = context.devices
        self._largest, self._capacity = device.max_mem_alloc_size, device.global_mem_size
        self._flags: int = cl.mem_flags.READ_WRITE
        if device.type & cl.device_type.CPU:  # Else PoCL allocates late, and crashes if it cannot.
            self._flags |= cl.mem_flags.ALLOC_HOST_PTR
        self.meter, self._pool = Meter(), Pool(self._allocate)
        self._small: dict[int, deque[cl.Buffer]] = {}

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Buffer]:
        """A function that gives an unwritten, contiguous buffer each time."""
        needed, layout = math.prod(shape) * dtype.size, (0, row_major(shape))
        take: Callable[[], cl.Buffer]
        keep: Callable[[cl.Buffer], None]
        if needed > _SMALL:
            size = max(min(Pool.rounded(needed), self._largest), needed)
            take, keep = partial(self._pool.take, size), partial(self._pool.give_back, size)
        else:
            size = max(1 << (needed - 1).bit_length(), _SMALLEST)
            idle = self._small.setdefault(size, deque(maxlen=_SMALL_KEPT // size))
            take, keep = idle.pop, idle.append
        count, owner = self.meter.add, (keep, self.meter, needed)

        def make() -> Buffer:
            try:
                memory = take()
            except IndexError:  # No small block is idle.
                memory = self._allocate(size)
            count(needed)
            return _Pooled(memory, shape, dtype, layout, owner)

        return make

    def holding(self, array: NDArray[Any]) -> Buffer:
        """New memory that starts as a copy of `array`, so that the queue plays no part."""
        shape, dtype = array.shape, dtypes.as_dtype(array.dtype)
        if not array.size:
            return self.maker(shape, dtype)()
        self._require(array.nbytes, 0)
        content = array.astype(dtype.dtype, "C", copy=False).reshape(-1).view("u1")
        memory, owner = self._create(content.size, content), (_let_go, self.meter, content.size)
        self.meter.add(content.size)
        return _Pooled(memory, shape, dtype, (0, row_major(shape)), owner)

    def _allocate(self, size: int) -> cl.Buffer:
        self._require(size, self._pool.held)
        return self._create(size, None)

    def _require(self, size: int, held: int) -> None:
        """Most drivers promise memory that they do not have, and fail much later."""
        if size > self._largest:
            raise self._exhausted(size, f"its largest buffer has {self._largest:,}")
        if held + size > self._capacity:
            raise self._exhausted(size, f"{held:,} of its {self._capacity:,} are in use")

    def _create(self, size: int, content: NDArray[Any] | None) -> cl.Buffer:
        flags = self._flags | (0 if content is None else cl.mem_flags.COPY_HOST_PTR)
        try:
            if size > _SMALL or len(self._gate.dropped) > _MOST_DROPPED:
                self._flush()  # So that what has been dropped makes room.
            memory = Memory(self._context, flags, size, content)
            memory.gate = self._gate
            return memory
        except cl.Error as error:
            raise self._exhausted(size, str(error)) from error

    def _exhausted(self, size: int, why: str) -> errors.ResourceExhaustedError:
        return errors.ResourceExhaustedError(
            f"{self._name} has no room for {size:,} bytes: {why}. Free tensors or tapes, or use "
            "smaller ones."
        )
