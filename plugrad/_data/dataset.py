"""`Dataset` and its iterator. `pipeline.py` explains the picks on which they work."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plugrad._api import nest
from plugrad._api.arguments import at_least
from plugrad._autodiff import barriers
from plugrad._data import sources
from plugrad._data.pipeline import Passes, Pipeline, Shuffle, as_tensors, one_by_one
from plugrad_core.engine import scope
from plugrad_core.extend import as_int, dtypes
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


class Dataset:
    """A sequence of elements, each a tensor, or tuples and dicts of tensors.

        batches = pg.data.Dataset.from_tensor_slices((images, labels)).shuffle(1000).batch(32)
        for x, y in batches:
            ...

    Each method gives a new dataset. Elements are computed when they are asked for, in the thread
    that asks.
    """

    def __init__(self, _pipeline: Pipeline | None = None, /) -> None:
        if not isinstance(_pipeline, Pipeline):
            raise ArgumentTypeError("Make a dataset with Dataset.from_tensor_slices(tensors).")
        self._pipeline = _pipeline

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of a tensor, or of tuples and dicts of them. A list counts as one tensor."""
        scope.announce_effect("makes a dataset")
        return Dataset(sources.rows(tensors))

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`, as scalars of `output_type`."""
        scope.announce_effect("makes a dataset")
        return Dataset(sources.numbers(args, dtypes.as_dtype(output_type)))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. Each pass calls it anew, with NumPy values for `args`.

        Elements must fit `output_signature`, which is a `TensorSpec`, or tuples and dicts of
        them. `output_types` and `output_shapes` are an older way to say the same.
        """
        scope.announce_effect("makes a dataset")
        signature = sources.signature_of(output_signature, output_types, output_shapes)
        return Dataset(sources.generated(generator, () if args is None else args, signature))

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """The elements of several datasets side by side, until the shortest ends.

        Give the datasets one by one, or in tuples and dicts, whose form the elements then have.
        """
        if bool(args) == (datasets is not None):
            raise ArgumentTypeError("zip takes its datasets either by position or as `datasets`.")
        structure = args[0] if len(args) == 1 else args or datasets
        leaves = [] if isinstance(structure, list) else nest.flatten(structure)
        if not leaves or not all(isinstance(leaf, Dataset) for leaf in leaves):
            raise ArgumentTypeError(
                f"zip takes datasets, or tuples and dicts of them, not {structure!r:.80}."
            )
        return Dataset(sources.zipped(structure, [leaf._pipeline for leaf in leaves]))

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
        inner, room = self._pipeline, at_least(1, buffer_size, "buffer_size")
        state = Shuffle(_fresh_seed() if seed is None else as_int(seed, "seed") % 2**63)
        fixed = reshuffle_each_iteration is not None and not reshuffle_each_iteration

        def picks(passes: Passes, skip: int) -> Iterator[Any]:
            entropy = passes.start(state)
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
        inner, count = self._pipeline, at_least(1, batch_size, "batch_size")
        fewest = count if drop_remainder else 1

        def picks(passes: Passes, skip: int) -> Iterator[Any]:
            source = inner.picks(passes, skip * count)
            while len(batch := list(itertools.islice(source, count))) >= fewest:
                yield batch

        size = None if inner.size is None else (inner.size + count - fewest) // count
        load = inner.load_batch
        step = f"batch({count}{', drop' if drop_remainder else ''})"
        return Dataset(
            inner.then(step, size=size, picks=picks, load=load, load_batch=one_by_one(load))
        )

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
            return as_tensors(tuple(result) if isinstance(result, list) else result)

        maps = (*inner.maps, locations.here())
        return Dataset(replace(inner, load=load, load_batch=one_by_one(load), maps=maps))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The elements `count` times over, or for ever if that is None or -1."""
        inner = self._pipeline
        times = -1 if count is None else at_least(-1, count, "count")
        if times == 0 or inner.size == 0:
            return self.take(0)

        def picks(passes: Passes, skip: int) -> Iterator[Any]:
            done, skip = (0, skip) if inner.size is None else divmod(skip, inner.size)
            if done and inner.size:  # Each pass starts as many of the shuffles' as this one does.
                trial = replace(passes, counts=Counter())
                list(inner.picks(trial, inner.size - 1))
                passes.counts.update({key: done * each for key, each in trial.counts.items()})
            for _ in itertools.count() if times < 0 else range(done, times):
                source, skip = inner.picks(passes, skip), 0
                if not (first := list(itertools.islice(source, 1))):  # An empty generator.
                    return
                yield from itertools.chain(first, source)

        size = None if inner.size is None or times < 0 else inner.size * times
        return Dataset(inner.then(f"repeat({times})", size=size, picks=picks))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """At most the first `count` elements, or all if that is -1."""
        count = at_least(-1, count, "count")
        return self._sliced(f"take({count})", 0, None if count < 0 else count, 1)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, from the one at `index` on."""
        step, start = at_least(1, num_shards, "num_shards"), at_least(0, index, "index")
        if start >= step:
            raise InvalidArgumentError(f"index must be below num_shards, {step}, not {start}.")
        # Without the index, so that all processes can resume from the file of one.
        return self._sliced(f"shard({step})", start, None, step)

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """The same elements. It has no effect: each is computed when it is asked for."""
        if buffer_size is not None:
            at_least(AUTOTUNE, buffer_size, "buffer_size")
        return Dataset(self._pipeline)

    def _sliced(self, label: str, start: int, stop: int | None, step: int) -> Dataset:
        inner = self._pipeline

        def picks(passes: Passes, skip: int) -> Iterator[Any]:
            first = start + skip * step
            skipped = first if skip else 0  # `start` may lie beyond the end.
            end = None if stop is None else stop - skipped
            return itertools.islice(inner.picks(passes, skipped), first - skipped, end, step)

        size = stop if inner.size is None else len(range(inner.size)[start:stop:step])
        return Dataset(inner.then(label, size=None if inner.streams else size, picks=picks))

    def as_numpy_iterator(self) -> Iterator[Any]:
        """An iterator over the elements with NumPy arrays in place of tensors."""
        return DatasetIterator(self._pipeline, as_numpy=True)

    def __iter__(self) -> Iterator[Any]:
        return DatasetIterator(self._pipeline)

    def __len__(self) -> int:
        if self._pipeline.streams:
            raise ArgumentTypeError("This dataset has a generator, so its length is unknown.")
        if self._pipeline.size is None:
            raise ArgumentTypeError("This dataset repeats for ever, so it has no length. Use take.")
        return self._pipeline.size

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        size = self._pipeline.size
        words = "a generator's" if self._pipeline.streams else "endlessly many"
        return f"<Dataset of {words if size is None else size} elements>"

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

    def __init__(self, pipeline: Pipeline, as_numpy: bool = False) -> None:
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
            self._has_begun = False

    def _rest(self) -> Iterator[Any]:
        """The picks from the present place on."""
        pipeline, orders, position = self._pipeline, self._orders, self._position
        entropy = dict(
            zip(pipeline.shuffles, zip(orders[::2], orders[1::2], strict=True), strict=True)
        )
        if pipeline.streams and self._has_begun:  # Another run might give other elements.
            raise FailedPreconditionError(
                "This iterator's generator has stopped at an error. Make a new iterator."
            )
        self._has_begun, skip = True, 0 if pipeline.streams else position
        skip = skip if pipeline.size is None else max(min(skip, pipeline.size - 1), 0)
        return itertools.islice(pipeline.picks(Passes(entropy), skip), position - skip, None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        scope.announce_effect("takes from a dataset")
        pipeline = self._pipeline
        with self._lock:
            # Ctrl-C ends the generators that it passes through, so they are then made anew.
            picks, self._picks = self._picks or self._rest(), None
            if (pick := next(picks, None)) is None:
                self._picks = iter(())
                raise StopIteration
            self._position, self._picks = self._position + 1, picks
        with scope.unseen():
            element = pipeline.load(pick)
        places = (pipeline.made, *pipeline.maps, locations.here())
        leaves = []
        for index, leaf in enumerate(nest.flatten(element)):
            origins = sum(pipeline.sources, ()) if pipeline.maps else pipeline.sources[index]
            leaf = barriers.release(leaf, origins, self._cause, places)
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


def _fresh_seed() -> int:
    with scope.unseen(device=placement.host()):
        return int(raw.RandomKey().numpy().view(np.uint64)[0]) % 2**63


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
