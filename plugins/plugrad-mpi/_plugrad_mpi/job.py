"""Starts MPI, and sees to it that no rank waits for one that has failed or gone another way."""

import atexit
import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import zip_longest
from typing import Any

from plugrad import errors

_EXITED = "has exited"
_lock = threading.RLock()
_world: Any = None


def world() -> Any:
    """A copy of `COMM_WORLD`, so that our messages never meet the program's own."""
    global _world
    if _world is None:
        with _lock:
            if _world is None:
                _world = _start()
    return _world


def rank() -> int:
    """This process's number, from 0."""
    return int(world().rank)


def size() -> int:
    """The number of processes: 1 without `mpiexec`."""
    return int(world().size)


def _initialized() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise errors.FailedPreconditionError(
            f"plugrad-mpi cannot load MPI: {error}\nInstall mpi4py and an MPI library, as with "
            "`pip install mpi4py mpich`."
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    return MPI.COMM_WORLD


def _start() -> Any:
    everyone = _initialized()
    if everyone.size > 1:
        _guard()
    return everyone.Dup()


def guard_if_launched() -> None:
    """A rank that fails before it starts MPI would leave the others waiting in their start."""
    sizes = [os.environ.get(name, "1") for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")]
    if sizes != ["1", "1"]:
        # A rank's children inherit the launcher's variables, and are no ranks.
        process = str(os.getpid())
        if os.environ.setdefault("_PLUGRAD_MPI_RANK_PROCESS", process) == process:
            _guard()


@cache
def _guard() -> None:
    report, process = sys.excepthook, os.getpid()

    def is_rank() -> bool:
        mpi = sys.modules.get("mpi4py.MPI")
        return os.getpid() == process and not (mpi and mpi.Is_finalized())

    def abort(*exception: Any) -> None:
        try:
            report(*exception)
            sys.stdout.flush()
        finally:
            if is_rank():
                everyone = _initialized()
                with suppress(OSError, ValueError):
                    print(f"Rank {everyone.rank} failed.", file=sys.stderr, flush=True)
                time.sleep(0.2)  # mpiexec drops the output that it has not passed on yet.
                everyone.Abort(1)

    def leave() -> None:
        # Python tells no hook of `sys.exit`, so each rank answers the others until all leave.
        while is_rank() and _disagreement(_EXITED):
            pass

    sys.excepthook = abort
    atexit.register(leave)


def _disagreement(call: str) -> list[str] | None:
    """What each rank is doing, unless all do the same."""
    own = hashlib.blake2b(call.encode(), digest_size=16).digest()
    everyone = bytearray(len(own) * size())
    world().Allgather(own, everyone)
    return None if everyone == own * size() else list(world().allgather(call))


def check_order(names: Sequence[str]) -> None:
    """Raise on all ranks if two have a name equally often, and in other places.

    A name that a rank lacks tells nothing: each may name its variables after itself.
    """
    if not (listed := size() > 1 and _disagreement(json.dumps(names))):
        return
    first_seen: dict[tuple[str, int], tuple[int, list[int]]] = {}
    for number, theirs in enumerate(map(json.loads, listed)):
        places: dict[str, list[int]] = {}
        for index, name in enumerate(theirs):
            places.setdefault(name, []).append(index)
        for name, own in places.items():
            other, before = first_seen.setdefault((name, len(own)), (number, own))
            if before != own:
                raise errors.InvalidArgumentError(
                    f"The ranks disagree: rank {other} lists {name or 'its tensors'!r} at "
                    f"{before}, and rank {number} at {own}. All must list them in the same order."
                )


@contextmanager
def agreed(call: str) -> Iterator[Any]:
    """Gives the communicator once all ranks have described the same call. Else all raise.

    MPI itself hangs, or mixes up memory, when ranks disagree.
    """
    with _lock:
        if size() > 1 and (calls := _disagreement(call)):
            if _EXITED in calls:
                raise errors.FailedPreconditionError(
                    f"Rank {calls.index(_EXITED)} has exited, while rank {rank()} "
                    f"{call.splitlines()[0]}. Every rank must make the same calls, so give all "
                    "the same number of batches, as with repeat().batch(size).take(steps)."
                )
            other = next(index for index, each in enumerate(calls) if each != calls[0])
            lines = zip_longest(calls[0].splitlines(), calls[other].splitlines(), fillvalue="")
            first, second = next(pair for pair in lines if pair[0] != pair[1])
            raise errors.InvalidArgumentError(
                f"The ranks disagree: rank 0 {first}, and rank {other} {second}. Every rank must "
                "make the same calls in the same order, with the same shapes and dtypes."
            )
        yield world()
