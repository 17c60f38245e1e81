"""Check a device, or a plugin's ops, against the CPU in float64.

The exit status is 0 if no case fails, 1 if one does, and 2 if the check cannot start.
"""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from time import perf_counter
from typing import Any

from plugrad._cli._output import add_json_flag, print_json, print_table
from plugrad_core.types.errors import NotFoundError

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
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    with _stdout_to_stderr():
        report = _check(args)
    if args.json:
        print_json(report)
    else:
        _print(report)
    return 0 if report["ok"] else 1


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps the report apart from the progress, and from what a plugin or a C driver prints."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _check(args: argparse.Namespace) -> Row:
    from plugrad._conformance import cases
    from plugrad._conformance.expected import matches, read_patterns

    start = perf_counter()
    expected = [] if args.expected_failures is None else read_patterns(args.expected_failures)
    devices = cases.chosen_devices(args.device or [], args.plugin)
    names = cases.chosen_ops(devices, args.plugin, args.op)
    wanted = args.case or ["*"]
    names = [n for n in names if any(matches(n, each.partition("/")[0]) for each in wanted)]
    if args.case:
        ids = [case.id for d in devices for name in names for case in cases.cases_of(name, d)]
        _check_selection(ids, args.case, args.op or [])
    rows: list[Row] = []
    ops: list[Row] = []
    for device in devices:
        for number, name in enumerate(names, 1):
            # The name comes first, so that it is on the screen if the driver crashes or hangs.
            print(f"[{number}/{len(names)}] {device} {name} ", end="", flush=True)
            begun, own, routes = perf_counter(), [], []
            for case in cases.cases_of(name, device, expected):
                if any(matches(case.id, each) for each in wanted):
                    status, route, message, _ = case._result()
                    routes += [route] if route else []
                    own.append({"id": case.id, "device": device.name, "status": status})
                    if status != "passed":
                        own[-1].update(message=message, command=case.command)
            print(f"{_in_words(_counts(own)) or 'no case'} ({perf_counter() - begun:.1f} s)")
            rows += own
            if own and name != cases.DEVICE:
                route = routes[0] if routes else ""
                ops.append({"name": name, "device": device.name, **_summary(own, route)})
    met = {p: {row["status"] for row in rows if matches(row["id"], p)} for p in expected}
    whole = not (args.op or args.case or args.plugin)
    counts = _counts(rows)
    return {
        "ok": not counts["failed"],
        "devices": [device.name for device in devices],
        "seconds": round(perf_counter() - start, 1),
        "counts": counts,
        "unexpected_passes": [p for p in met if "passed" in met[p] and "expected" not in met[p]],
        "unused_patterns": [p for p in met if whole and not met[p]],
        "ops": ops,
        "cases": rows,
    }


def _check_selection(ids: Sequence[str], patterns: Sequence[str], ops: Sequence[str]) -> None:
    """Each `--case` and each `--op` must select something, or it would pass unchecked."""
    from plugrad._conformance.expected import matches

    chosen = [each for each in ids if any(matches(each, pattern) for pattern in patterns)]
    idle = [p for p in patterns if not any(matches(each, p) for each in chosen)] or [
        f"both --op {op} and --case" for op in ops if not any(matches(each, op) for each in chosen)
    ]
    if idle:
        raise NotFoundError(
            f"No case matches {', '.join(idle)}. An id is like Exp/values/float32/plain, and "
            "`plugrad check --op NAME --json` lists an op's."
        )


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
    print(f"\n{_in_words(report['counts'])} in {report['seconds']} s")
