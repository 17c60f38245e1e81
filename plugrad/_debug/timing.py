"""The engine's `Profiler`: times kernels and transfers, and credits the ops that they serve."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from plugrad_core.engine import scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Device, Record
from plugrad_core.types.profiling import Expansion, Within, backward_of
from plugrad_core.types.values import TensorType

Run = Callable[..., Any]


@dataclass(eq=False)
class Span:
    """One op, kernel or transfer.

    Attributes:
        seconds: Its own time and that of all its parts.
        call: Set for what ran as other ops, or on the host.
        memory: The most bytes that were in use on the device when it or a part of it ended.
    """

    name: str
    device: str
    route: str
    inputs: Sequence[TensorType] = ()
    call: Expansion | None = None
    details: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    start: float = field(default_factory=perf_counter)
    end: float = 0.0
    seconds: float = 0.0
    self_seconds: float = 0.0
    memory: int = 0
    thread: int = field(default_factory=threading.get_ident)

    def is_for(self, call: Expansion) -> bool:
        name = self.call.op.name if self.call else self.name
        return (name, self.inputs) == (call.op.name, call.inputs)


@dataclass
class Log:
    """What one profile has gathered."""

    spans: list[Span] = field(default_factory=list)
    peaks: dict[str, int] = field(default_factory=dict)
    is_open: bool = True


@dataclass
class _Frame:
    """Something that is running, inside the spans `outer`.

    Attributes:
        depth, origin: How many formulas were running when it began, and for which record's rule.
        opened: The spans of the formulas inside it.
        inner: The host's time in the frames inside it.
    """

    outer: tuple[Span, ...] = ()
    depth: int = 0
    origin: Record | None = None
    opened: dict[Within, Span] = field(default_factory=dict)
    inner: float = 0.0


running: ContextVar[_Frame | None] = ContextVar("plugrad_profiled", default=None)


class Timer:
    """Serves all the profiles that are open in a context."""

    def __init__(self, log: Log, fused: bool, outer: "Timer | None") -> None:
        self.fused = fused
        self._logs: tuple[Log, ...] = (*outer._logs, log) if outer else (log,)
        self._made_in: dict[int, Within] = outer._made_in if outer else {}  # By a value's id.
        self._root = _Frame(depth=len(scope.current().decomposing))
        self._seen: set[Device] = set()

    def op(self, plan: Plan, run: Run, *args: Any) -> Any:
        with self._inside(()) as frame:
            within = tuple([span.call for span in frame.outer if span.call])
            outputs = self._planned(plan, frame, run, args)
        if within:
            self._made_in.update((y._id, within) for y in outputs)
        return outputs

    def graph(self, run: Run, *args: Any) -> Any:
        with self._inside(()):
            return run(*args)

    def node(self, plan: Plan, within: Within, run: Run, *args: Any) -> Any:
        with self._inside(within) as frame:
            return self._planned(plan, frame, run, args)

    def compiled(
        self, ops: Sequence[str], device: Device, within: Within, run: Run, *args: Any
    ) -> Any:
        with self._inside(within) as frame:
            if not within:
                name = ops[0] if len(ops) == 1 else f"({len(ops)} ops)"
                frame.outer += (self._add(Span(name, device.name, "", details={"ops": ops})),)
            frame.outer[-1].route = "compiled"
            result, seconds = self._measured(device, frame, run, args)
            self._credit(frame.outer, device, seconds)
            return result

    def transferred(self, direction: str, device: Device, size: int, start: float) -> None:
        seconds = perf_counter() - start
        span = Span(f"({direction})", device.name, "transfer", size=size, start=start)
        with self._inside((), start) as frame:
            self._reset_peak(device)
            self._credit((*frame.outer, self._add(span)), device, seconds)

    def _planned(self, plan: Plan, frame: _Frame, run: Run, args: Any) -> Any:
        if plan.op.name == "Call":  # It only stands for the ops of its graph.
            return run(*args)
        span = Span(plan.op.name, plan.device.name, "native", plan.inputs)
        if frame.origin is not None:
            span.details["gradient of"] = f"{frame.origin.name} at {frame.origin.location}"
        frame.outer += (span,)
        result, seconds = self._measured(plan.device, frame, run, args)
        if plan.route in ("decomposed", "host"):
            span.call = Expansion(plan.op, plan.inputs, plan.attrs, plan.device)
        if plan.route == "host":
            span.route = "on the host" if plan.op.on_host else "host fallback"
        elif span.route == "compiled":
            seconds = 0.0  # What is left went into finding or building the kernel.
        elif plan.route == "decomposed":
            span.route = "decomposed"
        self._add(span)
        self._credit(frame.outer, plan.device, seconds)
        return result

    @contextmanager
    def _inside(self, within: Within, began: float | None = None) -> Iterator[_Frame]:
        """A frame for what is about to run, in the formulas that it is a part of."""
        began, parent, active = (
            began or perf_counter(),
            running.get() or self._root,
            scope.current(),
        )
        origin = active.backward.origin if active.backward else None
        within = (*active.decomposing[parent.depth :], *within)
        if origin is not None and origin is not parent.origin:
            within = (*backward_of(self._made_in.get(origin._output_ids[0], ())), *within)
        spans = list(parent.outer)
        for count, call in enumerate(within, 1):
            # An op and the formula that it runs, or the graph of that, are one span.
            if not (spans and spans[-1].is_for(call)):
                if within[:count] not in parent.opened:
                    parent.opened[within[:count]] = self._add(_span_of(call))
                spans.append(parent.opened[within[:count]])
        frame, before = _Frame(tuple(spans), len(active.decomposing), origin), running.get()
        try:
            running.set(frame)
            yield frame
        finally:
            running.set(before)
            parent.inner += perf_counter() - began

    def _measured(self, device: Device, frame: _Frame, run: Run, args: Any) -> tuple[Any, float]:
        """The result, and the time that went to nothing inside it. The device is then idle."""
        self._reset_peak(device)
        # The default event is the host's clock after a wait, and there is nothing to wait for yet.
        has_events = type(device).record_event is not Device.record_event
        began, start = perf_counter(), device.record_event() if has_events else perf_counter()
        result = run(*args)
        seconds = device.elapsed_time(start, device.record_event())
        return result, max(perf_counter() - began - frame.inner, 0.0) if frame.inner else seconds

    def _reset_peak(self, device: Device) -> None:
        """Once in each profile. The outer ones have noted the peak after each span so far."""
        if device not in self._seen:
            self._seen.add(device)
            device.reset_peak_memory()

    def _add(self, span: Span) -> Span:
        for log in self._logs:
            if log.is_open:
                log.spans.append(span)
        return span

    def _credit(self, spans: Sequence[Span], device: Device, seconds: float) -> None:
        """The last span has taken `seconds` itself, as a part of the others."""
        now, stats = perf_counter(), device.memory_stats()
        spans[-1].self_seconds += seconds
        for span in spans:
            span.seconds, span.end = span.seconds + seconds, now
            if stats and span.device == device.name:
                span.memory = max(span.memory, stats.in_use)
        for log in self._logs:
            if stats and log.is_open:
                log.peaks[device.name] = max(log.peaks.get(device.name, 0), stats.peak)


def _span_of(call: Expansion) -> Span:
    name = f"gradient of {call.op.name}" if call.forward or call.is_rule else call.op.name
    return Span(name, call.device.name, "decomposed", call.inputs, call)
