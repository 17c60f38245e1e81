"""Runs NumPy without its floating-point warnings, and on several threads."""

import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

# NumPy keeps its error state in a context variable. Running in a copy of a context in which that
# is set costs 50 ns, and `with np.errstate` twenty times as much.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")
quiet = _silent.copy

# NumPy copies a broadcast operand into a buffer unless its rows are about as long as that. For rows
# of a thousand, the copy doubles the time.
_unbuffered = quiet()
_unbuffered.run(np.setbufsize, 1024)
for_blocks = _unbuffered.copy


def _thread_count() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdecimal() and int(wanted):
        return int(wanted)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)  # Memory is saturated well before that.


COUNT = _thread_count()
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_workers: list[threading.Thread] = []


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        for_blocks().run(jobs.get())


def _after_fork() -> None:
    global _jobs
    _jobs = SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def for_each(count: int, work: Callable[[int], Any]) -> None:
    """Call `work(i)` for each i below `count`, on this thread and on any workers that are free.

    Threads claim items one at a time, so a worker that wakes late delays nothing.
    """
    items = list(range(count))[::-1]
    finished: SimpleQueue[BaseException | None] = SimpleQueue()
    task = [work]

    def drain() -> None:
        while True:
            try:
                item = items.pop()
            except IndexError:
                return
            try:
                task[0](item)
            except BaseException as error:
                finished.put(error)
            else:
                finished.put(None)

    while len(_workers) < COUNT - 1:
        worker = threading.Thread(target=_serve, args=(_jobs,), name="plugrad-cpu", daemon=True)
        try:
            worker.start()
        except RuntimeError:  # Python is shutting down, or may start no more threads.
            break
        _workers.append(worker)
    for _ in range(min(len(_workers), count - 1)):
        _jobs.put(drain)
    for_blocks().run(drain)
    errors = [error for _ in range(count) if (error := finished.get()) is not None]
    task.clear()  # A job that is still queued must not keep the arrays alive.
    if errors:
        raise errors[0]
