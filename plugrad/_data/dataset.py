"""Input pipelines, with the arguments of `tf.data`. Gradients stop at a dataset.

A pipeline works on picks: cheap descriptions of elements, which are a row's number or, after
`batch`, a list of picks. Values are touched only when an iterator hands an element out. So a batch
is one gather, and an iterator from a checkpoint finds its place without computing anything.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plugrad._api import nest
from plugrad._autodiff import barriers
from plugrad_core.engine import scope
from plugrad_core.extend import Tensor, as_int
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.host import placement
from plugrad_core.types import locations
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
)
from plugrad_core.types.locks import Lock

AUTOTUNE = -1
"""For `num_parallel_calls` and `prefetch`, which are accepted and have no effect."""

_RUN = 1024  # A shuffle reads so many elements ahead. Checkpoints' places depend on it.


@dataclass(eq=False)
class _Shuffle:
    """The state of one `shuffle`: its seed, and how many iterators have been made over it."""

    seed: int
    iterators: int = 0


@dataclass
class _Passes:
    """One iterator's way over the shuffles: each one's entropy, and its count of passes so far."""

    entropy: Mapping[_Shuffle, tuple[int, int]]
    counts: Counter[_Shuffle] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Pipeline:
    size: int | None  # None if endless.
    # One pass, without its first so many picks, which are fewer than `size` or none. Leaving them
    # out costs little, and moves the counts of the passes on as taking them would have.
    picks: Callable[[_Passes, int], Iterator[Any]]
    load: Callable[[Any], Any]
    load_batch: Callable[[list[Any]], Any]
    sources: tuple[int, ...]  # The ids of the tensors that were sliced.
    made: locations.Location
    steps: tuple[str, ...]  # Those that decide which element is at which place.
    maps: tuple[locations.Location, ...] = ()
    shuffles: tuple[_Shuffle, ...] = ()

    def then(self, step: str, **changes: Any) -> _Pipeline:
        return replace(self, steps=(*self.steps, step), **changes)

    def outline(self) -> str:
        """What must stay the same for a place in a checkpoint to keep its meaning."""
        steps = list(self.steps)
        for ending in ("take(", "repeat("):  # At the end, they decide only when to stop.
            while steps[-1].startswith(ending):
                steps.pop()
        return ".".join(steps)


class Dataset:
    """A sequence of elements, each a tensor, or tuples and dicts of tensors.

        batches = pg.data.Dataset.from_tensor_slices((images, labels)).shuffle(1000).batch(32)
        for x, y in batches:
            ...

    Each method gives a new dataset. Elements are computed when they are asked for, in the thread
    that asks.
    """

    def __init__(self, _pipeline: _Pipeline | None = None, /) -> None:
        if not isinstance(_pipeline, _Pipeline):
            raise ArgumentTypeError("Make a dataset with Dataset.from_tensor_slices(tensors).")
        self._pipeline = _pipeline

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of a tensor, or of tuples and dicts of them. A list counts as one tensor."""
        scope.announce_effect("makes a dataset")
        structure = _as_tensors(tensors)
        columns = nest.flatten(structure)
        sizes = {column.shape[0] if column.ndim else None for column in columns}
        if len(sizes) != 1 or None in sizes:
            shapes = ", ".join(str(column.shape) for column in columns)
            raise InvalidArgumentError(
                "from_tensor_slices needs tensors whose first axes have one size. "
                f"The shapes are: {shapes or 'none'}."
            )
        size = len(columns[0])

        def load(rows: int | list[int]) -> Any:
            array = np.array(rows, np.int32 if size < 2**31 else np.int64)
            gathered = []
            for column in columns:  # On its own device, or a block would copy all of it each time.
                with scope.Changed(device=column._type.device):
                    gathered.append(raw.Gather(column, conversion.convert(array)))
            return nest.pack_sequence_as(structure, gathered)

        sources = tuple(column._id for column in columns)
        made, steps = locations.here(), (f"rows({size})",)
        return Dataset(
            _Pipeline(
                size, lambda _, skip: iter(range(skip, size)), load, load, sources, made, steps
            )
        )

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """The elements in a random order: each is drawn from a buffer of the next `buffer_size`.

        Without a `seed` the order follows `random.set_seed`.
        """
        scope.announce_effect("shuffles a dataset")
        inner, room = self._pipeline, _at_least(1, buffer_size, "buffer_size")
        state = _Shuffle(_fresh_seed() if seed is None else as_int(seed, "seed") % 2**63)
        fixed = reshuffle_each_iteration is not None and not reshuffle_each_iteration

        def picks(passes: _Passes, skip: int) -> Iterator[Any]:
            entropy = (*passes.entropy[state], passes.counts[state])
            passes.counts[state] += 1
            generator = np.random.default_rng(entropy[0] if fixed else entropy)
            places, oldest, skip = _buffer_after(skip, room, inner.size, generator)
            return itertools.islice(
                _shuffled(inner.picks(passes, oldest), places, room, generator), skip, None
            )

        step = f"shuffle({room}{', fixed' if fixed else ''})"
        return Dataset(inner.then(step, picks=picks, shuffles=(*inner.shuffles, state)))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Runs of `batch_size` elements, stacked. The last may be shorter, or is dropped."""
        inner, count = self._pipeline, _at_least(1, batch_size, "batch_size")
        fewest = count if drop_remainder else 1

        def picks(passes: _Passes, skip: int) -> Iterator[Any]:
            source = inner.picks(passes, skip * count)
            while len(batch := list(itertools.islice(source, count))) >= fewest:
                yield batch

        size = None if inner.size is None else (inner.size + count - fewest) // count
        load = inner.load_batch
        step = f"batch({count}{', drop' if drop_remainder else ''})"
        return Dataset(inner.then(step, size=size, picks=picks, load=load, load_batch=_each(load)))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """`map_func` of each element. A tuple's items are its arguments. No tape sees it run."""
        if not callable(map_func):
            raise ArgumentTypeError(f"map takes a function, not {map_func!r}.")
        inner = self._pipeline

        def load(pick: Any) -> Any:
            element = inner.load(pick)
            try:
                result = map_func(*element) if type(element) is tuple else map_func(element)
            except StopIteration as error:  # It would pass for the end of the dataset.
                raise FailedPreconditionError("map's function raised StopIteration.") from error
            if result is None:
                raise ArgumentTypeError("map's function returned None. Return the new element.")
            return _as_tensors(tuple(result) if isinstance(result, list) else result)

        maps = (*inner.maps, locations.here())
        return Dataset(replace(inner, load=load, load_batch=_each(load), maps=maps))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The elements `count` times over, or for ever if that is None or -1."""
        inner = self._pipeline
        times = -1 if count is None else _at_least(-1, count, "count")
        if times == 0 or inner.size == 0:
            return self.take(0)

        def picks(passes: _Passes, skip: int) -> Iterator[Any]:
            done, skip = (0, skip) if inner.size is None else divmod(skip, inner.size)
            if done and inner.size:  # Each pass starts as many of the shuffles' as this one does.
                trial = _Passes(passes.entropy)
                list(inner.picks(trial, inner.size - 1))
                passes.counts.update({key: done * each for key, each in trial.counts.items()})
            yield from inner.picks(passes, skip)
            for _ in itertools.count() if times < 0 else range(done + 1, times):
                yield from inner.picks(passes, 0)

        size = None if inner.size is None or times < 0 else inner.size * times
        return Dataset(inner.then(f"repeat({times})", size=size, picks=picks))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """At most the first `count` elements, or all if that is -1."""
        count = _at_least(-1, count, "count")
        return self._sliced(f"take({count})", 0, None if count < 0 else count, 1)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, from the one at `index` on."""
        step, start = _at_least(1, num_shards, "num_shards"), _at_least(0, index, "index")
        if start >= step:
            raise InvalidArgumentError(f"index must be below num_shards, {step}, not {start}.")
        # Without the index, so that all processes can resume from the file of one.
        return self._sliced(f"shard({step})", start, None, step)

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """The same elements. It has no effect: each is computed when it is asked for."""
        if buffer_size is not None:
            _at_least(AUTOTUNE, buffer_size, "buffer_size")
        return Dataset(self._pipeline)

    def _sliced(self, label: str, start: int, stop: int | None, step: int) -> Dataset:
        inner = self._pipeline

        def picks(passes: _Passes, skip: int) -> Iterator[Any]:
            first = start + skip * step
            skipped = first if skip else 0  # `start` may lie beyond the end.
            end = None if stop is None else stop - skipped
            return itertools.islice(inner.picks(passes, skipped), first - skipped, end, step)

        size = stop if inner.size is None else len(range(inner.size)[start:stop:step])
        return Dataset(inner.then(label, size=size, picks=picks))

    def as_numpy_iterator(self) -> Iterator[Any]:
        """An iterator over the elements with NumPy arrays in place of tensors."""
        return DatasetIterator(self._pipeline, as_numpy=True)

    def __iter__(self) -> Iterator[Any]:
        return DatasetIterator(self._pipeline)

    def __len__(self) -> int:
        if self._pipeline.size is None:
            raise ArgumentTypeError("This dataset repeats for ever, so it has no length. Use take.")
        return self._pipeline.size

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        size = self._pipeline.size
        return f"<Dataset of {'endlessly many' if size is None else size} elements>"

    def _state(self) -> NDArray[Any]:
        """What a checkpoint keeps."""
        pairs = [(shuffle.seed, shuffle.iterators) for shuffle in self._pipeline.shuffles]
        return np.array(pairs, np.int64).reshape(-1)

    def _restore(self, state: Sequence[int]) -> None:
        for index, shuffle in enumerate(self._pipeline.shuffles):
            shuffle.seed, shuffle.iterators = state[2 * index : 2 * index + 2]


