"""The loss of connectionist temporal classification (Graves et al., 2006), as a loop over frames.

A sequence of n labels has 2n + 1 states: the labels, with a blank before, between and after them.
"""

# mypy: disable-error-code="no-any-return"
import math
from functools import reduce
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import on_device_of
from plugrad._api.arrays import concat, gather, reshape, stack, stop_gradient, transpose, where
from plugrad._api.creation import cast
from plugrad._api.math import log_softmax
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import filled


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """The negative log probability of each sequence of labels, over all its alignments to frames.

    Labels that their frames are too few for have an infinite loss, and a gradient of 0.

    Args:
        labels: Classes, of shape (batch, longest sequence). A blank within `label_length` counts
            as a label, which Keras's `CTC` loss relies on for its padding.
        logits: Of shape (frames, batch, classes), or without `logits_time_major` batch first.
        label_length, logit_length: How many labels and frames count in each sequence. The rest may
            hold anything.
        unique: TensorFlow's aid to speed on a TPU, which repeats `labels`. It changes nothing.
        blank_index: The class that stands for no label, by default 0. -1 is the last.
    """
    x = conversion.convert(logits)
    if not x.dtype.is_floating:
        raise ArgumentTypeError(f"ctc_loss takes logits that are floats, not {x.dtype}.")
    if x.ndim != 3:
        raise InvalidArgumentError(f"ctc_loss takes logits with 3 axes, not {x.shape}.")
    x = transpose(x, [1, 0, 2]) if logits_time_major else x
    batch, frames, classes = x.shape
    blank = as_int(0 if blank_index is None else blank_index, "blank_index")
    if not -classes <= blank < classes:
        raise InvalidArgumentError(f"ctc_loss: blank_index {blank} is not among {classes} classes.")
    blank %= classes
    with on_device_of(x):
        labels = _integers("labels", labels, 2, batch)
        label_length = _lengths("label_length", label_length, batch, labels.shape[1])
        counts = _positions(frames) < _lengths("logit_length", logit_length, batch, frames)
        used = _positions(labels.shape[1]) < label_length
        is_class = (labels >= 0) & (labels < classes)
        _require(is_class | ~used, f"labels must be from 0 to {classes - 1}", labels)
        scores = log_softmax(where(counts[..., None], at_least_float32(x), 0))
        last = _forward(scores, counts, where(used, labels, blank), blank)
        states = _positions(last.shape[1])
        ends = [where(states == 2 * label_length - back, last, -math.inf) for back in (0, 1)]
        return cast(0 - _log_sum([pm.reduce_max(each, 1) for each in ends]), x.dtype)


def _forward(scores: Tensor, counts: Tensor, labels: Tensor, blank: int) -> Tensor:
    """For each state, the log probability of being in it after the last frame that `counts`."""
    from plugrad._graph.scans import foldl  # Importing `nn` need not load the tracer.

    batch, length = labels.shape
    blanks = filled(blank, (batch, length + 1), labels.dtype)
    pairs = stack([blanks[:, 1:], labels], 2)
    states = concat([reshape(pairs, (batch, 2 * length)), blanks[:, :1]], 1)
    may_skip = states != concat([blanks[:, :1], blanks[:, :1], states], 1)[:, :-2]
    never = filled(-math.inf, (batch, 2), scores.dtype)

    def step(before: Tensor, frame: tuple[Tensor, Tensor]) -> Tensor:
        emitted, is_counted = frame
        shifted = concat([never, before], 1)
        ways = [before, shifted[:, 1:-1], where(may_skip, shifted[:, :-2], -math.inf)]
        return where(is_counted, _log_sum(ways) + emitted, before)

    emissions = transpose(gather(scores, states, axis=2, batch_dims=1), [1, 0, 2])
    start = where(_positions(2 * length + 1) == 0, filled(0, (batch, 1), scores.dtype), -math.inf)
    return foldl(step, (emissions, transpose(counts)[..., None]), start)


def _log_sum(terms: list[Tensor]) -> Tensor:
    """log(sum(exp(terms))). Where all of them are -inf, its derivatives are 0."""
    peak = stop_gradient(reduce(pm.maximum, terms))
    is_empty = peak == -math.inf
    shift = where(is_empty, 0, peak)
    total = reduce(pm.add, [pm.exp(each - shift) for each in terms])
    return pm.log(where(is_empty, 1, total)) + peak


def _positions(size: int) -> Tensor:
    return cast(raw.Iota(size=size), dtypes.int64)


def _integers(what: str, value: Any, rank: int, batch: int) -> Tensor:
    x = conversion.convert(value)
    if not x.dtype.is_integer and x.shape.num_elements():  # An empty list is taken for floats.
        raise ArgumentTypeError(f"ctc_loss: {what} must be integers, not {x.dtype}.")
    if x.ndim != rank or len(x) != batch:
        raise InvalidArgumentError(
            f"ctc_loss: {what} must have rank {rank} and the logits' batch of {batch}, not the "
            f"shape {x.shape}. Is logits_time_major right?"
        )
    return cast(x, dtypes.int64)


def _lengths(what: str, value: Any, batch: int, most: int) -> Tensor:
    """As a column."""
    lengths = _integers(what, value, 1, batch)
    _require((lengths >= 0) & (lengths <= most), f"{what} must be from 0 to {most}", lengths)
    return lengths[:, None]


def _require(holds: Tensor, rule: str, values: Tensor) -> None:
    """An op makes the check, so that each replay does."""
    pieces = (f"ctc_loss: {rule}. That fails", ": ", ".")
    raw.Assert(pm.reduce_all(holds), holds, values, pieces=pieces, mask=0)
