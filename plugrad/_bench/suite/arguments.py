"""An op's arguments for a benchmark: its first sample, drawn small or large."""

import plugrad as pg
from plugrad.extend import Op, Sample, Sampler

SIDES = {"small": 8, "large": 1024}
_MOST_ELEMENTS = 1 << 21


def typical_dtype(op: Op) -> str:
    """float32, else what every device has, else the first dtype that the op takes."""
    return next(d.name for d in (pg.float32, pg.int32, pg.bool, *op.dtypes) if d in op.dtypes)


def _draw(op: Op, dtype: str, side: int) -> list[Sample]:
    if op.samples is None and not op.inputs:  # There is nothing to draw, and so no size.
        return []
    return op.draw_samples(Sampler(pg.as_dtype(dtype), side, side))


def side_for(op: Op, dtype: str, size: str) -> int:
    """The sampler's m and n. They are less for an op whose samples grow faster than a matrix."""
    side = SIDES["small"]
    if size == "small":
        return side
    before, elements = (
        max([1, *(x.size for sample in _draw(op, dtype, each) for x in sample.inputs)])
        for each in (side, 2 * side)
    )
    side, growth, expected = 2 * side, elements / before, float(elements)
    while side < SIDES["large"] and (expected := expected * growth) <= _MOST_ELEMENTS:
        side *= 2
    return side


def first_sample(op: Op, dtype: str, size: str) -> Sample | None:
    return next(iter(_draw(op, dtype, side_for(op, dtype, size))), None)
