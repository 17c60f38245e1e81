"""`Runtime`: an open device, with its one in-order queue, its memory and its compiler."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plugrad_core.extend import errors
from plugrad_devices.compiler import expressions
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.deferred import DeferredErrors
from plugrad_devices.opencl import pocl
from plugrad_devices.opencl.buffers import Allocator, Buffer
from plugrad_devices.opencl.compiler import Compiler
from plugrad_devices.opencl.dialect import GROUP_SIZES, dialect_for
from plugrad_devices.opencl.gate import Gate

Launch = Callable[..., None]

_ITEMS_PER_CORE = 8  # So that a core that starts late holds the others up only a little.
_WORTH_AN_ITEM = 1 << 14  # Elements, on a CPU.


class _GroupTooLargeError(Exception):
    """A kernel was written for more threads than it can have."""


class Runtime:
    """With `tiled`, kernels take the form for GPUs: many threads, and local memory.

    Without it they take that for CPUs: few work items, each alone in its group, with loops over
    vectors.
    """

    def __init__(self, name: str, device: cl.Device, tiled: bool) -> None:
        if pocl.is_wheel(device):
            pocl.name_the_processor(device)
        self.name, self.tiled = name, tiled
        self.most_items = _ITEMS_PER_CORE * device.max_compute_units
        self.dialect = dialect_for(device, tiled)
        context, self._device = cl.Context([device]), device
        self.queue = cl.CommandQueue(context)
        self._gate = Gate(context)
        self.allocator = Allocator(name, context, self._gate, self._flush)
        self.compiler = Compiler(name, context)
        self.lock = threading.RLock()  # A kernel holds its arguments until it is queued.
        self._errors = DeferredErrors(name, self.lock, self._new_record, self._fetch)
        self._batches = not tiled and pocl.has_threads(device)
        self._process = os.getpid()
        atexit.register(self._drain)

    def share(self, count: int, cost: int) -> tuple[int, int]:
        """Work items for `count` tasks of `cost` elements each, and the tasks that each takes."""
        least = _WORTH_AN_ITEM // max(cost, 1)
        chunk = 1 if self.tiled else max(least, count // self.most_items, 1)
        return -(-count // chunk), chunk

    def in_groups_that_fit(self, prepare: Callable[[Dialect], Launch]) -> Launch:
        """`prepare(dialect)`, with fewer threads while its kernel allows less than the device."""
        for threads in (n for n in GROUP_SIZES[:-1] if n <= self.dialect.threads):
            with suppress(_GroupTooLargeError):
                return prepare(replace(self.dialect, threads=threads))
        return prepare(replace(self.dialect, threads=int(self.tiled)))

    def largest_group(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers allows fewer threads than its device."""
        return int(
            kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        )

    def launcher(
        self,
        kernel: cl.Kernel,
        items: int,
        numbers: Buffer,
        can_fault: bool = False,
        group: int | None = None,
    ) -> Launch:
        """A function that queues `kernel` on `numbers`, then its buffers, and then `faults`.

        With `group`, each of the `items` is a work-group of so many threads: call this through
        `in_groups_that_fit`. Without it, there may be a few more items.
        """
        if not items:
            return lambda *buffers: None
        threads = group or min(self.dialect.threads or 1, self.largest_group(kernel))
        if threads > self.largest_group(kernel):
            raise _GroupTooLargeError
        total, local = (items * threads if group else -(-items // threads) * threads,), (threads,)
        record, gate = self._errors.record, self._gate
        brief = items == 1 and self._batches
        lock, queue, set_arg, enqueue = self.lock, self.queue, kernel.set_arg, _enqueue

        def launch(*buffers: Buffer) -> None:
            try:
                with lock:
                    set_arg(0, numbers.memory)
                    index = 1
                    for buffer in buffers:
                        set_arg(index, buffer.memory)
                        index += 1
                    if can_fault:
                        set_arg(index, record())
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
        """Finish the queued work and raise its fault, if any. Read bytes on the way, if asked."""
        if into is None:
            done = self._unheld(cl.enqueue_marker)
        else:
            done = self._unheld(cl.enqueue_copy, into, memory, src_offset=start, is_blocking=False)
        try:
            done.wait()
            self._errors.report()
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
        """The finished values of a row-major buffer. Memory that the host shares is not copied."""
        self.wait()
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

    def _new_record(self) -> cl.Buffer:
        return self.allocator.holding(np.zeros(3, np.int64)).memory

    def _fetch(self, record: cl.Buffer) -> Exception | None:
        report = np.zeros(3, np.int64)
        self._gate.open()
        cl.enqueue_copy(self.queue, report, record)
        fault, index, size = int(report.view(np.int32)[0]), int(report[1]), int(report[2])
        return expressions.error_for(fault, index, size) if fault else None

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
