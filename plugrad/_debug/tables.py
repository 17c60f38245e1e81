"""Tables of plain text. Cells are never taken for markup."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Rows = Iterable[Sequence[object]]


def make_table(headers: Sequence[str], rows: Rows) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table


def format_table(headers: Sequence[str], rows: Rows) -> str:
    """The table in ASCII rules, with each row on one line."""
    text = io.StringIO()
    Console(file=text, width=10_000, force_jupyter=False, color_system=None).print(
        make_table(headers, rows)
    )
    return "\n".join(line.rstrip().replace("─", "-") for line in text.getvalue().splitlines())
