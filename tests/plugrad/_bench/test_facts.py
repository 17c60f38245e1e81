"""What is stored of a case's work and a device's limits, and the rates that follow."""

import json
from dataclasses import asdict

import pytest

from plugrad._bench import storage
from plugrad._bench.facts import Facts, Peaks, Rates, rates
from plugrad.errors import InvalidArgumentError

PEAKS = Peaks({"float32": 100.0}, ((10, 40.0), (100, 20.0), (1000, 10.0)))


def add_facts(path, facts):
    notes = json.loads((beside := path.with_suffix(".plugrad")).read_text())
    for case in notes["cases"].values():
        case["facts"] = facts
    beside.write_text(json.dumps(notes))


def test_notes_without_facts_or_peaks_open(store):
    run = storage.read_file(store("old", {"cpu.Tanh": 1.0}))
    assert [(o.status, o.facts) for o in run.outcomes.values()] == [("measured", None)]
    assert run.peaks == {}


def test_facts_and_peaks_are_read_as_they_were_written(store):
    facts = Facts(((2, 3), ()), {"axis": "(0,)"}, "native", 6, 28, {"net": 2}, 512)
    add_facts(path := store("new", {"cpu.Sum": 1.0}, peaks={"cpu": asdict(PEAKS)}), asdict(facts))
    (run,) = storage.read_runs(path, [])
    assert ([o.facts for o in run.outcomes.values()], run.peaks) == ([facts], {"cpu": PEAKS})
    assert facts.arguments == "2x3, scalar, axis=(0,)"


@pytest.mark.parametrize("facts", [{"flops": -1}, {"bytes": "many"}, {"shapes": [3]}, [1]])
def test_damaged_facts_are_named(store, facts):
    add_facts(path := store("new", {"cpu.Sum": 1.0}), facts)
    with pytest.raises(InvalidArgumentError, match="is damaged"):
        storage.read_file(path)


def test_the_share_is_that_of_the_limit_that_binds():
    assert rates(Facts(flops=400, bytes=20), 8, "float32", PEAKS) == Rates(50, 2.5, 0.5)
    assert rates(Facts(flops=400, bytes=2000), 800, "float32", PEAKS).share == 0.25
    assert rates(Facts(flops=0, bytes=2000), 400, "int32", PEAKS) == Rates(None, 5, 0.5)


def test_a_working_set_that_a_cache_may_hold_has_that_caches_bandwidth():
    assert [PEAKS.bandwidth(size) for size in (1, 199, 200, 1999, 1e6)] == [40, 40, 20, 20, 10]


def test_there_is_no_share_of_an_unknown_limit_or_for_unknown_work():
    assert rates(Facts(flops=4, bytes=4), 1, "float16", PEAKS) == Rates(4, 4, None)
    assert rates(Facts(bytes=4), 1, "float32", PEAKS) == Rates(None, 4, None)
    assert rates(Facts(flops=4, bytes=4, route="host"), 1, "float32", PEAKS).share is None


def test_bytes_that_cannot_have_been_moved_give_no_rate():
    assert rates(Facts(flops=0, bytes=2000), 1, "float32", PEAKS) == Rates()


def test_two_measurements_of_the_limits_give_the_higher_of_each():
    other = Peaks({"float32": 90.0, "int32": 5.0}, ((100, 30.0), (1000, 5.0)))
    best = Peaks({"float32": 100, "int32": 5}, ((10, 40), (100, 30), (1000, 10)))
    assert PEAKS.best(other) == other.best(PEAKS) == best
