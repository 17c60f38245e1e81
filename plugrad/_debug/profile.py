"""`profile`: the time of each op on each device, and the ops that most need a kernel."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from time import perf_counter
from typing import Any

from plugrad._debug.timing import Log, Span, Timer, running
from plugrad_core.engine import scope
from plugrad_core.host import placement
from plugrad_core.types import transfers
from plugrad_core.types.blocks import reusable

_MOST_RANKED, _MOST_SIGNATURES = 10, 3  # In the text.


def _grouped(spans: Iterable[Span], key: Callable[[Any], Hashable]) -> list[list[Span]]:
    """The most costly group first."""
    groups: dict[Hashable, list[Span]] = {}
    for span in spans:
        groups.setdefault(key(span), []).append(span)
    return sorted(groups.values(), key=_seconds, reverse=True)


def _seconds(spans: list[Span]) -> float:
    return sum(span.seconds for span in spans)


def _inputs(span: Span) -> list[str]:
    return [str(type_.spec) for type_ in span.inputs]


def _listed(inputs: list[str]) -> str:
    runs = [(len([*same]), spec) for spec, same in groupby(inputs)]
    return ", ".join(f"{n} of {spec}" if n > 2 else ", ".join([spec] * n) for n, spec in runs)


def _totals(spans: list[Any]) -> dict[str, Any]:
    """A backward pass adds time to a call, and is no call itself."""
    calls = [span for span in spans if span.call.forward is None]
    route = _grouped(calls or spans, lambda span: span.route)[0][0].route
    return {"route": route, "calls": len(calls), "seconds": _seconds(spans)}


class Profile:
    """What `profile` has measured. Printing it gives the table, and then the ranking."""

    def __init__(self) -> None:
        self._log, self._start = Log(), perf_counter()

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each op, device and route, the most costly first.

        The keys are `op`, `device`, `route`, `calls`, `seconds`, `self_seconds`, `bytes` and
        `memory`. `self_seconds` leaves out the ops and transfers that ran inside, so that column
        adds up. `memory` is the most bytes in use on the device after any of those.
        """
        rows: list[dict[str, Any]] = [
            {
                "op": spans[0].name,
                "device": spans[0].device,
                "route": spans[0].route,
                "calls": len(spans),
                "seconds": _seconds(spans),
                "self_seconds": sum(span.self_seconds for span in spans),
                "bytes": sum(span.size for span in spans),
                "memory": max(span.memory for span in spans),
            }
            for spans in _grouped(self._log.spans, lambda s: (s.name, s.device, s.route))
        ]
        return sorted(rows, key=lambda row: -row["self_seconds"])

    def ranking(self) -> list[dict[str, Any]]:
        """The ops that ran by their formulas or on the host, the most costly first.

        The keys are `op`, `device`, `route`, `calls`, `seconds`, `share` and `signatures`.
        `seconds` takes in all ops and transfers under the op, and the backward pass through them.
        `share` is that over the profile's time, so an op inside another counts for both.
        A signature has `inputs`, `attrs` as a kernel gets them, `route`, `calls` and `seconds`.
        """
        total = sum(span.self_seconds for span in self._log.spans)
        lacking = [span for span in self._log.spans if span.call and not span.call.is_rule]

        def signature(spans: list[Any]) -> dict[str, Any]:
            return {"inputs": _inputs(spans[0]), "attrs": {**spans[0].call.attrs}, **_totals(spans)}

        def entry(spans: list[Any]) -> dict[str, Any]:
            alike = _grouped(spans, lambda span: (span.inputs, repr(span.call.attrs)))
            return {
                "op": spans[0].call.op.name,
                "device": spans[0].device,
                **_totals(spans),
                "share": _seconds(spans) / total if total else 0.0,
                "signatures": [*map(signature, alike)],
            }

        return [*map(entry, _grouped(lacking, lambda span: (span.call.op.name, span.device)))]

    def peak_memory(self) -> dict[str, int]:
        """The most bytes in use at one time, by the name of each device that counts them."""
        return {**self._log.peaks}

    def table(self) -> str:
        """`rows` as text."""
        from plugrad._debug.tables import format_table

        return format_table(
            ["op", "device", "route", "calls", "total ms", "self ms", "bytes", "memory"],
            (
                [
                    *(row[key] for key in ("op", "device", "route", "calls")),
                    f"{row['seconds'] * 1e3:.3f}",
                    f"{row['self_seconds'] * 1e3:.3f}",
                    row["bytes"] or "",
                    row["memory"] or "",
                ]
                for row in self.rows()
            ),
        )

    def ranking_table(self, count: int = _MOST_RANKED) -> str:
        """The first `count` of `ranking` as text, each with its most costly shapes."""
        from plugrad._debug.tables import format_table

        def lines(entry: dict[str, Any]) -> Iterator[list[Any]]:
            first = [entry[key] for key in ("op", "device", "route", "calls")]
            first += [f"{entry['seconds'] * 1e3:.3f}", f"{entry['share']:.0%}"]
            shapes = [*dict.fromkeys(_listed(each["inputs"]) for each in entry["signatures"])]
            if len(shapes) > _MOST_SIGNATURES + 1:
                shapes[_MOST_SIGNATURES:] = [f"and {len(shapes) - _MOST_SIGNATURES} more"]
            for index, each in enumerate(shapes):
                yield [*([""] * len(first) if index else first), each]

        ranked = self.ranking()[:count]
        table = format_table(
            ["op", "device", "route", "calls", "total ms", "share", "inputs"],
            (line for entry in ranked for line in lines(entry)),
        )
        followed = {s.call.op.name for s in self._log.spans if s.call and s.call.forward}
        if names := ", ".join(dict.fromkeys(e["op"] for e in ranked if e["op"] in followed)):
            table += f"\nWith no gradient rule, these use no kernel under a tape: {names}."
        return table

    def __str__(self) -> str:
        parts = [self.table()]
        if peaks := [f"{size:,} bytes on {name}" for name, size in self._log.peaks.items() if size]:
            parts.append(f"Peak memory: {', '.join(peaks)}.")
        if self.ranking():
            parts.append(f"Ops that ran with no kernel of their own:\n{self.ranking_table()}")
        return "\n\n".join(parts)

    __repr__ = __str__

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that chrome://tracing and Perfetto open."""
        events = [
            {
                "name": span.name,
                "cat": span.route,
                "ph": "X",
                "ts": (span.start - self._start) * 1e6,
                "dur": max(span.end - span.start, 0.0) * 1e6,
                "pid": os.getpid(),
                "tid": span.thread,
                "args": {
                    "device": span.device,
                    "seconds": span.seconds,
                    **({"bytes": span.size} if span.size else {"inputs": _inputs(span)}),
                    **span.details,
                },
            }
            for span in sorted(self._log.spans, key=lambda span: span.start)
        ]
        Path(path).expanduser().write_text(json.dumps({"traceEvents": events}), "utf-8")


@reusable
def profile(*, fused: bool = False) -> Iterator[Profile]:
    """Time the ops in this block, forward and backward.

        with pg.profile() as p:
            step()
        print(p)
        p.ranking()[0]["op"]  # The kernel that the device lacks most.
        p.export_chrome_trace("step.json")

    Each use of the block gives a new profile. It waits for the device after each op, so the block
    runs slower than it otherwise would. It resets the peak memory of the devices that it meets.

    Args:
        fused: Time a `function`'s compiled kernels whole. By default they are cut between the ops
            that it traced, so that each has a time of its own.
    """
    scope.announce_effect("opens a profile", repeatable=True)
    placement.synchronize()
    result, active = Profile(), scope.current().profiler
    outer = active if isinstance(active, Timer) else None
    timer = Timer(result._log, fused, outer)
    observers, frame = transfers.observers.get(), running.get()
    try:
        running.set(None)
        transfers.observers.set((*(each for each in observers if each is not outer), timer))
        with scope.Changed(profiler=timer):
            yield result
    finally:
        result._log.is_open = False
        transfers.observers.set(observers)
        running.set(frame)