class DatasetIterator:
    """One run through a dataset. Threads may share it, and a checkpoint can keep its place."""

    _counting = Lock()
    _picks: Iterator[Any] | None

    def __init__(self, pipeline: _Pipeline, as_numpy: bool = False) -> None:
        scope.announce_effect("iterates over a dataset")
        self._pipeline, self._as_numpy = pipeline, as_numpy
        self._lock = Lock()
        self._cause = (
            "The path goes through a dataset, which was made at {}"
            + ", mapped at {}" * len(pipeline.maps)
            + " and read at {}. Gradients stop at a dataset, and at the function of its `map`. "
            "Do that work on the elements inside the tape's block, or slice with pg.gather."
        )
        state = [0]
        with self._counting:
            for shuffle in pipeline.shuffles:
                state += [shuffle.seed, shuffle.iterators]
                shuffle.iterators += 1
        self._start(state)

    def _start(self, state: Sequence[int]) -> None:
        position, *orders = state
        with self._lock:
            self._position, self._orders, self._picks = position, orders, None

    def _rest(self) -> Iterator[Any]:
        """The picks from the present place on."""
        pipeline, orders, position = self._pipeline, self._orders, self._position
        entropy = dict(
            zip(pipeline.shuffles, zip(orders[::2], orders[1::2], strict=True), strict=True)
        )
        skip = position if pipeline.size is None else max(min(position, pipeline.size - 1), 0)
        return itertools.islice(pipeline.picks(_Passes(entropy), skip), position - skip, None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        scope.announce_effect("takes from a dataset")
        pipeline = self._pipeline
        with self._lock:
            # Ctrl-C ends the generators that it passes through, so they are then made anew.
            picks, self._picks = self._picks or self._rest(), None
            pick = next(picks)
            self._position, self._picks = self._position + 1, picks
        with scope.unseen():
            element = pipeline.load(pick)
        places = (pipeline.made, *pipeline.maps, locations.here())
        leaves = []
        for index, leaf in enumerate(nest.flatten(element)):
            sources = pipeline.sources if pipeline.maps else pipeline.sources[index : index + 1]
            leaf = barriers.release(leaf, sources, self._cause, places)
            leaves.append(leaf.numpy() if self._as_numpy else leaf)
        return nest.pack_sequence_as(element, leaves)

    def _state(self) -> NDArray[Any]:
        """What a checkpoint keeps."""
        with self._lock:
            return np.array([self._position, *self._orders], np.int64)

    def _restore(self, state: Sequence[int]) -> None:
        self._start(state)
        # The iterators after this one must shuffle as they would have, too.
        for index, shuffle in enumerate(self._pipeline.shuffles):
            shuffle.seed, shuffle.iterators = state[1 + 2 * index], state[2 + 2 * index] + 1


def _at_least(lowest: int, value: Any, name: str) -> int:
    number = as_int(value, name)
    if number < lowest:
        raise InvalidArgumentError(f"{name} must be at least {lowest}, not {number}.")
    return number


def _fresh_seed() -> int:
    with scope.unseen(device=placement.host()):
        return int(raw.RandomKey().numpy().view(np.uint64)[0]) % 2**63


def _as_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_tensors(item) for key, item in value.items()}
    if isinstance(value, tuple) and nest.is_nested(value):
        items = [_as_tensors(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return barriers.admit(value)


def _buffer_after(
    skip: int, room: int, size: int | None, generator: np.random.Generator
) -> tuple[list[int] | None, int, int]:
    """Draws a shuffle's slots for the whole runs among its first `skip` elements, without those.

    Returns where the buffer's elements then stand in the source, counted from the oldest, or None
    if there is no such run; that oldest one's place; and how many elements are still to skip.
    """
    drawn = min(skip, skip if size is None else max(size - room, 0)) // _RUN * _RUN
    if not drawn:
        return None, 0, skip
    places = np.arange(room)
    for start in range(0, drawn, 256 * _RUN):
        count = min(256 * _RUN, drawn - start)
        arrivals = np.arange(room + start, room + start + count)
        np.maximum.at(places, generator.integers(room, size=count), arrivals)
    return (places - places.min()).tolist(), int(places.min()), skip - drawn


def _shuffled(
    source: Iterator[Any], places: list[int] | None, room: int, generator: np.random.Generator
) -> Iterator[Any]:
    if places is None:
        buffer = list(itertools.islice(source, room))
    else:
        kept = dict.fromkeys(places)
        passed = enumerate(itertools.islice(source, max(places) + 1))
        kept.update((place, pick) for place, pick in passed if place in kept)
        buffer = [kept[place] for place in places]
    while arrivals := list(itertools.islice(source, _RUN)):
        slots = generator.integers(room, size=len(arrivals)).tolist()
        for slot, arrival in zip(slots, arrivals, strict=True):
            yield buffer[slot]
            buffer[slot] = arrival
    yield from map(buffer.__getitem__, generator.permutation(len(buffer)).tolist())


def _each(load: Callable[[Any], Any]) -> Callable[[list[Any]], Any]:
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
