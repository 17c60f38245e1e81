"""Measures each case in two installations on one machine, turn and turn about."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from plugrad._bench.judge import Ratio

FIRST_ROUNDS = 3
MOST_ROUNDS = 20
_ROUNDS_TO_ACCUSE = 10
"""A case that looks slower than it should has at least these, so that one busy spell cannot do."""
_CASES_IN_A_TURN = 6
"""Few, so that both sides meet the same machine. Not one, since each turn starts a process."""

Key = TypeVar("Key", bound=Hashable)


def take_turns(
    cases: Sequence[Key],
    measure: Callable[[Sequence[Key], bool], None],
    judge: Callable[[], Mapping[Key, Ratio]],
    limit: float,
) -> None:
    """Call `measure(some cases, is_new)` for both sides, and again for those that are in doubt.

    `judge` gives the ratios so far, of the cases that both sides could measure.
    """
    rounds, order = Counter[Key](), (False, True)
    # Each round changes what is known of the machine's noise, so a case may come back into doubt.
    while cases:
        for start in range(0, len(cases), _CASES_IN_A_TURN):
            for is_new in order:
                measure(cases[start : start + _CASES_IN_A_TURN], is_new)
        rounds.update(cases)
        order = order[::-1]
        cases = [case for case, ratio in judge().items() if _in_doubt(ratio, rounds[case], limit)]


def _in_doubt(ratio: Ratio, rounds: int, limit: float) -> bool:
    if rounds < FIRST_ROUNDS or rounds >= MOST_ROUNDS:
        return rounds < FIRST_ROUNDS
    # A case that seems much faster may have met a busy machine in the base, which would hide a
    # slowdown.
    if rounds < _ROUNDS_TO_ACCUSE and not 1 / limit <= ratio.value <= math.sqrt(limit):
        return True
    is_narrow = ratio.exceeds(limit) and ratio.low < math.sqrt(limit)
    return is_narrow or ratio.is_unclear(limit)
