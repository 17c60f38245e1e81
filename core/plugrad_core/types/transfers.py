"""Moves values between the host and devices, and tells an observer, such as the profiler."""

import math
from contextvars import ContextVar
from time import perf_counter
from typing import Any, Protocol

from numpy.typing import NDArray

from plugrad_core.types.devices import HOST, Device


class Observer(Protocol):
    """Hears of each transfer."""

    def transferred(self, direction: str, device: Device, size: int, start: float) -> None:
        """An "upload", "download" or "copy" of `size` bytes, begun at `start`, has just ended."""


observers: ContextVar[tuple[Observer, ...]] = ContextVar("plugrad_observers", default=())


def _tell(direction: str, device: Device, array: NDArray[Any], start: float) -> None:
    if device.name != HOST:
        for observer in observers.get():
            observer.transferred(direction, device, array.nbytes, start)


def upload(device: Device, array: NDArray[Any]) -> Any:
    start = perf_counter()
    buffer = device.upload(array)
    _tell("upload", device, array, start)
    return buffer


def download(device: Device, buffer: Any) -> NDArray[Any]:
    start = perf_counter()
    array = device.download(buffer)
    _tell("download", device, array, start)
    return array


def move(buffer: Any, source: Device, target: Device) -> Any:
    if source is target:
        return buffer
    if source.backend != target.backend:
        return upload(target, download(source, buffer))
    start = perf_counter()
    copy = target.copy_from_peer(source, buffer)
    for observer in observers.get():
        shape, dtype = source.describe(buffer)
        observer.transferred("copy", target, math.prod(shape) * dtype.size, start)
    return copy
