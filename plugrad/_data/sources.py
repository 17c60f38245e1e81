"""The pipelines with which a dataset starts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plugrad._api import nest
from plugrad._api.specs import TensorSpec, fit_to_specs
from plugrad._data.pipeline import Passes, Pipeline, as_tensors, one_by_one
from plugrad_core.engine import scope
from plugrad_core.extend import DType, Tensor, as_int
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types import locations
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, PlugradError


def _indexed(size: int, load: Callable[[Any], Any], *sources: tuple[int, ...]) -> Pipeline:
    """A pipeline whose `load` takes a place, or a list of places."""
    made, steps = locations.here(), (f"rows({size})",)
    return Pipeline(size, lambda _, skip: iter(range(skip, size)), load, load, sources, made, steps)


def rows(tensors: Any) -> Pipeline:
    structure = as_tensors(tensors)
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

    return _indexed(size, load, *((column._id,) for column in columns))


def numbers(bounds: Sequence[Any], dtype: DType) -> Pipeline:
    if not 1 <= len(bounds) <= 3:
        raise InvalidArgumentError(f"range takes 1 to 3 integers, not {len(bounds)}.")
    if not (dtype.is_integer or dtype.is_floating):
        raise ArgumentTypeError(f"range gives integers or floats, not {dtype}.")
    bounds = [as_int(each, "A bound of range") for each in bounds]
    if bounds[2:] == [0]:
        raise InvalidArgumentError("range needs a step other than 0.")
    values = range(*bounds)
    if values and not all(int(dtype.min) <= values[end] <= int(dtype.max) for end in (0, -1)):
        raise InvalidArgumentError(f"{dtype} cannot hold the numbers of {values}.")

    def load(places: int | list[int]) -> Tensor:
        chosen = [values[each] for each in places] if isinstance(places, list) else values[places]
        return conversion.convert(chosen, dtype)

    return _indexed(len(values), load, ())


def signature_of(signature: Any, types: Any, shapes: Any) -> Any:
    """The specs that the arguments of `from_generator` describe."""
    if (signature is None) == (types is None) or (types is None and shapes is not None):
        raise ArgumentTypeError(
            "from_generator takes either output_signature, or output_types and any output_shapes."
        )
    if signature is None:
        signature = _specs(types, shapes)
    leaves = nest.flatten(signature)
    if not leaves or not all(isinstance(leaf, TensorSpec) for leaf in leaves):
        raise ArgumentTypeError(f"output_signature must hold TensorSpecs, not {signature!r:.80}.")
    return tuple(signature) if isinstance(signature, list) else signature


def _specs(types: Any, shapes: Any) -> Any:
    """A shape is itself a sequence, so `types` leads the way down."""
    if not nest.is_nested(types):
        return TensorSpec(shapes, types)
    if shapes is not None and _keys(shapes) != _keys(types):
        raise ArgumentTypeError(f"output_shapes {shapes} must have the form of {types}.")
    parts = [_specs(types[key], None if shapes is None else shapes[key]) for key in _keys(types)]
    return nest.pack_sequence_as(types, nest.flatten(parts))


def _keys(items: Any) -> list[Any]:
    """In the order in which a nest is flattened."""
    if isinstance(items, Mapping):
        return sorted(items)
    return list(range(len(items))) if isinstance(items, Sequence) else []


def generated(
    generator: Callable[..., Iterable[Any]], args: Sequence[Any], signature: Any
) -> Pipeline:
    """Its picks are the elements themselves, copied before the generator can reuse a buffer."""
    if not callable(generator):
        raise ArgumentTypeError(
            f"from_generator takes a function that gives an iterable, not {generator!r:.80}."
        )
    with scope.unseen():
        tensors = [conversion.convert(each) for each in args]
    end = object()

    def picks(passes: Passes, skip: int) -> Iterator[Any]:
        with scope.unseen():
            source = enumerate(generator(*(each.numpy() for each in tensors)))
        while True:
            with scope.unseen():  # Not around the `yield`, which would leave the block open.
                place, value = next(source, (0, end))
                if value is end:
                    return
                try:
                    element = fit_to_specs(value, signature)
                except PlugradError as error:
                    raise InvalidArgumentError(
                        f"The generator's element {place} does not fit its signature: {error}"
                    ) from None
            yield element

    def load(element: Any) -> Any:
        return element

    sources, made = ((),) * len(nest.flatten(signature)), locations.here()
    steps = ("generator()",)
    return Pipeline(None, picks, load, one_by_one(load), sources, made, steps, streams=True)


def zipped(structure: Any, branches: Sequence[Pipeline]) -> Pipeline:
    """Its picks are tuples, with a pick of each branch."""

    def picks(passes: Passes, skip: int) -> Iterator[Any]:
        runs = []
        for branch in branches:
            runs.append(branch.picks(passes, skip))
            passes = replace(passes, earlier=(*passes.earlier, *branch.shuffles))
        return zip(*runs, strict=False)

    def load(pick: Sequence[Any]) -> Any:
        parts = [branch.load(own) for branch, own in zip(branches, pick, strict=True)]
        return nest.pack_sequence_as(structure, parts)

    def load_batch(picks: list[Any]) -> Any:
        parts = [each.load_batch([pick[i] for pick in picks]) for i, each in enumerate(branches)]
        return nest.pack_sequence_as(structure, parts)

    streams = any(branch.streams for branch in branches)
    sizes = [branch.size for branch in branches if branch.size is not None]
    return Pipeline(
        None if streams else min(sizes, default=None),
        picks,
        load,
        load_batch,
        tuple(each for branch in branches for each in branch.sources),
        locations.here(),
        (f"zip({', '.join('.'.join(branch.steps) for branch in branches)})",),
        tuple(each for branch in branches for each in branch.maps),
        tuple(each for branch in branches for each in branch.shuffles),
        streams,
    )
