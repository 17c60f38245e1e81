"""Judges two installations on one machine, by measuring each case in both, turn and turn about."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plugrad._bench.session import Record

FIRST_ROUNDS = 2
MOST_ROUNDS = 14
_SETTLED_ROUNDS = 5
"""From this round on, a case need only be within the limit. Before, it must be well within."""


class Pair(NamedTuple):
    """One case, before and after. Rounds of the same number ran back to back."""

    old: Record
    new: Record

    @property
    def measured(self) -> bool:
        return self.old.status == self.new.status == "measured"

    def ratios(self) -> tuple[float, float]:
        """The ratio of the best samples, and the median of the rounds' own ratios.

        One lucky round misleads the first, and a machine that is busy for long the second.
        """
        old, new = ([*map(min, record.rounds)] for record in self)
        paired = statistics.median(math.log(b / a) for a, b in zip(old, new, strict=True))
        return min(new) / min(old), math.exp(paired)

    def is_suspect(self, limit: float) -> bool:
        if not self.measured:
            return False
        low, high = sorted(self.ratios())
        if len(self.new.rounds) >= _SETTLED_ROUNDS:
            return high > limit
        # A case that seems much faster may have met a busy machine in the base, which would hide
        # a slowdown.
        return high > math.sqrt(limit) or low < 1 / limit

    def is_slower(self, limit: float) -> bool:
        """The median ratio must be above the limit, and that of the best or second best rounds."""
        if not self.measured:
            return False
        old, new = (sorted(map(min, record.rounds))[:2] for record in self)
        return self.ratios()[1] > limit and any(
            b > limit * a for a, b in zip(old, new, strict=True)
        )


def compare_in_turns(
    pairs: Sequence[Pair], measure: Callable[[Record, int], None], limit: float
) -> None:
    """Call `measure(record, round)` for every pair, and then again while it is suspect."""
    for number in range(MOST_ROUNDS):
        if number >= FIRST_ROUNDS:
            pairs = [pair for pair in pairs if pair.is_suspect(limit)]
        for pair in pairs:
            for record in pair[::-1] if number % 2 else pair:
                measure(record, number)
