"""The alarm of `make bench-check`, on made-up machines."""

import random

import pytest

from support.requirements import need_module


@pytest.fixture
def contest():
    need_module("asv")
    return need_module("plugrad._bench.contest")


def compare_in_turns(contest, time):
    """One case, whose time is `time(is_new, round)`. Returns its pair, and the order of turns."""
    pair, turns = contest.Pair(contest.Record(None, {}), contest.Record(None, {})), []

    def measure(record, number):
        turns.append(record is pair.new)
        record.status = "measured"
        record.rounds.append([time(record is pair.new, number)])

    contest.compare_in_turns([pair], measure, 1.2)
    return pair, turns


def test_the_sides_take_turns_and_only_a_suspect_is_measured_again(contest):
    assert compare_in_turns(contest, lambda new, number: 1.0)[1] == [False, True, True, False]
    pair, turns = compare_in_turns(contest, lambda new, number: 1.5 if new else 1.0)
    assert pair.is_slower(1.2) and len(turns) == 2 * contest.MOST_ROUNDS


def test_one_lucky_round_hides_no_slowdown(contest):
    pair, _ = compare_in_turns(contest, lambda new, number: 1.5 if new and number != 6 else 1.0)
    assert pair.is_slower(1.2)


def test_a_busy_spell_in_the_base_hides_no_slowdown(contest):
    pair, _ = compare_in_turns(
        contest, lambda new, number: 1.5 if new else 3.0 if number < 2 else 1.0
    )
    assert pair.is_slower(1.2)


@pytest.mark.parametrize(
    "time",
    [
        lambda new, number: 3.0 if new and number < 3 else 1.0,
        lambda new, number: 0.6 if not new and number == 0 else 1.0,
        lambda new, number: 1.0 + number,
    ],
    ids=["a busy spell", "one lucky round", "a machine that slows down"],
)
def test_noise_raises_no_alarm(time, contest):
    assert not compare_in_turns(contest, time)[0].is_slower(1.2)


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1.0, 0, 0), (1.5, 190, 200)])
def test_a_machine_with_two_speeds_is_seen_through(slowdown, least, most, contest):
    rng = random.Random(0)

    def time(new, number):
        return slowdown**new * (1.7 if rng.random() < 0.3 else 1.0) * rng.uniform(1, 1.08)

    assert (
        least <= sum(compare_in_turns(contest, time)[0].is_slower(1.2) for _ in range(200)) <= most
    )
