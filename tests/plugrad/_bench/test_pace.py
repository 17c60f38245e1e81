"""The pace of the machine, on made-up clocks."""

import pytest

from plugrad._bench.suite import pace


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([(1, 1, 1, 0)] * 3, 1),
        ([(3, 1, 1, 2), (2, 1, 1, 1), (4, 1, 1, 3)], 2),
        ([(3, 1, 1, 2), (1, 1, 1, 0)], 1),
        ([(2, 4, 0, 4)], 2),
        ([(1, 1, 1, 9)], 1),
        ([(5, 0, 0, 0)], 1),
    ],
    ids=["calm", "always waits", "once calm", "four threads", "an idle thread waits", "sleeps"],
)
def test_the_pace_grows_as_waiting_for_a_core_stretches_the_best_sample(
    samples, expected, monkeypatch
):
    """A sample is its seconds on the wall, on all cores, on its own, and waiting for one."""
    clocks = {"perf_counter": 0, "process_time": 0, "thread_time": 0, "_waited": 0}
    for name in clocks:
        monkeypatch.setattr(pace, name, lambda name=name: clocks[name])
    monkeypatch.setattr(pace, "_time_loop", lambda seconds: 1e-4)
    meter = pace.Meter()
    meter.mark()
    for sample in samples:
        clocks.update({n: clocks[n] + step for n, step in zip(clocks, sample, strict=True)})
        meter.mark()
    assert meter.pace(min(samples)[0]) == pytest.approx(expected * 1e-4, 1e-3)
