"""`profile`: the time of each op on each device, with transfers and host fallbacks."""

import json
import os
import threading
from collections.abc import Generator, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from plugrad._debug.tool import Tool
from plugrad_core.extend import Device, Op, Record, Tensor, hookimpl
from plugrad_core.host import placement
from plugrad_core.types import transfers
from plugrad_core.types.blocks import reusable

_ROUTES = {"host": "host fallback"}


@dataclass
class _Span:
    """One op or transfer. `inner` is the time of those that ran inside it."""

    name: str
    device: str
    route: str
    start: float
    details: dict[str, Any]
    size: int = 0
    seconds: float = 0.0
    inner: float = 0.0
    thread: int = field(default_factory=threading.get_ident)


_running: ContextVar[_Span | None] = ContextVar("plugrad_profiled_op", default=None)


class Profile:
    """What `profile` has measured. Printing it gives the table."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._start = perf_counter()
        self._open = True

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each op, device and route, the most costly first.

        The keys are `op`, `device`, `route`, `calls`, `seconds`, `self_seconds` and `bytes`.
        `self_seconds` leaves out the ops and transfers that ran inside, so that column adds up.
        """
        rows: dict[tuple[str, ...], dict[str, Any]] = {}
        for span in self._spans:
            row = rows.setdefault(
                (span.name, span.device, span.route),
                {"op": span.name, "device": span.device, "route": span.route}
                | {"calls": 0, "seconds": 0.0, "self_seconds": 0.0, "bytes": 0},
            )
            row["calls"] += 1
            row["seconds"] += span.seconds
            row["self_seconds"] += span.seconds - span.inner
            row["bytes"] += span.size
        return sorted(rows.values(), key=lambda row: -row["self_seconds"])

    def table(self) -> str:
        """`rows` as text."""
        from plugrad._debug.tables import format_table

        return format_table(
            ["op", "device", "route", "calls", "total ms", "self ms", "bytes"],
            (
                [
                    *(row[key] for key in ("op", "device", "route", "calls")),
                    f"{row['seconds'] * 1e3:.3f}",
                    f"{row['self_seconds'] * 1e3:.3f}",
                    row["bytes"] or "",
                ]
                for row in self.rows()
            ),
        )

    __str__ = __repr__ = table

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that chrome://tracing and Perfetto open."""
        events = [
            {
                "name": span.name,
                "cat": span.route,
                "ph": "X",
                "ts": (span.start - self._start) * 1e6,
                "dur": span.seconds * 1e6,
                "pid": os.getpid(),
                "tid": span.thread,
                "args": {"device": span.device, **span.details},
            }
            for span in sorted(self._spans, key=lambda span: span.start)
        ]
        Path(path).expanduser().write_text(json.dumps({"traceEvents": events}), "utf-8")


@dataclass
class _Collector:
    """Hears from the hook and from the core, for all the profiles that are open in a context."""

    profiles: tuple[Profile, ...]

    def finish(self, span: _Span) -> None:
        span.seconds = perf_counter() - span.start
        if outer := _running.get():
            outer.inner += span.seconds
        for each in self.profiles:
            if each._open:
                each._spans.append(span)

    def transferred(self, direction: str, device: Device, size: int, start: float) -> None:
        self.finish(_Span(f"({direction})", device.name, "transfer", start, {"bytes": size}, size))

    def routed(self, kind: str) -> None:
        if span := _running.get():
            span.route = _ROUTES.get(kind, kind)


def _collector() -> _Collector | None:
    return next((each for each in transfers.observers.get() if isinstance(each, _Collector)), None)


class _Profiler(Tool):
    @hookimpl(wrapper=True, trylast=True)  # Innermost, so that other tools' time is left out.
    def plugrad_execute(
        self, op: Op, inputs: Sequence[Tensor], device: Device, origin: Record | None
    ) -> Generator[None, Any, Any]:
        if (collector := _collector()) is None:
            return (yield)
        details: dict[str, Any] = {"inputs": [str(x._type.spec) for x in inputs]}
        if origin is not None:
            details["gradient of"] = f"{origin.name} at {origin.location}"
        span = _Span(op.name, device.name, "native", perf_counter(), details)
        outer = _running.get()
        try:
            _running.set(span)
            outputs = yield
            device.synchronize()  # Else a queued kernel's time would go to whoever next waits.
        finally:
            _running.set(outer)
        collector.finish(span)
        return outputs


_profiler = _Profiler("profile")


@reusable
def profile() -> Iterator[Profile]:
    """Time the ops in this block, forward and backward.

        with pg.profile() as p:
            step()
        print(p)
        p.export_chrome_trace("step.json")

    Each use of the block gives a new profile. It waits for the device after each op, so the block
    runs slower than it otherwise would.
    """
    placement.synchronize()
    result, outer = Profile(), _collector()
    others = [each for each in transfers.observers.get() if each is not outer]
    with _profiler.in_use():
        collector = _Collector((*(outer.profiles if outer else ()), result))
        before = transfers.observers.get()
        try:
            transfers.observers.set((*others, collector))
            yield result
        finally:
            result._open = False
            transfers.observers.set(before)
