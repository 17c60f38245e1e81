"""A tape whose gradients are combined over all ranks."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np
from _plugrad_mpi.ops import ALL_REDUCE, check_reduction, layout, names_of

import plugrad as pg
from plugrad import errors
from plugrad.extend import as_int


class DistributedGradientTape:
    """Wraps a tape, so that `gradient` gives every rank the same gradients.

        with DistributedGradientTape(pg.GradientTape()) as tape:
            loss = ...  # On this rank's share of the batch.
        gradients = tape.gradient(loss, model.trainable_variables)

    A rank with no gradient for a source counts as zero, and None remains only if no rank has one.
    Jacobians are refused. All other methods are the wrapped tape's own, and know only of this rank.

    Args:
        tape: A `GradientTape`, which may have recorded already.
        op: `"mean"` or `"sum"`.
        bucket_bytes: Gradients of one dtype travel together, in messages of up to this size.
    """

    def __init__(self, tape: Any, op: str = "mean", bucket_bytes: int = 2**24) -> None:
        if not isinstance(tape, pg.GradientTape):
            raise errors.ArgumentTypeError(f"Expected a pg.GradientTape, not {tape!r}.")
        check_reduction(op)
        self._tape, self._op = tape, op
        self._bucket_bytes = as_int(bucket_bytes, "bucket_bytes")
        if self._bucket_bytes < 1:
            raise errors.InvalidArgumentError(f"bucket_bytes must be above 0, not {bucket_bytes}.")

    def __enter__(self) -> Self:
        self._tape.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tape, name)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = "none",
    ) -> Any:
        """Like `GradientTape.gradient`. Every rank must call it, with sources that match."""
        local = self._tape.gradient(target, sources, output_gradients, unconnected_gradients)
        leaves, gradients = pg.nest.flatten(sources), pg.nest.flatten(local)
        context = layout("tape.gradient", leaves, "source")
        context += f"has buckets of {self._bucket_bytes} bytes\n"
        with pg.device("cpu"):
            present = np.array([each is not None for each in gradients], np.int32)
            counts = ALL_REDUCE(present, context=context, names=names_of(leaves)).numpy()
            wanted = {i: x for i, x in enumerate(leaves) if counts[i] and x.dtype.is_differentiable}
            for bucket in _buckets(wanted, self._bucket_bytes):
                parts = [
                    pg.zeros_like(leaves[i]) if gradients[i] is None else gradients[i]
                    for i in bucket
                ]
                for index, part in zip(bucket, self._combined(parts), strict=True):
                    gradients[index] = part.to(leaves[index].device)
        return pg.nest.pack_sequence_as(sources, gradients)

    def jacobian(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused: the rows of a target usually stand for other examples on each rank."""
        raise errors.UnimplementedError(
            "A DistributedGradientTape combines only `gradient`. Ask the tape that it wraps for "
            "this rank's Jacobian, and pass that to all_reduce if the ranks' should be combined."
        )

    batch_jacobian = jacobian

    def _combined(self, parts: list[Any]) -> list[Any]:
        if len(parts) == 1:
            return [ALL_REDUCE(parts[0], op=self._op)]
        joined = pg.concat([pg.reshape(part, [-1]) for part in parts], 0)
        pieces = pg.split(ALL_REDUCE(joined, op=self._op), [math.prod(p.shape) for p in parts])
        return [pg.reshape(piece, part.shape) for piece, part in zip(pieces, parts, strict=True)]


def _buckets(sources: Mapping[int, Any], limit: int) -> Iterator[list[int]]:
    """Groups of keys. They depend only on what the ranks have agreed on, so not on devices."""
    for dtype in dict.fromkeys(source.dtype for source in sources.values()):
        bucket: list[int] = []
        filled = 0
        for index, source in sources.items():
            if source.dtype is dtype:
                size = math.prod(source.shape) * dtype.size
                if bucket and filled + size > limit:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(index)
                filled += size
        yield bucket
