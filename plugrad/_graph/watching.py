"""`Watch`: what a piece of the user's code does with the Python state around it."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from plugrad._graph import reach
from plugrad._graph.guards import Before, Guard
from plugrad_core.extend import Tensor


class Watch:
    """A block in which `function` runs on these `arguments`. The attributes are set at its end.

    Attributes:
        guard: Tells when a value that the code may have used has changed. Counters are left out.
        tensors: The tensors in the places that it may use, by those places' names.
        stream: The name of an iterator that it may advance.
        replaced: The name of a value, no counter, that it reads and has changed.
        counted: Whether it has changed a counter: a number, or the size of a container.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any] = ()) -> None:
        self._roots = function, arguments

    def __enter__(self) -> Self:
        self._before = Before(reach.places(*self._roots))
        return self

    def undo(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        writes = self._before.writes()
        places = reach.places(*self._roots, but=writes.counters)
        self.guard = Guard([place for place in places if place.address not in writes.grown])
        self.tensors = [(p.name, p.value) for p in places if isinstance(p.value, Tensor)]
        self.stream = next((p.name for p in places if p.is_read and _is_stream(p.value)), "")
        self.replaced, self.counted = writes.replaced, bool(writes.counters or writes.grown)


def _is_stream(value: Any) -> bool:
    """A file is there to be written to, and a `count` is a counter."""
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase | itertools.count)
