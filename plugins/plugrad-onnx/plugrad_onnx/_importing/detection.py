"""The ops of object detectors. They read their boxes, so `function` cannot replay them."""

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.table import chosen, op, scalar


@op("NonMaxSuppression", static="most iou_threshold score_threshold")
def _non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int,
) -> Any:
    a, b = np.split(boxes.numpy(), 2, -1)
    corners = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    lows, highs, all_scores = np.minimum(*corners), np.maximum(*corners), scores.numpy()
    least = -math.inf if score_threshold is None else scalar(score_threshold)
    selected = []
    for batch, kind in np.ndindex(*scores.shape[:2]):
        low, high, score = lows[batch], highs[batch], all_scores[batch, kind]
        areas, order = (high - low).prod(-1), np.argsort(-score, kind="stable")
        order = order[score[order] > least]
        for _ in range(scalar(most) or 0):
            if not len(order):
                break
            best, order = order[0], order[1:]
            selected.append((batch, kind, best))
            sides = np.minimum(high[order], high[best]) - np.maximum(low[order], low[best])
            shared = sides.clip(0).prod(-1)
            union = areas[order] + areas[best] - shared
            order = order[shared / np.where(union > 0, union, 1) <= (scalar(iou_threshold) or 0)]
    return pg.constant(np.array(selected, np.int64).reshape(-1, 3))


def _bin_weights(start: float, length: float, bins: int, samples: int, size: int) -> Any:
    """Along one axis, the share of each pixel in the mean of each bin."""
    samples = samples or max(math.ceil(length / bins), 0)
    places = start + (np.arange(bins * samples) + 0.5) * length / max(bins * samples, 1)
    weights = np.maximum(1 - abs(places.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    weights[(places < -1) | (places > size)] = 0
    return weights.reshape(bins, samples, size).sum(1) / max(samples, 1)


@op("RoiAlign", static="rois batch_indices")
def _roi_align(
    x: Tensor,
    rois: Any,
    batch_indices: Any,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    chosen("mode", mode, {"avg": None})
    shifts = {"half_pixel": (0.5, -math.inf), "output_half_pixel": (0, 1)}
    shift, least = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)

    def weights(start: float, end: float, bins: int, size: int) -> Any:
        length = max((end - start) * spatial_scale, least)
        found = _bin_weights(start * spatial_scale - shift, length, bins, sampling_ratio, size)
        return pg.constant(found, x.dtype)

    pooled = [pg.zeros([0, x.shape[1], output_height, output_width], x.dtype)]
    for (left, top, right, bottom), batch in zip(rois, batch_indices, strict=True):
        rows = weights(top, bottom, output_height, x.shape[2])
        columns = weights(left, right, output_width, x.shape[3])
        pooled.append(pg.matmul(rows @ x[batch][None], columns, transpose_b=True))
    return pg.concat(pooled, 0)
