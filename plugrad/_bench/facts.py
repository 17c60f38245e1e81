"""What a run knows of a case's work and of a device's limits, and the rates that follow.

Both are optional in the notes beside the results, so files from before them open unchanged.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Work that beats the fastest cache by this much did not move its bytes: its result is a view.
_IMPOSSIBLE = 1.5


@dataclass(frozen=True)
class Facts:
    """One case's work. Its op or model, pass, device and dtype are in its `Case`.

    Attributes:
        shapes: The inputs' shapes.
        attrs: The op's attributes, each as Python would write it.
        route: "native", "compiled", "decomposed" or "host". Empty for work of many ops.
        flops: The arithmetic of one call, or None if it is unknown.
        bytes: The least that one call reads and writes, or None if it is unknown.
        models: For an op's call, each model that makes it, and how many times in a step.
        memory: The most bytes that the device held during a call, if it can tell.
    """

    shapes: tuple[tuple[int, ...], ...] = ()
    attrs: Mapping[str, str] = field(default_factory=dict)
    route: str = ""
    flops: float | None = None
    bytes: float | None = None
    models: Mapping[str, int] = field(default_factory=dict)
    memory: float | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Facts":
        flops, moved, memory = (
            None if data.get(key) is None else _amount(data[key])
            for key in ("flops", "bytes", "memory")
        )
        return cls(
            tuple(tuple(int(_amount(n)) for n in shape) for shape in data.get("shapes", ())),
            {name: str(value) for name, value in data.get("attrs", {}).items()},
            str(data.get("route", "")),
            flops,
            moved,
            {name: int(_amount(count)) for name, count in data.get("models", {}).items()},
            memory,
        )

    @property
    def arguments(self) -> str:
        """The shapes and attributes in words, as in `8x64, 64x16, transpose_a=True`."""
        shapes = ["x".join(map(str, shape)) or "scalar" for shape in self.shapes]
        return ", ".join(shapes + [f"{name}={value}" for name, value in self.attrs.items()])


@dataclass(frozen=True)
class Peaks:
    """A device's measured limits.

    Attributes:
        flops: Operations a second, by dtype.
        bandwidths: Pairs of a working set's bytes and the bytes a second that it streams at,
            smallest set first. Small sets stay in a cache. The last is the memory's own rate.
    """

    flops: Mapping[str, float] = field(default_factory=dict)
    bandwidths: tuple[tuple[float, float], ...] = ()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Peaks":
        pairs = ((_amount(size), _amount(rate)) for size, rate in data.get("bandwidths", ()))
        return cls(
            {dtype: rate for dtype, rate in data.get("flops", {}).items() if _amount(rate)},
            tuple(sorted(pair for pair in pairs if pair[1])),
        )

    def best(self, other: "Peaks") -> "Peaks":
        """The higher of two measurements of each limit, since noise only lowers them."""
        flops = sorted([*self.flops.items(), *other.flops.items()])
        return Peaks(dict(flops), (*dict(sorted(self.bandwidths + other.bandwidths)).items(),))

    def bandwidth(self, size: float = math.inf) -> float | None:
        """The best rate for a working set of `size` bytes: by default, that of memory.

        A cache may hold much of a set somewhat larger than one that was measured.
        """
        fits = sum(2 * each <= size for each, _ in self.bandwidths)
        return max((rate for _, rate in self.bandwidths[max(fits - 1, 0) :]), default=None)


class Rates(NamedTuple):
    """Operations and bytes a second, and the roofline's time over the measured one."""

    flops: float | None = None
    bytes: float | None = None
    share: float | None = None


def rates(facts: Facts | None, seconds: float, dtype: str, peaks: Peaks | None) -> Rates:
    """None stands for what is unknown, and for a rate of work that the case does not do."""
    if facts is None:
        return Rates()
    share, moved = None, facts.bytes
    if peaks and facts.flops is not None and facts.bytes is not None and facts.route != "host":
        limits = (facts.flops, peaks.flops.get(dtype)), (facts.bytes, peaks.bandwidth(facts.bytes))
        if all(peak for amount, peak in limits if amount):
            share = max(amount / peak if peak else 0 for amount, peak in limits) / seconds
        if facts.bytes / seconds > _IMPOSSIBLE * (peaks.bandwidth(0) or math.inf):
            share = moved = None
    flops, moved = (amount / seconds if amount else None for amount in (facts.flops, moved))
    return Rates(flops, moved, share or None)


def _amount(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e30:
        raise ValueError(f"{value!r:.40} is no amount")
    return value
