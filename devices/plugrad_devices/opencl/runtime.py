"""`Runtime`: an open device, with its one in-order queue, its memory and its builds."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plugrad_core.extend import errors
from plugrad_devices.opencl import pocl
from plugrad_devices.opencl.buffers import Allocator, Buffer
from plugrad_devices.opencl.building import Builder
from plugrad_devices.opencl.gate import Gate


class Runtime:
    """With `tiled`, kernels take the form for GPUs: many threads, and local memory.

    Without it they take that for CPUs: few work items, each alone in its group, with loops over
    vectors.
    """

    def __init__(self, name: str, device: cl.Device, tiled: bool) -> None:
        if pocl.is_wheel(device):
            pocl.name_the_processor(device)
        self.name = name
        context, self._device = cl.Context([device]), device
        self.queue = cl.CommandQueue(context)
        self._gate = Gate(context)
        self.allocator = Allocator(name, context, self._gate, self._flush)
        self.builder = Builder(name, context)
        self.lock = threading.RLock()  # A kernel holds its arguments until it is queued.
        self._batches = not tiled and pocl.has_threads(device)
        self._process = os.getpid()
        atexit.register(self._drain)

    def largest_group(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers allows fewer threads than its device."""
        return int(
            kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        )

    def launcher(self, kernel: cl.Kernel, threads: int) -> Callable[..., None] | None:
        """`launch(groups, buffers)`, or None if the kernel cannot have `threads`."""
        if threads > self.largest_group(kernel):
            return None
        gate, batches, local = self._gate, self._batches, (threads,)
        lock, queue, set_arg, enqueue = self.lock, self.queue, kernel.set_arg, _enqueue

        def launch(groups: int, buffers: Sequence[Buffer]) -> None:
            total, brief, index = (groups * threads,), groups == 1 and batches, 0
            try:
                with lock:
                    for buffer in buffers:
                        set_arg(index, buffer.memory)
                        index += 1
                    if gate.room and brief:
                        enqueue(queue, kernel, total, local)
                        gate.room -= 1
                    else:
                        gate.open()
                        enqueue(queue, kernel, total, local, None, gate.close() if brief else None)
            except cl.Error as error:
                raise self.failure(error) from error

        return launch

    def launch(
        self,
        kernel: cl.Kernel,
        total: Sequence[int],
        local: Sequence[int] | None,
        arguments: Sequence[Any],
    ) -> None:
        """Queue any kernel."""
        try:
            with self.lock:
                for index, argument in enumerate(arguments):
                    try:
                        kernel.set_arg(index, argument)
                    except cl.LogicError as error:
                        raise errors.ArgumentTypeError(
                            f"Argument {index} of {kernel.function_name} does not have the size "
                            f"or the type that the kernel declares: {argument!r:.60} ({error})."
                        ) from error
                self._gate.open()
                _enqueue(self.queue, kernel, tuple(total), local and tuple(local))
        except cl.Error as error:
            failure = self.failure(error)
            failure.add_note(f"In {kernel.function_name}, with sizes {total} and {local}.")
            raise failure from error

    def _flush(self) -> None:
        if self._gate.dropped:
            with self.lock:
                self._gate.open()

    def wait(self, into: NDArray[Any] | None = None, memory: Any = None, start: int = 0) -> None:
        """Finish the queued work. Read bytes on the way, if asked."""
        if into is None:
            done = self._unheld(cl.enqueue_marker)
        else:
            done = self._unheld(cl.enqueue_copy, into, memory, src_offset=start, is_blocking=False)
        try:
            done.wait()
        except cl.Error as error:
            raise self.failure(error) from error

    def _unheld(self, enqueue: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Queue a command that may be waited for. What is queued after it may be held again."""
        if os.getpid() != self._process:
            raise errors.DeviceError(
                f"{self.name} was opened before this process was forked, and OpenCL does not "
                "survive that. Start processes with multiprocessing's 'spawn' method."
            )
        try:
            with self.lock:
                self._gate.open()
                return enqueue(self.queue, *args, **kwargs)
        except cl.Error as error:
            raise self.failure(error) from error

    @contextmanager
    def mapped(self, buffer: Buffer) -> Iterator[NDArray[Any]]:
        """The values of a finished, row-major buffer. Memory that the host shares is not copied."""
        start, size = buffer.offset * buffer.dtype.size, buffer.size * buffer.dtype.size
        view, _ = self._unheld(
            cl.enqueue_map_buffer, buffer.memory, cl.map_flags.READ, start, (size,), np.uint8
        )
        try:
            yield view.view(buffer.dtype.dtype).reshape(buffer.shape)
        finally:
            self._unheld(view.base.release)

    @cached_property
    def _timed_queue(self) -> cl.CommandQueue:
        """Profiling makes a driver stamp each command, so only markers go to such a queue."""
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.queue.context, properties=profiling)

    def record_event(self) -> cl.Event:
        def stamp(queue: cl.CommandQueue) -> cl.Event:
            reached = cl.enqueue_marker(queue)
            queue.flush()
            event = cl.enqueue_marker(self._timed_queue, wait_for=[reached])
            self._timed_queue.flush()
            cl.enqueue_barrier(queue, wait_for=[event])  # So that no later work precedes the stamp.
            return event

        return self._unheld(stamp)  # type: ignore[no-any-return]

    def elapsed_time(self, start: cl.Event, end: cl.Event) -> float:
        try:
            cl.wait_for_events([start, end])
            return float(end.profile.end - start.profile.end) * 1e-9
        except cl.Error as error:
            raise self.failure(error) from error

    def failure(self, error: cl.Error) -> errors.DeviceError:
        if isinstance(error, cl.MemoryError):
            return errors.ResourceExhaustedError(
                f"{self.name} is out of memory: {error}. Free tensors or tapes, or use smaller "
                "ones."
            )
        return errors.DeviceError(f"The driver of {self.name} refused: {error}")

    def _drain(self) -> None:
        """A driver may crash if it is unloaded under running kernels."""
        if os.getpid() == self._process:
            with suppress(cl.Error):
                self._gate.open()
                self.queue.finish()


_enqueue: Callable[..., Any] = cl.enqueue_nd_range_kernel
