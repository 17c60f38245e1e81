"""`vectorized_map`: write a function for one example, and run it on a batch."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from plugrad._api import nest
from plugrad._api.arguments import on_device_of
from plugrad._autodiff.batched import Batch, Batched
from plugrad._autodiff.batcher import Batcher
from plugrad._autodiff.structural import stack_results, structural_op
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import InvalidArgumentError

_log = logging.getLogger("plugrad")


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`fn` of each example along the first axis of `elems`, stacked, with each op run once.

        def gradient(example):
            with pg.GradientTape() as tape:
                loss = pg.reduce_sum(model(example[None]) ** 2)
            return tape.gradient(loss, model.trainable_variables)

        per_example = pg.vectorized_map(gradient, batch)

    Args:
        fn: Takes one example, nested like `elems`, and returns a nest of tensors.
        elems: A tensor or a nest of them. A first axis of size 1 is repeated to match the others.
        fallback_to_while_loop: Loop over the examples where they cannot be done at once: for one
            op that has no way to batch, or for all of `fn` if it reads a value or changes state.
            If False, these are errors.
        warn: Log a warning when it loops.
    """
    wholes = _aligned(_tensors(elems))
    batch = Batch(len(wholes[0]))
    returned: list[Any] = []

    def call(example: Sequence[Tensor]) -> list[Tensor | None]:
        result = fn(nest.pack_sequence_as(elems, example))
        if returned:
            nest.assert_same_structure(returned[0], result)
        returned[:] = [result]
        with on_device_of(wholes[0]):
            return [y if y is None else conversion.convert(y) for y in nest.flatten(result)]

    batcher = Batcher(batch, fallback_to_while_loop)
    results = batcher.attempt(lambda: call([Batched(batch, x) for x in wholes]))
    if results is None:
        if warn:
            _log.warning(
                "vectorized_map runs its function in a loop, since %s.", batcher.loop_reason
            )
        returned.clear()
        results = _in_a_loop(call, wholes)
    elif warn and batcher.looped:
        _log.warning("vectorized_map runs %s in a loop.", ", ".join(sorted(batcher.looped)))
    return nest.pack_sequence_as(returned[0], results)


def _tensors(elems: Any) -> list[Tensor]:
    leaves = nest.flatten(elems)
    with on_device_of(*leaves):
        return [conversion.convert(leaf) for leaf in leaves]


def _aligned(tensors: list[Tensor]) -> list[Tensor]:
    sizes = {x.shape[0] for x in tensors if x.shape} - {1}
    if not tensors or len(sizes) > 1 or not all(x.shape for x in tensors):
        raise InvalidArgumentError(
            "vectorized_map needs tensors whose first axes have one size, and elems has the shapes "
            f"{[tuple(x.shape) for x in tensors]}. A list counts as a nest, not as one tensor."
        )
    size = sizes.pop() if sizes else 1
    return [
        x if len(x) == size else structural_op("BroadcastTo", [x], shape=(size, *x.shape[1:]))
        for x in tensors
    ]


def _in_a_loop(
    call: Callable[[Sequence[Tensor]], list[Tensor | None]], wholes: list[Tensor]
) -> list[Tensor | None]:
    if not len(wholes[0]):
        raise InvalidArgumentError(
            "vectorized_map must run this function in a loop, and with no examples that gives the "
            "results no shape. Handle an empty batch before the call."
        )
    examples = zip(*(structural_op("Unpack", [x]) for x in wholes), strict=True)
    columns = enumerate(zip(*map(call, examples), strict=True))
    return [stack_results(column, "vectorized_map", f"result {i}") for i, column in columns]
