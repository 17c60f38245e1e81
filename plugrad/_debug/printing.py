"""`print`, and the split of what it shows into tensors and the text around them."""

import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from plugrad._api import nest
from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend.tensor import Operand
from plugrad_core.host import placement
from plugrad_core.types.errors import ArgumentTypeError

_MARK = uuid.uuid4().hex  # No text of the user's holds it.


@dataclass
class _Slot:
    """Stands for a tensor while Python formats the structure that holds it."""

    number: int

    def __repr__(self) -> str:
        return f"{_MARK}{self.number}{_MARK}"


def split_text(parts: Iterable[Any]) -> tuple[tuple[str, ...], list[Operand]]:
    """The text before, between and after the tensors and variables in `parts`, and those."""
    tensors: list[Operand] = []

    def hidden(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        tensors.append(leaf)
        return _Slot(len(tensors) - 1)

    pieces = "".join([str(nest.map_structure(hidden, part)) for part in parts]).split(_MARK)
    return tuple(pieces[::2]), [tensors[int(number)] for number in pieces[1::2]]


def separated(values: Iterable[Any], sep: str) -> list[Any]:
    return [part for value in values for part in (sep, value)][1:]


def _stream_name(stream: Any) -> str:
    for name in ("stderr", "stdout"):
        if stream is None or stream is getattr(sys, name) or stream is getattr(sys, f"__{name}__"):
            return name
    return stream if isinstance(stream, str) else repr(stream)


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Print tensors, variables and nests of them, in each call of a `function` too.

        pg.print("step", step, {"loss": loss})

    Args:
        inputs: Other values than these become text at once, so a replay repeats that text.
        output_stream: `sys.stderr`, which is the default, `sys.stdout`, or `"file://"` and the
            path of a file to append to.
        summarize: How many elements to show at each end of each axis, or -1 for all.
    """
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise ArgumentTypeError(f"print needs strings for sep and end, not {sep!r} and {end!r}.")
    pieces, tensors = split_text([*separated(inputs, sep), end])
    attrs = {"pieces": pieces, "summarize": summarize, "output_stream": _stream_name(output_stream)}
    with scope.Changed(device=placement.host()):  # So the tensors may be on several devices.
        dispatch.apply("Print", tensors, attrs)
