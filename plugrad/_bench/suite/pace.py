"""Measures how fast the machine itself was while a benchmark ran.

A shared machine slows down for seconds at a time, as neighbours take its caches and cores. Every
sample of a process is then slow alike, and only other work shows that the code is not to blame.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, thread_time

_LONGEST_PROBE_SECONDS = 0.01


class Meter:
    """Call `mark` before, between and after the samples."""

    def __init__(self) -> None:
        self._samples: list[tuple[float, float]] = []  # Its time without waits, and the loop's.
        self._last: tuple[float, ...] = ()

    def marking(self, action: Callable[[], None]) -> Callable[[], None]:
        def act_and_mark() -> None:
            action()
            self.mark()

        return act_and_mark

    def mark(self) -> None:
        if self._last:
            # The clocks are read in the reverse order, so that every wait lies within `elapsed`.
            before, start, ran, own, waited = self._last
            waited, own, ran = _waited() - waited, thread_time() - own, process_time() - ran
            elapsed = perf_counter() - start
            # One thread loses the time that it waits. Several lose their share of it.
            share = max(ran, 1e-6) / (max(ran, 1e-6) + max(waited, 0))
            unhindered = max(elapsed - waited, elapsed * share, min(own, elapsed))
            # A long sample meets more of the machine's moods, so the loop runs for longer too.
            loop = _time_loop(min(unhindered / 10, _LONGEST_PROBE_SECONDS))
            self._samples.append((unhindered, (before + loop) / 2))
        else:
            loop = _time_loop(_LONGEST_PROBE_SECONDS / 5)
        self._last = loop, perf_counter(), process_time(), thread_time(), _waited()

    def pace(self, best_seconds: float) -> float:
        """A fixed loop's time around the best samples, stretched as waiting stretched the best."""
        # Not the very best: a wait is counted when it ends, which may be in a later sample.
        unhindered, loop = map(median, zip(*sorted(self._samples)[:3], strict=True))
        return float(loop * max(1, best_seconds / unhindered))


def _time_loop(seconds: float) -> float:
    """It touches no memory, so the next sample finds the caches as the last one left them."""
    times, end = [], perf_counter() + seconds
    while True:
        start, total = perf_counter(), 0
        for number in range(2000):  # Stored paces are comparable only while this stays as it is.
            total += number * number
        times.append(perf_counter() - start)
        if len(times) >= 3 and start + times[-1] > end:  # So that one wait is no median.
            return median(times)


def _waited() -> float:
    """The seconds that this process's threads have waited for a core. Only Linux tells."""
    total = 0
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, ValueError, IndexError):  # A thread may end meanwhile.
            total += int((thread / "schedstat").read_bytes().split()[1])
    return total / 1e9
