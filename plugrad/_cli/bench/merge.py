"""Unite results from several machines, for `asv publish`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli.bench.messages import complain
from plugrad_core.types.errors import NotFoundError

if TYPE_CHECKING:
    pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="a folder or a file of results")
    add("--out", type=Path, required=True, metavar="DIR", help="what it holds already is kept")
    add("--commit", metavar="REV", help="the commit of this repository that was measured")


def run(args: argparse.Namespace) -> int:
    from plugrad._bench.commits import find_commit
    from plugrad._bench.comparison import counted
    from plugrad._bench.merging import merge
    from plugrad._bench.report import printable

    commit = None
    if args.commit is not None and (commit := find_commit(Path(), args.commit)) is None:
        raise NotFoundError(f"{args.commit!r} is no commit of a git repository in this folder.")
    merged = merge(args.results, args.out, commit, Path())
    for remark in dict.fromkeys(merged.remarks):
        print(f"Note: {printable(remark)}")
    print(f"Added {counted(merged.added, 'results file')} to {args.out}.")
    complain(dict.fromkeys(merged.problems))
    return 2 if merged.problems else 0
