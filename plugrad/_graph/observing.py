"""Reports each Python function that starts in this thread, leaving other tools' hooks working.

From Python 3.12 this is a `sys.monitoring` tool. Before that, or if no tool id is free, it is a
profile hook that passes each event on to the hook that it found.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from plugrad._graph.libraries import is_never_the_users
from plugrad_core.types.locks import Lock

_TOOL_IDS = (4, 3)  # The others are meant for debuggers, coverage, profilers and optimizers.
_monitoring: Any = getattr(sys, "monitoring", None)


class Observer:
    """Calls `on_start` with the frame of each function that may be the user's. Observers nest.

    Attributes:
        outer: The observers around it.
        is_complete: False if it has missed some, as it does at a debugger's prompt, or when
            another profiler takes the hook.
    """

    def __init__(self, on_start: Callable[[FrameType], None]) -> None:
        self.on_start, self.is_complete = on_start, False
        self.outer = _thread.observers

    def start(self) -> None:
        _tool.acquire(self)
        _activate((*self.outer, self))
        _probe(self)

    def stop(self) -> None:
        """This may be called again, should it be interrupted."""
        _activate(self.outer)
        _tool.release(self)


class paused:
    """A block in which this thread's observers hear nothing."""

    __slots__ = ("_observers",)

    def __enter__(self) -> None:
        self._observers = _thread.observers
        _activate(())

    def __exit__(self, *exception: object) -> None:
        _activate(self._observers)


class _Thread(threading.local):
    observers: tuple[Observer, ...] = ()
    unhook: Callable[[], bool] | None = None


_thread = _Thread()


def _probe(observer: Observer) -> None:
    """If the start of this function is reported, others will be."""


def _report(frame: FrameType) -> None:
    if frame.f_code is _probe.__code__:
        frame.f_locals["observer"].is_complete = True
    else:
        for observer in _thread.observers:
            observer.on_start(frame)


def _activate(observers: tuple[Observer, ...]) -> None:
    if _thread.unhook is not None:
        if not _thread.unhook():
            for observer in _thread.observers:
                observer.is_complete = False
        _thread.unhook = None
    _thread.observers = observers
    if observers and _tool.id is None:
        _hook()


def _hook() -> None:
    """Install a hook. `_thread.unhook` removes it, and tells whether it was left in place."""
    get: Any = sys.getprofile
    put: Any = sys.setprofile
    if not (get() is None or callable(get())):  # cProfile's hook cannot be called from Python.
        get, put = sys.gettrace, sys.settrace
    previous, has_raised, probe = get(), False, _probe.__code__

    def hook(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal has_raised
        try:
            result = None
            if previous is not None:
                result = previous(frame, event, argument)
                if get() is previous:  # Coverage's tracer installs itself when it is called.
                    put(hook)
            if event == "call" and (
                not is_never_the_users(frame.f_globals.get("__name__")) or frame.f_code is probe
            ):
                _report(frame)
            return result
        except BaseException:
            has_raised = True  # Python now removes this hook.
            raise

    def unhook() -> bool:
        current = get()
        if current is hook or current is None:
            put(previous)
        return current is hook or has_raised

    _thread.unhook = unhook
    put(hook)


class _Tool:
    """The `sys.monitoring` tool. It is there while any thread observes."""

    def __init__(self) -> None:
        self.id: int | None = None
        self._users: set[Observer] = set()
        self._lock = Lock()

    def acquire(self, user: Observer) -> None:
        with self._lock:
            is_first = not self._users
            self._users.add(user)
            for tool in _TOOL_IDS if _monitoring and is_first else ():
                if _monitoring.get_tool(tool) is None:
                    self.id = tool
                    _monitoring.use_tool_id(tool, "plugrad")
                    _monitoring.register_callback(tool, _monitoring.events.PY_START, _on_start)
                    _monitoring.set_events(tool, _monitoring.events.PY_START)
                    break

    def release(self, user: Observer) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users and self.id is not None:
                with suppress(ValueError):  # An interrupt has left the id free.
                    _monitoring.set_events(self.id, 0)
                _monitoring.register_callback(self.id, _monitoring.events.PY_START, None)
                _monitoring.free_tool_id(self.id)
                self.id = None


_tool = _Tool()


def _on_start(code: CodeType, offset: int) -> Any:
    frame = sys._getframe(1)
    if code is not _probe.__code__ and is_never_the_users(frame.f_globals.get("__name__")):
        return _monitoring.DISABLE
    _report(frame)
    return None
