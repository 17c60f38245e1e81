"""The process that lists and measures cases for a `Session`, which never opens a device itself."""

import faulthandler
import gc
import json
import os
import sys
import traceback
from typing import Any

from . import calls, functions
from .cases import parse
from .internals import placement
from .pace import Meter

_CALLERS = {"plugrad", "plugrad_core", "plugrad_suite", "asv_runner", "contextlib", "timeit"}


def main() -> None:
    """Answers each line of JSON with one. All that is printed goes to stderr."""
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    actions: dict[str, Any] = {"list": _list, "measure": _measure, "peaks": _peaks}
    for line in questions:
        action, arguments = json.loads(line)
        try:
            answer = actions[action](**arguments)
        except Exception as error:
            _print_error(error)
            answer = None
        sys.stderr.flush()
        print(json.dumps(answer), file=answers, flush=True)


def _print_error(error: BaseException) -> None:
    """Each traceback starts at the first frame of a model or a plugin, if it has one."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is each for each in seen):
        seen.append(link)
        entry = link.__traceback__
        while entry and str(entry.tb_frame.f_globals.get("__name__")).split(".")[0] in _CALLERS:
            entry = entry.tb_next
        link.__traceback__ = entry or link.__traceback__
        link = link.__cause__ or link.__context__
    traceback.print_exception(error)


def _list(**asked: Any) -> dict[str, Any]:
    from .request import answer

    return answer(asked)


def _peaks(device: str, dtypes: list[str]) -> dict[str, Any]:
    from .peaks import measure

    os.environ["PLUGRAD_FALLBACK"] = "warn"
    return measure(placement.find_device(device), dtypes)


def _measure(name: str, source: str, observes: bool) -> dict[str, Any]:
    """One round, by asv's own runner. A skipped case has a reason in place of samples."""
    from asv_runner.benchmarks import benchmark_types  # type: ignore[import-untyped]
    from asv_runner.benchmarks.mark import SkipNotImplemented  # type: ignore[import-untyped]

    case = parse(name)
    assert case is not None
    function = functions.benchmark(case, calls.load(source) if source else None)
    meter = Meter()
    function.setup = meter.marking(function.setup)  # asv repeats it between samples.
    kind = next(each for each in benchmark_types if each.name_regex.match(name.split(".")[-1]))
    benchmark = kind(name, function, [function])
    try:
        function.setup()
        result = benchmark.do_run()
        meter.mark()
        batch = getattr(function, "batch", lambda: 1)()
        facts = function.facts() if observes and hasattr(function, "facts") else {}
    except SkipNotImplemented as reason:
        return {"skipped": str(reason)}
    finally:
        benchmark.do_teardown()
        del benchmark, function
        gc.collect()
        gc.freeze()  # Else each case would pay to look through all the modules again.
    samples = result["samples"] if isinstance(result, dict) else [result]
    return {"samples": samples, "pace": meter.pace(batch * min(samples)), "facts": facts}
