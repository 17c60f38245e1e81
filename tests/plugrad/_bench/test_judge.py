"""The judge of regressions and the taking of turns, on made-up machines and on recorded rounds."""

import json
import random
from itertools import permutations
from pathlib import Path

import pytest

from plugrad._bench import turns
from plugrad._bench.judge import Pair, ratios
from plugrad._bench.storage import Outcome

# Each case's samples in a round, and its rounds' best CPU times and paces, from 2 shared cores.
RECORDED = json.loads(Path(__file__).with_name("recorded_rounds.json").read_text())


def outcome(rounds, samples=20):
    """A round is its time, or its time and its pace."""
    times, paces = zip(
        *(r if isinstance(r, tuple | list) else (r, 1.0) for r in rounds), strict=True
    )
    return Outcome("measured", rounds=tuple((time,) * samples for time in times), paces=paces)


def judged(old, new, **options):
    return ratios([Pair(outcome(old), outcome(new))], **options)[0]


def in_turns(time, cases=("case",)):
    """`time(case, is_new, round)` gives a round. Returns the ratios, and the order of the turns."""
    rounds, order = {case: ([], []) for case in cases}, []

    def measure(some, is_new):
        order.append(is_new)
        for case in some:
            rounds[case][is_new].append(time(case, is_new, len(rounds[case][is_new])))

    def judge():
        pairs = [Pair(*map(outcome, sides)) for sides in rounds.values()]
        return dict(zip(cases, ratios(pairs, in_turns=True), strict=True))

    turns.take_turns(cases, measure, judge, 1.2)
    return [*judge().values()], order


def test_a_machine_that_was_slow_throughout_is_no_regression_and_no_clear_pass():
    ratio = judged([1.0] * 4, [(1.5, 1.6)] * 4)
    assert ratio.value == 1.5 and not ratio.exceeds(1.2) and ratio.is_unclear(1.2)
    assert judged([1.0] * 4, [1.5] * 4).exceeds(1.2)


def test_a_slowdown_that_a_slow_baseline_hides_is_no_clear_pass():
    assert judged([(1.5, 1.6)] * 4, [1.5] * 4).is_unclear(1.2)
    assert not judged([1.5] * 4, [1.5] * 4).is_unclear(1.2)


def test_a_slow_pace_alone_changes_nothing():
    assert judged([(1.0, 2.0)] * 8, [1.0] * 8).change == ""


def test_in_turns_code_that_slows_its_own_machine_is_slower():
    sides = [1.0] * 8, [(2.0, 2.0)] * 8
    assert judged(*sides, in_turns=True).exceeds(1.2) and not judged(*sides).exceeds(1.2)


def test_one_stall_hides_no_slowdown():
    assert judged([1.0, 1.0, 9.0, 1.0], [1.5, 9.0, 1.5, 1.5]).exceeds(1.2)


def test_the_other_cases_show_how_noisy_the_machine_is():
    suspect = Pair(outcome([1.0, 1.0]), outcome([1.25, 1.25]))
    steady, noisy = (Pair(*[outcome([1.0, second])] * 2) for second in (1.01, 1.3))
    assert ratios([suspect, *[steady] * 9])[0].exceeds(1.2)
    assert ratios([suspect, *[noisy] * 9])[0].is_unclear(1.2)


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1.0, 0, 0), (1.5, 0.9, 1)])
def test_recorded_runs_raise_an_alarm_only_if_one_is_slowed(slowdown, least, most):
    found = []
    for a, b in permutations(range(0, 40, 10), 2):
        pairs = [
            Pair(
                outcome(rounds[a : a + 10], samples),
                outcome([(slowdown * time, pace) for time, pace in rounds[b : b + 10]], samples),
            )
            for samples, rounds in RECORDED.values()
        ]
        found += ratios(pairs)
    assert least <= sum(ratio.exceeds(1.2) for ratio in found) / len(found) <= most
    assert slowdown == 1 or all(ratio.exceeds(1.2) or ratio.is_unclear(1.2) for ratio in found)


def test_the_sides_take_turns_and_only_a_suspect_is_measured_again():
    assert in_turns(lambda *_: 1.0)[1] == [False, True, True, False, False, True]
    measured = []

    def time(case, is_new, number):
        measured.append(case)
        return 1.5 if is_new and case == 7 else 1.0

    found, _ = in_turns(time, range(9))
    assert [case for case in range(9) if found[case].exceeds(1.2)] == [7]
    assert [measured.count(case) // 2 for case in (0, 7, 8)] == [3, 10, 3]


@pytest.mark.parametrize(
    ("time", "is_slower"),
    [
        (lambda new, number: 1.5 if new else 3.0 if number < 2 else 1.0, True),
        (lambda new, number: 3.0 if new and number < 3 else 1.0, False),
        (lambda new, number: 0.6 if not new and number == 0 else 1.0, False),
        (lambda new, number: 1.0 + number, False),
    ],
    ids=["a busy spell in the base", "a busy spell", "one lucky round", "a machine that slows"],
)
def test_turns_see_through_noise_that_the_pace_misses(time, is_slower):
    (ratio,), _ = in_turns(lambda case, new, number: time(new, number))
    assert ratio.exceeds(1.2) == is_slower


def test_one_lucky_round_makes_no_clear_pass_of_a_slowdown():
    (ratio,), _ = in_turns(lambda case, new, number: 1.5 if new and number != 1 else 1.0)
    assert ratio.exceeds(1.2) or ratio.is_unclear(1.2)


@pytest.mark.parametrize("pace", [1.0, 1.9], ids=["unseen", "seen in the pace"])
@pytest.mark.parametrize(("slowdown", "least", "most"), [(1.0, 0, 0), (1.5, 90, 100)])
def test_a_machine_with_two_speeds_is_seen_through(slowdown, least, most, pace):
    rng = random.Random(0)

    def time(case, new, number):
        is_busy = rng.random() < 0.3
        return slowdown**new * 1.7**is_busy * rng.uniform(1, 1.08), pace**is_busy

    assert least <= sum(in_turns(time)[0][0].exceeds(1.2) for _ in range(100)) <= most
