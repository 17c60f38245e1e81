"""What a dataset is made of: a function that gives picks, and functions that load them.

A pipeline works on picks: cheap descriptions of elements, which are a row's number or, after
`batch`, a list of picks. Values are touched only when an iterator hands an element out. So a batch
is one gather, and an iterator from a checkpoint finds its place without computing anything. Only a
generator has to run for that, since its picks are its elements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from plugrad._api import nest
from plugrad._autodiff import barriers
from plugrad_core.extend import Tensor
from plugrad_core.types import locations
from plugrad_core.types.errors import InvalidArgumentError


@dataclass(eq=False)
class Shuffle:
    """The state of one `shuffle`: its seed, and how many iterators have been made over it."""

    seed: int
    iterators: int = 0


@dataclass
class Passes:
    """One iterator's way over the shuffles: each one's entropy, and its count of passes so far."""

    entropy: Mapping[Shuffle, tuple[int, int]]
    counts: Counter[tuple[Shuffle, int]] = field(default_factory=Counter)
    earlier: tuple[Shuffle, ...] = ()  # Those in the earlier branches of a zip.

    def start(self, shuffle: Shuffle) -> tuple[int, ...]:
        """The entropy of the next pass. A shuffle that a zip holds twice has two orders."""
        twin = self.earlier.count(shuffle)
        done = self.counts[shuffle, twin]
        self.counts[shuffle, twin] += 1
        return (*self.entropy[shuffle], done, *([twin] if twin else []))


@dataclass(frozen=True)
class Pipeline:
    size: int | None  # None if it is endless, or streams.
    # One pass, without its first so many picks, which are fewer than `size` or none. Leaving them
    # out costs little, and moves the counts of the passes on as taking them would have.
    picks: Callable[[Passes, int], Iterator[Any]]
    load: Callable[[Any], Any]
    load_batch: Callable[[list[Any]], Any]
    sources: tuple[tuple[int, ...], ...]  # For each tensor of an element, the id of any it is from.
    made: locations.Location
    steps: tuple[str, ...]  # Those that decide which element is at which place.
    maps: tuple[locations.Location, ...] = ()
    shuffles: tuple[Shuffle, ...] = ()
    streams: bool = False  # It holds a generator, so its size is unknown and it skips no picks.

    def then(self, step: str, **changes: Any) -> Pipeline:
        return replace(self, steps=(*self.steps, step), **changes)

    def outline(self) -> str:
        """What must stay the same for a place in a checkpoint to keep its meaning."""
        steps = list(self.steps)
        for ending in ("take(", "repeat("):  # At the end, they decide only when to stop.
            while steps[-1].startswith(ending):
                steps.pop()
        return ".".join(steps)


def as_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: as_tensors(item) for key, item in value.items()}
    if isinstance(value, tuple) and nest.is_nested(value):
        items = [as_tensors(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return barriers.admit(value)


def one_by_one(load: Callable[[Any], Any]) -> Callable[[list[Any]], Any]:
    """A function that makes a batch by loading one element after another."""
    return lambda picks: nest.map_structure(_stack, *[load(pick) for pick in picks])


def _stack(*tensors: Tensor) -> Tensor:
    first = tensors[0]._type.spec
    if other := next((t._type.spec for t in tensors if t._type.spec != first), None):
        raise InvalidArgumentError(
            f"batch needs elements of one shape and dtype, and got {first} and {other}. Pad or "
            "cast them with map, or give an earlier batch drop_remainder=True."
        )
    return barriers.stacked(tensors)
