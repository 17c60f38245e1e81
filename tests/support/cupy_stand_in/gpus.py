"""The stand-in's GPUs, streams, memory and errors.

Work is done at once, so order is checked and not enacted. Each stream has a vector clock: how much
of every stream's work is sure to come before its own next piece.
"""

import math
import threading
from contextlib import contextmanager
from itertools import count
from time import perf_counter
from types import SimpleNamespace

state = SimpleNamespace(waits=0, largest_allocation=math.inf, contexts=set())
"""How often the host has waited, and the GPUs on which CUDA would have made a context."""

_LEGACY = 1
_lock, _pointers, _logs = threading.RLock(), count(0x1000), []
_streams, _finished, _used = {}, {}, [0, 0]


class _Current(threading.local):
    """A new thread has GPU 0 current, and no context."""

    def __init__(self):
        self.gpu, self.has_context = 0, False
        self.streams, self.stacks = [Stream.null] * 2, [[Stream.null], [Stream.null]]


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


@contextmanager
def calls():
    """A list of the calls made in the block, each as its kind and a detail.

    A "launch" queues work, and may allocate its result. An "upload" copies from the host. An
    "allocation" and a "view" give an array with no work. In a "wait" the host waits.
    """
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


def note(kind, detail=None):
    for log in _logs:
        log.append((kind, detail))


def reset():
    """As in a new process."""
    current.__init__()
    state.contexts.clear()
    _streams.clear()
    _finished.clear()


def set_device(device):
    """Since CUDA 12 this makes a context, as any work does."""
    current.gpu, current.has_context = device, True
    state.contexts.add(device)


class Device:
    def __init__(self, device=None):
        self.id = current.gpu if device is None else device

    def __enter__(self):
        self._previous = current.gpu
        if self.id != current.gpu:
            set_device(self.id)
        return self

    def __exit__(self, *args):
        set_device(self._previous)

    def synchronize(self):
        with Device(self.id), _lock:
            _wait(*(each._clock for each in _streams.values() if each.device_id == self.id))


def _merge(clock, *others):
    for other in others:
        clock.update({key: tick for key, tick in other.items() if tick > clock.get(key, 0)})


def _wait(*clocks):
    with _lock:
        state.waits += 1
        note("wait")
        _merge(_finished, *clocks)


class Event:
    def synchronize(self):
        _wait(self._clock)


def get_elapsed_time(start_event, end_event):
    """In milliseconds."""
    key = end_event._stream
    if _finished.get(key, 0) < end_event._clock.get(key, 0):
        raise CUDARuntimeError(600)
    return 1000 * (end_event._time - start_event._time)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (next(_pointers), current.gpu)
        self._key, self._blocks, self._clock = self.ptr, not non_blocking, {}
        if not null:
            set_device(current.gpu)
            _streams[self._key] = self

    def _own(self):
        """The null stream stands for the legacy stream of whichever GPU is current."""
        if self.ptr:
            return self
        if (key := (_LEGACY, current.gpu)) not in _streams:
            _streams[key] = legacy = Stream(null=True)
            legacy._key, legacy.device_id = key, current.gpu
        return _streams[key]

    def _next(self):
        """Its clock for the next work. The legacy stream and blocking ones wait for each other."""
        set_device(current.gpu)
        with _lock:
            own = self._own()
            _merge(own._clock, _finished)
            for other in _streams.values():
                is_near = other.device_id == own.device_id and not (own.ptr and other.ptr)
                if is_near and own._blocks and other._blocks:
                    _merge(own._clock, other._clock)
            return own._clock

    def _require_its_gpu(self):
        if self.device_id not in (-1, current.gpu):
            raise RuntimeError(f"The stream is of GPU {self.device_id}, not {current.gpu}.")

    def __enter__(self):
        current.stacks[self.use()._own().device_id].append(self)
        return self

    def __exit__(self, *args):
        """It goes back to the stream of the enclosing block, whatever `use` had chosen."""
        gpu = self._own().device_id
        current.stacks[gpu].pop()
        current.streams[gpu] = current.stacks[gpu][-1]

    def use(self):
        self._require_its_gpu()
        current.streams[current.gpu] = self
        return self

    def synchronize(self):
        _wait(self._own()._clock)

    def record(self):
        self._require_its_gpu()
        event = Event()
        event._time = perf_counter()
        with _lock:
            event._stream, event._clock = self._own()._key, {**self._next()}
        return event

    def wait_event(self, event):
        with _lock:
            _merge(self._next(), event._clock)


Stream.null = Stream(null=True)
current = _Current()


def get_current_stream(device_id=-1):
    return current.streams[current.gpu if device_id == -1 else device_id]


def stream_at(pointer):
    return Stream.null if pointer in (None, _LEGACY) else _streams[pointer]


class Memory:
    """A block of the pool, on the current GPU. `writes` and `reads` are the clocks of its uses."""

    gpu = size = 0

    def __init__(self, size):
        if size > state.largest_allocation:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        set_device(current.gpu)
        self.gpu, self.size, self.writes, self.reads = current.gpu, -(-size // 512) * 512, {}, {}
        with _lock:
            _used[self.gpu] += self.size

    def __del__(self, lock=_lock, used=_used):
        with lock:
            used[self.gpu] -= self.size

    def written(self):
        """By the last work on the current stream."""
        stream = get_current_stream()._own()
        self.writes = {stream._key: stream._clock.get(stream._key, 0)}
        return self


class MemoryPool:
    def malloc(self, size):
        return Memory(size)

    def used_bytes(self):
        return _used[current.gpu]


pool = MemoryPool()


def queue(*read, written=(), kind="launch", detail=None, from_peer=False):
    """Account for work on the current stream, which uses those blocks of memory."""
    note(kind, detail)
    with _lock:
        clock, key = get_current_stream()._next(), get_current_stream()._own()._key
        clock[key] = clock.get(key, 0) + 1
        for memory in (*read, *written):
            if memory.gpu != current.gpu and not from_peer:
                raise ValueError(
                    f"An array is on GPU {memory.gpu}, and GPU {current.gpu} is current."
                )
            earlier = [*memory.writes.items(), *(memory.reads.items() if memory in written else ())]
            if any(clock.get(stream, 0) < tick for stream, tick in earlier):
                raise AssertionError("A race: another stream may still be at work on this array.")
            memory.reads[key] = clock[key]
        for memory in written:
            memory.written()
