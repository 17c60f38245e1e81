"""The one judge of regressions: each case's ratio, and the interval that noise leaves it in.

A ratio is that of the best samples, since noise only adds time. Its interval comes from the rounds:
each round's best time is divided by the machine's pace then, and what scatter is left is noise.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from plugrad._bench.storage import Outcome

DEFAULT_LIMIT = 1.2

# Noise is a standard deviation of logarithms, so 0.05 is about 5%. Long samples are seldom left
# alone throughout, and there are few of them to choose from.
_USUAL_NOISE = {"memory": 0.02, "many samples": 0.05, "few samples": 0.1}
_MANY_SAMPLES = 8
_MOST_SHARED_NOISE = 0.2  # What is beyond this is one case's own trouble, and not the machine's.
_PRIOR_ROUNDS = 3  # The weight of the noise that is expected, against the noise that is seen.
_STANDARD_ERRORS = 3.5  # For ten cases. With more, each must be less likely to raise a false alarm.
_SENSITIVITIES = (0.6, 1.1)  # Work slows down as the pace does, to a power between these.
_LEAST_MARGIN = 1.04
_WORTH_FINDING = 1.25  # Times the limit. A slowdown of this much must not pass for none.


class Ratio(NamedTuple):
    """Two figures, and the least and the most that `new / old` may truly be."""

    old: float
    new: float
    low: float
    high: float

    @property
    def value(self) -> float:
        return self.new / self.old

    @property
    def change(self) -> Literal["worse", "better", ""]:
        """Empty if the noise can explain the ratio."""
        return "worse" if self.low > 1 else "better" if self.high < 1 else ""

    def exceeds(self, limit: float) -> bool:
        return self.value > limit and self.change == "worse"

    def is_unclear(self, limit: float) -> bool:
        """Whether it is neither shown to exceed the limit, nor shown to be near it or below."""
        is_suspect = self.value > limit or self.high > _WORTH_FINDING * limit
        return is_suspect and not self.exceeds(limit)


class Pair(NamedTuple):
    """One case's outcomes. Their paces are on one scale."""

    old: Outcome
    new: Outcome
    unit: str = "seconds"


def ratios(pairs: Sequence[Pair], *, in_turns: bool = False) -> list[Ratio]:
    """Judges the cases of two runs together, since together they show how noisy the machine is.

    If the runs were measured `in_turns`, the machine was as busy for one as for the other. A
    slowdown then counts even if the pace would excuse it, as when the code fights itself for cores.
    """
    found = _ratios(pairs, by_pace=True)
    if not in_turns:
        return found
    plain = _ratios(pairs, by_pace=False)
    return [a._replace(low=max(a.low, b.low)) for a, b in zip(found, plain, strict=True)]


class _Estimate(NamedTuple):
    """The logarithm of a ratio of typical rounds, and what its uncertainty is made of."""

    kind: str
    mean: float
    squares: float
    freedom: int
    weight: float
    doubts: tuple[float, ...]


def _ratios(pairs: Sequence[Pair], by_pace: bool) -> list[Ratio]:
    estimates = [_estimate(pair, by_pace) for pair in pairs]
    squares: dict[str, float] = defaultdict(float)
    freedom: dict[str, int] = defaultdict(int)
    for each in estimates:
        squares[each.kind] += min(each.squares, each.freedom * _MOST_SHARED_NOISE**2)
        freedom[each.kind] += each.freedom
    found, errors = [], math.sqrt(_STANDARD_ERRORS**2 + 2 * math.log(max(len(pairs) / 10, 1)))
    for pair, each in zip(pairs, estimates, strict=True):
        shared = _variance(_USUAL_NOISE[each.kind] ** 2, squares[each.kind], freedom[each.kind])
        error = math.sqrt(each.weight * _variance(shared, each.squares, each.freedom))
        least = each.mean + min(each.doubts) - errors * error
        most = each.mean + max(each.doubts) + errors * error
        old, new = (min(values) for values in _figures(pair))
        low = min(new / old / _LEAST_MARGIN, math.exp(max(least, -99)))
        high = max(new / old * _LEAST_MARGIN, math.exp(min(most, 99)))
        found.append(Ratio(old, new, low, high))
    return found


def _variance(expected: float, squares: float, freedom: int) -> float:
    return (_PRIOR_ROUNDS * expected + squares) / (_PRIOR_ROUNDS + freedom)


def _figures(pair: Pair) -> list[list[float]]:
    """For each side, its rounds' best samples. If either has no rounds, it is asv's medians."""
    if pair.old.rounds and pair.new.rounds:
        return [[*map(min, side.rounds)] for side in (pair.old, pair.new)]
    return [[pair.old.median], [pair.new.median]]


def _estimate(pair: Pair, by_pace: bool) -> _Estimate:
    sides = pair.old, pair.new
    by_pace = by_pace and all(side.paces for side in sides)
    means, paces, counts, squares = [], [], [], 0.0
    for side, values in zip(sides, _figures(pair), strict=True):
        logs = [*map(math.log, side.paces)] if by_pace else [0.0] * len(values)
        corrected = sorted(math.log(value) - log for value, log in zip(values, logs, strict=True))
        # The slowest fifth counts as no slower than the rest, so that one stall hides nothing.
        # With no pace to explain slow rounds there are more of them, and a third is treated so.
        count = len(corrected)
        kept = count - ((count + 1) // 5 if by_pace or count < 9 else count // 3)
        corrected = [min(each, corrected[kept - 1]) for each in corrected]
        means.append(mean := fmean(corrected))
        squares += sum((each - mean) ** 2 for each in corrected)
        paces.append(fmean(logs))
        counts.append(kept)
    doubts = tuple((1 - power) * (paces[1] - paces[0]) for power in _SENSITIVITIES)
    samples = [len(each) for side in sides for each in side.rounds]
    kind = "many samples" if min(samples, default=_MANY_SAMPLES) >= _MANY_SAMPLES else "few samples"
    if not all(side.rounds for side in sides):
        quartiles = [side.quartiles for side in sides if side.quartiles]
        doubt = sum(abs(math.log(high / low)) / 2 for low, high in quartiles)
        doubts = (-doubt, doubt)
        kind = "many samples" if len(quartiles) == 2 else "few samples"
    kind = "memory" if pair.unit == "bytes" else kind
    weight = sum(1 / count for count in counts)
    return _Estimate(kind, means[1] - means[0], squares, sum(counts) - 2, weight, doubts)
