"""The stand-in's GPUs, streams and errors."""

import math
import threading
from types import SimpleNamespace

state = SimpleNamespace(waits=0, launches=0, largest_allocation=math.inf, streams=set())
"""How often the host has waited, and so on. `streams` are those that work was queued on."""


class _Current(threading.local):
    def __init__(self):
        self.gpus, self.streams = [0], []


current = _Current()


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


class Device:
    def __init__(self, device=None):
        self.id = current.gpus[-1] if device is None else device

    def __enter__(self):
        current.gpus.append(self.id)
        return self

    def __exit__(self, *args):
        current.gpus.pop()

    def synchronize(self):
        state.waits += 1


class Stream:
    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *args):
        current.streams.pop()

    def synchronize(self):
        state.waits += 1


Stream.null = Stream()


def queue(*gpus):
    """Account for work on arrays that live on `gpus`."""
    state.launches += 1
    state.streams.add(current.streams[-1] if current.streams else Stream.null)
    for gpu in gpus:
        if gpu != current.gpus[-1]:
            raise ValueError(f"An array is on GPU {gpu}, and GPU {current.gpus[-1]} is current.")
