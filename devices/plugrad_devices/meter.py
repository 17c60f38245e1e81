"""Counts the bytes of a device's live buffers, for `Device.memory_stats`."""

from plugrad_core.extend import MemoryStats


class Meter:
    """It has no lock, as finalizers call it. Python switches no thread inside a `+=` of ints."""

    __slots__ = ("in_use", "peak")

    def __init__(self) -> None:
        self.in_use = self.peak = 0

    def add(self, size: int) -> None:
        self.in_use += size
        if self.in_use > self.peak:
            self.peak = self.in_use

    def stats(self) -> MemoryStats:
        return MemoryStats(self.in_use, self.peak)

    def reset_peak(self) -> None:
        self.peak = self.in_use
