"""Decoding the output of a model that was trained with the CTC loss."""

import math
from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import cast
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import as_float, widened

Pair = tuple[pg.Tensor, pg.Tensor]


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> Pair:
    """As on Keras's other backends, a beam search always merges repeats."""
    if strategy not in ("greedy", "beam_search"):
        raise pg.errors.InvalidArgumentError(
            f"Invalid strategy {strategy!r}: it is 'greedy' or 'beam_search'."
        )
    logits = widened(as_float(inputs))
    _, frames, classes = logits.shape
    blank = range(classes)[-1 if mask_index is None else mask_index]
    counts = pg.range(frames) < cast(sequence_lengths, "int32")[:, None]
    if strategy == "greedy":
        return _greedy(logits, counts, blank, merge_repeated)
    if top_paths > beam_width:
        raise pg.errors.InvalidArgumentError(
            f"A beam of width {beam_width} cannot give {top_paths} paths."
        )
    # A frame beyond the end of its sequence is certainly blank, and so changes nothing.
    certain = pg.one_hot(blank, classes, 0.0, -math.inf, dtype=logits.dtype)
    scores = pg.where(counts[..., None], pg.nn.log_softmax(logits), certain)
    paths, totals = _beam_search(scores, blank, beam_width)
    return pg.transpose(paths[:, :top_paths], [1, 0, 2]), totals[:, :top_paths]


def _greedy(logits: pg.Tensor, counts: pg.Tensor, blank: int, merge_repeated: bool) -> Pair:
    labels = knp.argmax(logits, -1)
    kept = counts & (labels != blank)
    if merge_repeated:
        kept &= labels != pg.pad(labels, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    paths = knp.take_along_axis(pg.where(kept, labels, -1), knp.argsort(~kept), -1)
    return paths[None], -pg.reduce_sum(pg.where(counts, pg.reduce_max(logits, -1), 0), 1, True)


def _beam_search(scores: pg.Tensor, blank: int, width: int) -> Pair:
    """The likeliest labellings, padded with -1, and their log probabilities."""
    batch, frames, classes = scores.shape
    places, labels = pg.range(frames), pg.range(classes)

    def step(state: tuple[pg.Tensor, ...], frame: pg.Tensor) -> tuple[pg.Tensor, ...]:
        # Each path has the probabilities of its alignments that end in a blank, and in a label.
        paths, closed, open_ = state
        total = knp.logaddexp(closed, open_)
        lengths = knp.sum(paths >= 0, -1, True)
        is_last = places == lengths - 1
        repeats = pg.reduce_max(pg.where(is_last, paths, -1), -1, True) == labels
        frame = frame[:, None]
        grown = pg.where(repeats, closed[..., None], total[..., None]) + frame
        # Where a grown path is in the beam already, the two become one.
        stems, is_live = pg.where(is_last, -1, paths), total > -math.inf
        is_child = pg.reduce_all(stems[:, :, None] == paths[:, None], -1) & is_live[..., None]
        merges = is_child[..., None] & repeats[:, :, None]
        inherited = pg.reduce_max(pg.where(merges, grown[:, None], -math.inf), [2, 3])
        held = open_ + pg.reduce_max(pg.where(repeats, frame, -math.inf), -1)
        # The candidates are each path with each label added, where the blank adds nothing.
        stays = labels == blank
        grown = pg.where(pg.reduce_any(merges, 1), -math.inf, grown)
        open_ = pg.where(stays, knp.logaddexp(held, inherited)[..., None], grown)
        closed = pg.where(stays, total[..., None] + frame, -math.inf)
        closed, open_ = (pg.reshape(each, [batch, width * classes]) for each in (closed, open_))
        best = pg.math.top_k(knp.logaddexp(closed, open_), width)[1]
        paths, lengths = (pg.gather(x, best // classes, batch_dims=1) for x in (paths, lengths))
        added = (best % classes)[..., None]
        paths = pg.where((places == lengths) & (added != blank), added, paths)
        return paths, pg.gather(closed, best, batch_dims=1), pg.gather(open_, best, batch_dims=1)

    never = knp.full([batch, width], -math.inf, scores.dtype.name)
    start = pg.fill([batch, width, frames], -1), pg.where(pg.range(width) == 0, 0, never), never
    paths, closed, open_ = pg.foldl(step, pg.transpose(scores, [1, 0, 2]), start)
    totals = knp.logaddexp(closed, open_)
    return pg.where(totals[..., None] == -math.inf, -1, paths), totals
