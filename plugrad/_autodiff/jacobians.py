"""Jacobians: backward passes for many one-hot weights at once, in chunks that bound memory."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from plugrad._api.creation import zeros_for
from plugrad._autodiff.batched import Batch, Batched, bytes_of
from plugrad._autodiff.batcher import Batcher, Results, stacked
from plugrad._autodiff.structural import structural_op, swap_first_axes
from plugrad_core.engine import scope
from plugrad_core.engine.tape import Tape
from plugrad_core.extend import as_int
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.types.dtypes import string
from plugrad_core.types.errors import InvalidArgumentError

BUDGET = 64 << 20
"""The bytes that the gradients of one chunk may hold at any one time."""


def most_rows(parallel_iterations: int | None, vectorize: bool) -> int:
    most = sys.maxsize
    if parallel_iterations is not None:
        most = as_int(parallel_iterations, "parallel_iterations")
    if most < 1:
        raise InvalidArgumentError(f"parallel_iterations must be at least 1, not {most}.")
    return most if vectorize else 1


def jacobian(tape: Tape, target: Tensor, sources: Sequence[Any], zeros: bool, most: int) -> Results:
    with tape._as_one_use():
        found = _rows(tape, target, sources, target.shape, most)
        results: Results = []
        for rows, source in zip(found, sources, strict=True):
            shape = (*target.shape, *source.shape)
            if rows is not None:
                rows = structural_op("Reshape", [rows], shape=shape)
            elif zeros and source.dtype is not string:
                rows = zeros_for(source, shape)
            results.append(rows)
        return results


def batch_jacobian(tape: Tape, target: Tensor, source: Tensor, most: int) -> Tensor:
    if min(target.ndim, source.ndim) < 2 or target.shape[0] != source.shape[0]:
        raise InvalidArgumentError(
            "batch_jacobian needs a target and a source with two or more axes and the same first "
            f"one. They have the shapes {target.shape} and {source.shape}."
        )
    shape = (*target.shape, *source.shape[1:])
    with tape._as_one_use():
        (rows,) = _rows(tape, target, [source], target.shape[1:], most)
        if rows is None:
            return zeros_for(source, shape)
        result: Tensor = structural_op("Reshape", [swap_first_axes(rows)], shape=shape)
        return result


def _rows(
    tape: Tape, target: Tensor, sources: Sequence[Any], shape: tuple[int, ...], most: int
) -> Results:
    """For each source, the gradients for each position in `shape`, the target's last axes."""
    count = math.prod(shape)

    def gradients(seed: Tensor | None) -> Results:
        return tape._backward([target], [seed], sources, keep=True)

    is_source = target.dtype.is_differentiable and any(each._id == target._id for each in sources)
    if not count or not (is_source or target._id in tape._followed):
        return [g if g is None else zeros_for(g, (0, *g.shape)) for g in gradients(None)]
    # A first guess. The batcher sees each value that the rules make, and so corrects it.
    least = sum(bytes_of(each._type) for each in (target, target, *sources))
    size = max(min(most, BUDGET // max(2 * least, 1)), 1)
    chunks: list[Results] = []
    sizes: list[int] = []
    start, vectorize = 0, True
    while start < count:
        size = min(size, count - start)
        seeds = _one_hot(target, shape, start, size)
        if vectorize and size > 1:
            batcher = Batcher(Batch(size), budget=BUDGET)
            chunk = batcher.attempt(partial(gradients, Batched(batcher.batch, seeds)))
            if chunk is None:
                vectorize = batcher.demand > 0
                size = max(BUDGET // (2 * batcher.demand), 1) if vectorize else size
                continue
        else:
            chunk = stacked([gradients(seed) for seed in structural_op("Unpack", [seeds])])
        chunks.append(chunk)
        sizes.append(size)
        start += size
    return [_joined(parts, sizes) for parts in zip(*chunks, strict=True)]


def _one_hot(target: Tensor, shape: tuple[int, ...], start: int, size: int) -> Any:
    """`size` weights for the target, each of which picks one position in `shape`."""
    with scope.Changed(device=target._type.device):
        rows = raw.Reshape(raw.Iota(size=size) + start, shape=(size, 1))
        hot = raw.Cast(rows == raw.Iota(size=math.prod(shape)), DstT=target.dtype)
        hot = raw.Reshape(hot, shape=(size, *[1] * (target.ndim - len(shape)), *shape))
        return hot if shape == target.shape else raw.BroadcastTo(hot, shape=(size, *target.shape))


def _joined(parts: Sequence[Tensor | None], sizes: Sequence[int]) -> Any:
    like = next((part for part in parts if part is not None), None)
    if like is None or len(parts) == 1:
        return like
    whole = [
        zeros_for(like, (size, *like.shape[1:])) if part is None else part
        for part, size in zip(parts, sizes, strict=True)
    ]
    return structural_op("ConcatV2", whole, axis=0)
