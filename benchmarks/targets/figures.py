"""What the scripts here share: their command line, and the report of figures against targets."""

import argparse
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # The scripts import `peer_steps`.

ROUNDS: dict[str, Any] = {"type": int, "choices": range(1, 101), "default": 5, "metavar": "N"}


class Figure(NamedTuple):
    """A measured value. Its `target`, if it has one, is the most that it may be, or the least."""

    what: str
    value: float
    target: float | None
    note: str = ""
    at_least: bool = False


def ratio(what: str, ours: float, theirs: float, most: float | None, unit: str = "ms") -> Figure:
    """Of seconds, or with the unit "MiB" of bytes."""
    scale = {"ms": 1e3, "MiB": 2**-20}[unit]
    note = f"{ours * scale:.1f} {unit} against {theirs * scale:.1f}"
    return Figure(what, ours / theirs, most, note)


def parse(doc: str, names: Collection[str], **options: dict[str, Any]) -> argparse.Namespace:
    """The command line. Its `names` are the chosen ones, by default all, in the script's order."""
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)}; by default all")
    for name, settings in options.items():
        parser.add_argument(f"--{name}", **settings)
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"there is no measure {unknown.pop()}")
    args.names = [name for name in names if name in (args.names or names)]
    return args


def report(figures: Iterable[Figure]) -> bool:
    """Prints each as it comes, and tells whether any missed its target. NaN does."""
    missed = False
    for what, value, target, note, at_least in figures:
        bound = ""
        if target is not None:
            missed |= not (value >= target if at_least else value <= target)
            bound = f"  (at {'least' if at_least else 'most'} {target})"
        print(f"{what:48}{value:9.3g}{bound}  {note}".rstrip(), flush=True)
    return missed


def report_each(
    doc: str, targets: dict[Callable[[], float], float], at_least: bool = False
) -> bool:
    """The command line of a script whose functions each give one figure."""
    named = {measure.__name__: measure for measure in targets}
    chosen = map(named.__getitem__, parse(doc, named).names)
    return report(Figure(each.__name__, each(), targets[each], "", at_least) for each in chosen)


def in_new_process(function: Callable[..., Any], *arguments: Any, **variables: str) -> Any:
    """Calls a script's function on plain values, with `variables` added to the environment."""
    script = Path(inspect.getfile(function)).resolve()
    code = (
        f"import json, sys; sys.path.insert(0, {str(script.parent)!r}); import {script.stem}; "
        f"print(json.dumps({script.stem}.{function.__name__}(*{arguments!r})))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
    return json.loads(output.splitlines()[-1])
