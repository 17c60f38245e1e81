"""Runs cases in other processes, so that the report outlives a crashed kernel or a signal.

The first process opens no device and calls no plugin, so it can be forked safely.
"""

import atexit
import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

from plugrad._conformance.cases import DEVICE
from plugrad._conformance.selection import Agenda, Selection, agenda
from plugrad_core.host import placement
from plugrad_core.types.errors import DeviceError, PlugradError

Row = dict[str, Any]

_STOPS = (signal.SIGINT, signal.SIGTERM)
_POLL_SECONDS = 0.2
_EXIT_SECONDS = 10
# A fork starts at once, and keeps the plugins that a script has registered.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class Stopped(BaseException):
    """SIGINT or SIGTERM has come. The argument is the signal."""


@dataclass
class Task:
    """The cases of one op on one device, and a row for each that has finished."""

    device: str
    op: str
    rows: list[Row] = field(default_factory=list)
    route: str = ""


class _Started(NamedTuple):
    """A case has started. `if_crashed` is its status should the worker die."""

    id: str
    command: str
    if_crashed: str


def _agenda(selection: Selection) -> Iterator[Agenda | str]:
    try:
        yield agenda(selection)
    except PlugradError as error:
        yield str(error)


def _results(selection: Selection, device: str, op: str, skipped: int) -> Iterator[object]:
    for case in selection.cases(op, placement.find_device(device))[skipped:]:
        yield _Started(case.id, case.command, "expected" if case._expected else "failed")
        start = perf_counter()
        yield *case._result()[:3], perf_counter() - start
    yield None


def _limit_blas() -> None:
    """The threads of NumPy's OpenBLAS spin while they wait, on cores that other workers need."""
    for name in ("scipy_openblas_set_num_threads64_", "openblas_set_num_threads"):
        with suppress(AttributeError, KeyError, OSError):  # Another BLAS is left as it is.
            module = sys.modules["numpy._core._multiarray_umath"]
            ctypes.CDLL(module.__file__)[name](1)


def _serve(connection: Connection, log: Path, inherited: Sequence[Connection]) -> None:
    """A worker's life: it calls each generator function that it is sent, and sends the items."""
    for each in inherited:  # Or the pipes would stay open after the first process has died.
        each.close()
    for number in _STOPS:
        signal.signal(number, signal.SIG_DFL)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout = sys.stderr = os.fdopen(2, "w", 1, "utf-8", "backslashreplace", closefd=False)
    faulthandler.enable(all_threads=False)
    atexit._clear()
    _limit_blas()
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                function, *arguments = connection.recv()
                for item in function(*arguments):
                    connection.send(item)
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)
    atexit._run_exitfuncs()  # Drivers clean up there, and a fork would leave without.


class _Worker:
    """A process, and what it is doing. All that it prints goes through a file to our stderr."""

    def __init__(self, log: Path, others: Sequence["_Worker"]) -> None:
        self._log = log.open("w+", encoding="utf-8", errors="replace")
        self.connection, theirs = _CONTEXT.Pipe()
        ours = [self.connection, *(other.connection for other in others)]
        self.process = _CONTEXT.Process(target=_serve, args=(theirs, log, ours))
        self.process.start()
        theirs.close()
        self.task: Task | None = None
        self.case: _Started | None = None

    def send(self, *call: object) -> None:
        with suppress(ConnectionError):  # `items` notices that it has died.
            self.connection.send(call)

    def items(self) -> Iterator[Any]:
        """What has come so far. Raises `EOFError` after the last, if the process has died."""
        is_alive = self.process.is_alive()
        try:
            while self.connection.poll():
                yield self.connection.recv()
        except OSError as error:
            raise EOFError from error
        if not is_alive:
            raise EOFError

    def relay(self) -> None:
        print(self._log.read(), end="", file=sys.stderr, flush=True)

    def finish(self, status: str, route: str, message: str, seconds: float = 0.0) -> None:
        assert self.task
        assert self.case
        row: Row = {"id": self.case.id, "device": self.task.device, "status": status}
        row["seconds"] = round(seconds, 3)
        if status != "passed":
            row.update(message=message, command=self.case.command)
        self.task.rows.append(row)
        self.task.route = self.task.route or route
        self.case = None

    def end(self) -> int:
        """Its exit code."""
        self.connection.close()
        self.process.join(_EXIT_SECONDS)
        self.process.kill()
        self.process.join()
        self.relay()
        self._log.close()
        return int(self.process.exitcode)


