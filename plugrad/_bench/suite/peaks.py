"""Measures a device's limits: the best rates that its own kernels reach."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from time import perf_counter
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.errors import FallbackWarning, ResourceExhaustedError
from plugrad.extend import Device, Sampler

from .internals import forget_fallbacks, registry

_WORKING_SETS = [3 << power for power in range(16, 27, 2)]  # From 192 KiB to 192 MiB.
_LONG_SECONDS = 0.01
_CHAINS, _STEPS = 4, 8


def measure(device: Device, dtypes: Iterable[str]) -> dict[str, Any]:
    with pg.device(device.name):
        rates = {dtype: max(_until_refused(_rates(device, dtype)), default=0) for dtype in dtypes}
        return {"flops": rates, "bandwidths": _until_refused(_bandwidths(device))}


def _until_refused(figures: Iterator[Any]) -> list[Any]:
    """Those that come before the device's memory ends, or a probe would time the host."""
    found = []
    forget_fallbacks()
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        try:
            for figure in figures:
                found.append(figure)
        except (FallbackWarning, ResourceExhaustedError):
            pass
    return found


def _seconds(device: Device, work: Callable[[], Any]) -> float:
    """The best time of a call among several that are queued together, by the device's events."""

    def batch(count: int) -> float:
        start = device.record_event()
        for _ in range(count):
            work()
        return max(device.elapsed_time(start, device.record_event()), 1e-9) / count

    work()
    best, end = batch(1), perf_counter() + 3 * _LONG_SECONDS
    while True:
        best = min(best, batch(min(math.ceil(0.002 / best), 100)))
        if perf_counter() > end:
            return best


def _rates(device: Device, dtype: str) -> Iterator[float]:
    """Of multiply-adds, fused if the device has a compiler, and of ever larger matrix products."""
    found, sampler = registry.current(), Sampler(pg.as_dtype(dtype))
    names = ("LogicalAnd", "LogicalOr") if dtype == "bool" else ("Mul", "AddV2")
    if sampler.dtype not in device.dtypes or sampler.dtype not in found.op(names[0]).dtypes:
        return
    times, plus = (getattr(pg.raw_ops, name) for name in names)

    def chains(x: Any, *starts: Any) -> Any:
        for _ in range(_STEPS):
            starts = tuple([plus(times(y, x), x) for y in starts])
        return reduce(plus, starts)

    size = 1 << (22 if device.is_gpu else 16)
    inputs = [pg.constant(sampler.values(size, low=0.3, high=0.6)) for _ in range(1 + _CHAINS)]
    work = partial(pg.function(chains), *inputs)
    yield size * (2 * _STEPS * _CHAINS + _CHAINS - 1) / _seconds(device, work)
    for side in (192 << n for n in range(7) if sampler.dtype in found.op("MatMul").dtypes):
        x = pg.constant(np.tile(sampler.values(192, 192), (side // 192,) * 2))
        seconds = _seconds(device, partial(pg.raw_ops.MatMul, x, x))
        yield 2 * side**3 / seconds
        if seconds > _LONG_SECONDS:
            return


def _bandwidths(device: Device) -> Iterator[tuple[int, float]]:
    """The better of adding two arrays into a third, and of only reading one."""
    for size in _WORKING_SETS:
        array = np.ones((size // 4096, 1024), np.float32)
        x, y = (pg.constant(array[: len(array) // 3]) for _ in range(2))
        adding = _seconds(device, partial(pg.raw_ops.AddV2, x, y))
        reading = _seconds(device, partial(pg.raw_ops.Sum, pg.constant(array), axis=1))
        yield size, size / min(adding, reading)
