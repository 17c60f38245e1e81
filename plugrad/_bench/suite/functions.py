"""Turns cases into the functions that asv discovers and runs."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.errors import (
    DeviceError,
    FallbackWarning,
    InvalidArgumentError,
    NotFoundError,
)

from . import work
from .cases import OP_PASSES, Case, parse
from .internals import forget_fallbacks, placement, registry

FALLS_BACK = "it falls back to the host"

# Samples are short, so that on a busy machine some of them get a core to themselves.
_SAMPLE_SECONDS = 0.002
_WARM_UP_SECONDS = 0.03
_LARGEST_REUSED_BYTES = 31 << 20


def suite(plugin: str | None = None) -> dict[str, Callable[..., Any]]:
    """asv benchmarks, for a module of an asv suite to add to its globals.

        globals().update(plugrad.benchmarks.suite("rmsnorm"))

    With a plugin's entry-point name, they cover its ops, gradients and kernels on every device,
    and on its own devices the default selection and each kernel in each dtype. With None, they
    cover all that is installed. `PLUGRAD_BENCH=full` in the environment asks for every case.
    """
    if Path(sys.argv[0]).name == "benchmark.py" and sys.argv[1:2] == ["run"]:
        # asv starts a process for each benchmark. Making just the one that it names opens no other
        # device, and lets a commit that lacks the op or the device skip it, where asv would fail.
        case = parse(sys.argv[3])
        return {case.name: benchmark(case)} if case else {}

    from . import selection

    wanted = os.environ.get("PLUGRAD_BENCH") or "default"
    if wanted not in ("default", "full"):
        raise InvalidArgumentError(f"PLUGRAD_BENCH is default or full, not {wanted!r}.")
    if plugin is None:
        cases = selection.select(placement.all_devices(), full=wanted == "full")
    else:
        cases = selection.select_for_plugin(plugin, full=wanted == "full")
    functions = {}
    for case in cases:
        function = functions[case.name] = benchmark(case)
        function.version = selection.version(case)
        function.pretty_source = f"# {case}\n{selection.describe(case)}"
    return functions


def benchmark(case: Case, source: Any = None) -> Any:
    """A function with the attributes that asv reads. `source` is as for `work.prepare`."""
    if case.measure == "timeraw":
        function, attributes = _start_up(case)
    elif case.is_once:
        function, attributes = _first_call(case)
    else:
        function, attributes = _steady(case, source)
    vars(function).update(
        {"benchmark_name": case.name, "pretty_name": str(case), "pretty_source": str(case)},
        **{"timeout": 180.0, "rounds": 2, "number": 1, "warmup_time": 0, **attributes},
    )
    return function


Made = tuple[Callable[[], Any], dict[str, Any]]


def _steady(case: Case, source: Any) -> Made:
    """Times many calls, after compilation, and waits for the device after each.

    asv_runner repeats `setup` before every call that it times, so `setup` works only once, a call
    is a batch, and the clock runs slower by the size of the batch.
    """
    calls: list[work.Work] = []
    batch = 1

    def run() -> None:
        call, wait, device = calls[0].run, pg.synchronize, case.device
        with pg.device(device):
            for _ in range(batch):
                call()
                wait(device)

    def setup() -> None:
        nonlocal batch
        if calls:
            return
        # glibc maps each large block afresh until it has freed a larger one. After this, no
        # case's time depends on which others its process has run.
        np.empty(_LARGEST_REUSED_BYTES, np.uint8)
        with _on_device(case):
            calls.append(work.prepare(case, source))
            run()
        times: list[float] = []
        while sum(times) < _WARM_UP_SECONDS:
            start = perf_counter()
            run()
            times.append(perf_counter() - start)
        batch = max(1, round(_SAMPLE_SECONDS / min(times)))

    def facts() -> dict[str, Any]:
        from .observing import facts_of

        with _on_device(case, runs=False):
            return facts_of(case, calls[0], is_model=isinstance(source, tuple))

    attributes = {"setup": setup, "facts": facts, "timer": lambda: perf_counter() / batch}
    return run, {**attributes, "batch": lambda: batch, "repeat": (3, 50, 0.15)}


def _first_call(case: Case) -> Made:
    """One call in a new process: for its time with empty compiler caches, or for its memory."""
    calls: list[work.Work] = []
    cleanup = ExitStack()

    def setup() -> None:
        if case.measure == "time":
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            for cache in (
                "PLUGRAD_CACHE_DIR",
                "XDG_CACHE_HOME",
                "CUPY_CACHE_DIR",
            ):
                os.environ[cache] = folder
            os.environ.update(CUDA_CACHE_DISABLE="1", PYOPENCL_NO_CACHE="1")
        if calls:
            raise RuntimeError("A process has one first call. For more samples, add rounds.")
        with _on_device(case, runs=False):
            calls.append(work.prepare(case))

    def run() -> None:
        with _on_device(case):
            calls[0].run()

    attributes = {"setup": setup, "teardown": lambda: cleanup.close()}
    return run, {**attributes, "repeat": 1, "min_run_count": 1}


def _start_up(case: Case) -> Made:
    """Importing plugrad, opening the device and putting a number there, in a new process."""

    def setup() -> None:
        with _on_device(case, runs=False):
            pass

    def code() -> str:
        return f"import plugrad as pg\nwith pg.device({case.device!r}): pg.constant(1.0).numpy()"

    return code, {"setup": setup, "repeat": (1, 3, 0.5), "min_run_count": 1}


@contextmanager
def _on_device(case: Case, runs: bool = True) -> Iterator[None]:
    """Runs a block on the case's device, and waits. Skips if the name misplaces the work."""
    from asv_runner.benchmarks.mark import SkipNotImplemented  # type: ignore[import-untyped]

    def skip(reason: object) -> Exception:
        print(f"skipped: {reason}")
        return SkipNotImplemented(str(reason))  # type: ignore[no-any-return]

    try:
        placement.find_device(case.device)
    except (NotFoundError, DeviceError) as error:
        raise skip(error) from None
    os.environ["PLUGRAD_FALLBACK"] = "warn"
    forget_fallbacks()
    try:
        with warnings.catch_warnings(record=True) as caught, pg.device(case.device):
            warnings.simplefilter("always", FallbackWarning)
            yield
            pg.synchronize(case.device)
    except work.Absent as error:
        raise skip(error) from None
    except NotImplementedError as error:  # asv would take it for a skip.
        raise RuntimeError(str(error)) from error
    fell_back = any(issubclass(each.category, FallbackWarning) for each in caught)
    if runs and fell_back and not case.on_host:
        raise skip(FALLS_BACK)
    if runs and case.on_host and not fell_back and not _belongs_on_host(case):
        raise skip("it does not fall back")


def _belongs_on_host(case: Case) -> bool:
    return case.phase in OP_PASSES and registry.current().op(case.subject).on_host