class Workers:
    """Up to `jobs` processes. Inside its block, SIGINT and SIGTERM make a method raise `Stopped`.

    Attributes:
        running: The cases that had started and not finished when it stopped.
    """

    def __init__(self, selection: Selection, jobs: int) -> None:
        self._selection, self._jobs = selection, jobs
        self._workers: list[_Worker] = []
        self._signal = 0
        self.running: list[Row] = []

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        for number in _STOPS:
            self._exits.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        with self._exits:
            for worker in self._workers:
                worker.connection.close()
                if kind is not None:
                    worker.process.kill()
            for worker in self._workers:
                worker.end()

    def _on_signal(self, number: int, frame: object) -> None:
        self._signal = number

    def _start(self) -> _Worker:
        handle, log = tempfile.mkstemp(dir=self._folder)
        os.close(handle)
        self._workers.append(_Worker(Path(log), self._workers))
        return self._workers[-1]

    def _wait(self) -> None:
        if self._signal:
            self.running = [
                {"id": each.case.id, "device": each.task.device, "command": each.case.command}
                for each in self._workers
                if each.task and each.case
            ]
            for worker in self._workers:
                worker.process.kill()
            raise Stopped(signal.Signals(self._signal))
        wait([worker.connection for worker in self._workers], _POLL_SECONDS)
        for worker in self._workers:
            worker.relay()

    def _bury(self, worker: _Worker) -> str:
        """How it died. Nothing if by a signal that stops the whole check."""
        worker.process.join(_EXIT_SECONDS)
        if -(worker.process.exitcode or 0) in _STOPS:
            self._signal = -worker.process.exitcode
            return ""
        self._workers.remove(worker)
        code = worker.end()
        if code >= 0:
            return f"the process exited with status {code}"
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        return f"the process crashed with {name}"

    def agenda(self) -> Agenda:
        """What the selection comes to. Raises if the check cannot start."""
        worker = self._start()
        worker.send(_agenda, self._selection)
        while True:
            self._wait()
            try:
                answer: Agenda | str | None = next(worker.items(), None)
            except EOFError:
                answer = (death := self._bury(worker)) and f"While opening the devices, {death}."
            if isinstance(answer, Agenda):
                return answer
            if answer:
                raise DeviceError(answer)

    def run(self, tasks: Sequence[Task], on_done: Callable[[Task], None]) -> None:
        """Fills in the tasks' rows. After a crash, a new process goes on with the next case."""
        # The cases of a device itself time it, so nothing runs beside them.
        for task in tasks:
            if task.op == DEVICE:
                self._run(deque([task]), on_done)
        self._run(deque(task for task in tasks if task.op != DEVICE), on_done)

    def _run(self, waiting: deque[Task], on_done: Callable[[Task], None]) -> None:
        while waiting or any(worker.task for worker in self._workers):
            while waiting and not self._signal and (worker := self._idle()):
                worker.task = task = waiting.popleft()
                worker.send(_results, self._selection, task.device, task.op, len(task.rows))
            self._wait()
            for worker in self._workers[:]:
                try:
                    self._collect(worker, on_done)
                except EOFError:
                    if (death := self._bury(worker)) and worker.task:
                        goes_on = _record_crash(worker, worker.task, death)
                        (waiting.appendleft if goes_on else on_done)(worker.task)

    def _idle(self) -> _Worker | None:
        found = next((worker for worker in self._workers if not worker.task), None)
        return found or (self._start() if len(self._workers) < self._jobs else None)

    def _collect(self, worker: _Worker, on_done: Callable[[Task], None]) -> None:
        for item in worker.items():
            if isinstance(item, _Started):
                worker.case = item
            elif item:
                worker.finish(*item)
            elif worker.task:
                worker.relay()
                on_done(worker.task)
                worker.task = None


def _record_crash(worker: _Worker, task: Task, death: str) -> bool:
    """Whether the task can go on. It cannot if its cases could not even be listed."""
    in_case = worker.case is not None
    if worker.case is None:
        command = f"plugrad check --device {task.device} --op {task.op}"
        worker.case = _Started(f"{task.op}/samples", command, "failed")
    where = "in this case, or in work that was queued before it" if in_case else "outside any case"
    worker.finish(worker.case.if_crashed, "", f"{death} {where}")
    return in_case
