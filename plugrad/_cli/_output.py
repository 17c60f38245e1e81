"""Printing rows as a table or as JSON."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import Any


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Folded to the width of a terminal. In a pipe, each row stays on one line."""
    from rich.console import Console

    from plugrad._debug.tables import format_table, make_table

    console = Console()
    if console.is_terminal:
        console.print(make_table(headers, rows))
    else:
        print(format_table(headers, rows))
