"""Check a device, or a plugin's ops, against the CPU in float64.

The exit status is 0 if no case fails, 1 if one does, and 2 if the check cannot start. After
SIGINT or SIGTERM it reports what has finished, and the status is 130 or 143.
"""

from __future__ import annotations

import argparse
import itertools
import signal
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from plugrad._cli._output import add_json_flag, print_json, print_table

if TYPE_CHECKING:
    from plugrad._conformance.selection import Selection
    from plugrad._conformance.workers import Workers

Row = dict[str, Any]

_STATUSES = ("passed", "failed", "expected", "unchecked")
_GROUPS = ("native", "decomposed", "host", "unchecked", "expected", "failed")


class _Once(argparse.Action):
    """The other options may be repeated, so a second value must not just replace the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "may be given only once")
        setattr(namespace, self.dest, value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", action="append", metavar="NAME", help="the device to check; may be repeated")
    add(
        "--plugin",
        action=_Once,
        metavar="NAME",
        help="only this plugin's ops, by default on all devices",
    )
    add("--op", action="append", metavar="NAME", help="only this op; may be repeated")
    add("--case", action="append", metavar="ID", help="only the cases that match; may be repeated")
    add(
        "--expected-failures",
        action=_Once,
        metavar="FILE",
        help="patterns of the cases that may fail",
    )
    add("--quick", action="store_true", help="only the cases that find the most for their time")
    add("-j", "--jobs", type=_positive, default=1, metavar="N", help="how many processes run cases")
    add("--junit", action=_Once, metavar="FILE", help="also write the report there, as JUnit XML")
    add_json_flag(parser)


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def run(args: argparse.Namespace) -> int:
    from plugrad._conformance import junit
    from plugrad._conformance.expected import read_patterns
    from plugrad._conformance.selection import Selection
    from plugrad._conformance.workers import Workers

    expected = [] if args.expected_failures is None else read_patterns(args.expected_failures)
    chosen = (args.device or [], args.plugin, args.op, args.case or [], expected, args.quick)
    selection = Selection(*chosen)
    if args.junit is not None:
        junit.prepare(args.junit)
    with Workers(selection, args.jobs) as workers:
        report = _check(selection, workers)
        if args.junit is not None:
            junit.write(report, args.junit)
        (print_json if args.json else _print)(report)
    if report["stopped"]:
        return 128 + signal.Signals[report["stopped"]["signal"]]
    return 0 if report["ok"] else 1


def _check(selection: Selection, workers: Workers) -> Row:
    from plugrad._conformance.cases import DEVICE
    from plugrad._conformance.expected import matches
    from plugrad._conformance.selection import Agenda
    from plugrad._conformance.workers import Stopped, Task

    start, numbers = perf_counter(), itertools.count(1)
    agenda, stopped = Agenda({}, []), None
    tasks: list[Task] = []

    def show(task: Task) -> None:
        outcome = _in_words(_counts(task.rows)) or "no case"
        seconds = sum(row["seconds"] for row in task.rows)
        place = f"[{next(numbers)}/{len(tasks)}] {task.device} {task.op}"
        print(f"{place} {outcome} ({seconds:.1f} s)", file=sys.stderr, flush=True)

    try:
        agenda = workers.agenda()
        tasks += [Task(device, op) for device in agenda.devices for op in agenda.ops]
        workers.run(tasks, show)
    except Stopped as stop:
        stopped = {"signal": stop.args[0].name, "running": workers.running}
    rows = [row for task in tasks for row in task.rows]
    # A case that did not run may be the one that a pattern is for.
    patterns = () if stopped or selection.quick else selection.expected
    met = {p: {row["status"] for row in rows if matches(row["id"], p)} for p in patterns}
    whole = not (selection.ops or selection.patterns or selection.plugin)
    counts = _counts(rows)
    return {
        "ok": not (counts["failed"] or stopped),
        "stopped": stopped,
        "quick": selection.quick,
        "devices": list(agenda.devices),
        "precision": {device: lower for device, lower in agenda.devices.items() if lower},
        "seconds": round(perf_counter() - start, 1),
        "counts": counts,
        "unexpected_passes": [p for p in met if "passed" in met[p] and "expected" not in met[p]],
        "unused_patterns": [p for p in met if whole and not met[p]],
        "ops": [
            {"name": task.op, "device": task.device, **_summary(task.rows, task.route)}
            for task in tasks
            if task.rows and task.op != DEVICE
        ],
        "cases": rows,
    }


def _counts(rows: Sequence[Row]) -> dict[str, int]:
    counted = Counter(row["status"] for row in rows)
    return {status: counted[status] for status in _STATUSES}


def _summary(rows: Sequence[Row], route: str) -> Row:
    counts = _counts(rows)
    status = next(s for s in ("failed", "expected", "passed", "unchecked") if counts[s])
    return {"status": status, "route": route or None, "counts": counts}


def _in_words(counts: dict[str, int]) -> str:
    words = {"expected": "failed as expected"}
    return ", ".join(f"{n} {words.get(status, status)}" for status, n in counts.items() if n)


def _group(op: Row) -> str:
    """Empty if only cases ran that do not show the route."""
    return str(op["status"] if op["status"] in _GROUPS else op["route"] or "")


def _print(report: Row) -> None:
    cases = report["cases"]
    for row in cases:
        if row["status"] == "failed":
            print(
                f"FAILED {row['id']} on {row['device']}\n  {row['message']}\n  {row['command']}\n"
            )
    unchecked: dict[tuple[str, str, str], list[Row]] = {}
    for row in cases:
        if row["status"] == "unchecked":
            key = (row["device"], row["id"].partition("/")[0], row["message"].partition(":")[0])
            unchecked.setdefault(key, []).append(row)
    for first, *others in unchecked.values():
        more = f" and {len(others)} more" if others else ""
        print(f"UNCHECKED {first['id']}{more} on {first['device']}: {first['message']}")
    for pattern in report["unexpected_passes"]:
        print(f"UNEXPECTED PASS {pattern}: its cases pass. Remove it from the expected failures.")
    for pattern in report["unused_patterns"]:
        print(f"UNUSED {pattern}: no case matches this line of the expected failures.")
    table: list[list[object]] = []
    for device in report["devices"] if any(map(_group, report["ops"])) else ():
        for group in _GROUPS:
            names = [
                o["name"] for o in report["ops"] if (o["device"], _group(o)) == (device, group)
            ]
            listed = " ".join(names)
            # A terminal folds the cell to its own width.
            top, *rest = [listed] if sys.stdout.isatty() else textwrap.wrap(listed, 64) or [""]
            table.append([device, group, len(names), top])
            for each in rest:
                table.append(["", "", "", each])
    if table:
        print()
        print_table(["device", "result", "count", "ops"], table)
    _print_ending(report)


def _print_ending(report: Row) -> None:
    print()
    for device, lower in report["precision"].items():
        listed = ", ".join(f"{name}={value}" for name, value in lower.items())
        print(f"PRECISION {device} declares {listed}, and is held to that.")
    if stopped := report["stopped"]:
        print(f"STOPPED by {stopped['signal']}: this report has only the cases that had finished.")
        for row in stopped["running"]:
            print(f"RUNNING {row['id']} on {row['device']}\n  {row['command']}")
    outcome = _in_words(report["counts"]) or "no case finished"
    print(f"{outcome} in {report['seconds']} s{' (the quick tier)' * report['quick']}")
