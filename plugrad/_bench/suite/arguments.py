"""An op's arguments for a benchmark: its first sample, small or large, or a real model's size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import plugrad as pg
from plugrad.errors import PluginError
from plugrad.extend import Op, Sample, Sampler

SIDES = {"small": 8, "large": 1024}
_MOST_ELEMENTS = 1 << 21
# BERT-base on 512 tokens: the activations inside its MLP, and the rows that it normalizes.
_FAMILY_SIZES = {"elementwise": {"bert": (512, 3072)}, "reduction": {"bert": (512, 768)}}


class _Shapes(Sampler):
    """Draws zeros, which cost nothing, for a sample of which only the shapes matter."""

    def values(self, *shape: int, low: float = -2.0, high: float = 2.0) -> NDArray[Any]:
        return np.zeros(shape, self.dtype.dtype)

    def mask(self, *shape: int) -> NDArray[Any]:
        return np.zeros(shape, bool)


def typical_dtype(op: Op) -> str:
    """float32, else what every device has, else the first dtype that the op takes."""
    return next(d.name for d in (pg.float32, pg.int32, pg.bool, *op.dtypes) if d in op.dtypes)


def model_sizes(op: Op) -> dict[str, Any]:
    own = getattr(op, "sizes", None)
    return dict(_FAMILY_SIZES.get(op.family, {}) if own is None else own)


def _draw(op: Op, sampler: Sampler) -> list[Sample]:
    if op.samples is None and not op.inputs:  # There is nothing to draw, and so no size.
        return []
    return op.draw_samples(sampler)


def side_for(op: Op, dtype: str, size: str) -> int:
    """The sampler's m and n. They are less for an op whose samples grow faster than a matrix."""
    side = SIDES["small"]
    if size == "small":
        return side
    samplers = (Sampler(pg.as_dtype(dtype), each, each) for each in (side, 2 * side))
    before, elements = (
        max([1, *(x.size for sample in _draw(op, each) for x in sample.inputs)])
        for each in samplers
    )
    side, growth, expected = 2 * side, elements / before, float(elements)
    while side < SIDES["large"] and (expected := expected * growth) <= _MOST_ELEMENTS:
        side *= 2
    return side


def sample_at(op: Op, dtype: str, size: Any, *, zeros: bool = False) -> Sample | None:
    """`size` is a name, or a pair (m, n). None if the op has no such sample in this dtype."""
    if size in SIDES:
        size = (side_for(op, dtype, size),) * 2
    elif isinstance(size, str) and (size := model_sizes(op).get(size)) is None:
        return None
    sampler = _Shapes if zeros else Sampler
    if not callable(size):
        return next(iter(_draw(op, sampler(pg.as_dtype(dtype), *size))), None)
    if not isinstance(sample := size(sampler(pg.as_dtype(dtype))), Sample):
        raise PluginError(f"{op.name}: each of `sizes` must return a Sample, not {sample!r:.80}.")
    return op._in_dtype(sample, pg.as_dtype(dtype))
