"""Measures how fast the machine itself was while a benchmark ran.

A shared machine slows down for seconds at a time, as neighbours take its caches and cores. Every
sample of a process is then slow alike, and only other work shows that the code is not to blame.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

_LONGEST_PROBE_SECONDS = 0.01


class Meter:
    """Call `mark` before, between and after the samples.

    `pace` is the time of a fixed loop around the calmest sample, stretched by the share of that
    sample which its threads spent waiting for a core.
    """

    def __init__(self) -> None:
        self.pace = math.inf
        self._last: tuple[float, ...] = ()

    def marking(self, action: Callable[[], None]) -> Callable[[], None]:
        def act_and_mark() -> None:
            action()
            self.mark()

        return act_and_mark

    def mark(self) -> None:
        if self._last:
            before, *clocks = self._last
            elapsed, ran, waited = (now - then for now, then in zip(_clocks(), clocks, strict=True))
            # A long sample meets more of the machine's moods, so the loop runs for longer too.
            loop = _time_loop(min(elapsed / 10, _LONGEST_PROBE_SECONDS))
            stretch = 1 + max(waited, 0) / max(ran, elapsed - waited, 1e-6)
            self.pace = min(self.pace, (before + loop) / 2 * stretch)
        else:
            loop = _time_loop(_LONGEST_PROBE_SECONDS / 5)
        self._last = loop, *_clocks()


def _time_loop(seconds: float) -> float:
    """It touches no memory, so the next sample finds the caches as the last one left them."""
    times, end = [], perf_counter() + seconds
    while True:
        start, total = perf_counter(), 0
        for number in range(2000):  # Stored paces are comparable only while this stays as it is.
            total += number * number
        times.append(perf_counter() - start)
        if start + times[-1] > end:
            return median(times)


def _clocks() -> tuple[float, float, float]:
    return perf_counter(), process_time(), _waited()


def _waited() -> float:
    """The seconds that this process's threads have waited for a core. Only Linux tells."""
    total = 0
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, ValueError, IndexError):  # A thread may end meanwhile.
            total += int((thread / "schedstat").read_bytes().split()[1])
    return total / 1e9
