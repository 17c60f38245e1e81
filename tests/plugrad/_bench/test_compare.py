"""`plugrad bench compare`, and the reading of stored results."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

FORMAT_1 = Path(__file__).with_name("format1")


def test_results_of_format_1_still_open(bench):
    status, out = bench("compare", FORMAT_1)
    assert status == 0, out
    assert "opencl:0 against cpu" in out and "Portable Computing Language" in out
    assert "Tanh forward small float32 1.31 us 16.7 us 12.7" in " ".join(out.split())


@pytest.mark.parametrize(
    ("after", "status"),
    [
        (1.5e-3, 1),
        (1.15e-3, 0),
        (0.5e-3, 0),
        ([[1.0e-3, 1.01e-3], [3e-3, 3e-3]], 0),  # One round met a busy machine.
        ([[1.3e-3, 1.3e-3], [2e-3, 2e-3]], 0),  # Its rounds differ by more than the runs do.
        ([[3e-3, 3e-3], [4e-3, 4e-3]], 1),
    ],
)
def test_only_a_slowdown_beyond_both_the_limit_and_the_noise_fails(after, status, bench, store):
    store("a", {"cpu.Tanh": 1e-3, "cpu.Exp": 1e-3})
    store("b", {"cpu.Tanh": after, "cpu.Exp": 1e-3})
    assert bench("compare", "a", "b")[0] == 0
    found, out = bench("compare", "a", "b", "--fail-above", 1.2)
    assert found == status
    assert ("SLOWER: Tanh forward large float32 on cpu" in out) == bool(status)
    assert "SLOWER: Exp" not in out


def test_a_ratio_is_printed_with_its_interval(bench, store):
    store("a", {"cpu.Tanh": [[1e-3] * 8]})
    store("b", {"cpu.Tanh": [[4e-3] * 8]})
    out = " ".join(bench("compare", "a", "b")[1].split())
    # One round each: 3.5 standard errors of 5% times the root of 2.
    assert "1.00 ms 4.00 ms 4.00 3.12 to 5.12 slower" in out


def test_a_run_of_plain_asv_is_compared_by_medians(bench, store):
    store("a", {"cpu.Tanh": [[1e-3, 2e-3, 2e-3, 2e-3, 2e-3]]})
    store("b", {"cpu.Tanh": [[2e-3, 2e-3]]}).with_suffix(".plugrad").unlink()
    status, out = bench("compare", "a", "b", "--fail-above", 1.1)
    assert status == 0 and "2.00 ms 2.00 ms 1.00" in " ".join(out.split())
    assert "Note: b has 1 result with no .plugrad notes" in out and "by medians" in out
    assert "medians" not in bench("compare", "a", "a")[1]


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"chip:0.Exp": 1e-3}, "MISSING: Tanh forward large float32 on cpu"),
        ({"chip:0.Exp": 1e-3, "cpu.Tanh": math.nan}, "on cpu: the reason"),
        ({"cpu.Tanh": 1e-3}, "MISSING: the device chip:0"),
    ],
)
def test_what_was_measured_before_must_not_go_missing(after, words, bench, store):
    store("a", {"cpu.Exp": 1e-3, "cpu.Tanh": 1e-3, "chip:0.Exp": 1e-3})
    store("b", {"cpu.Exp": 1e-3, **after})
    status, out = bench("compare", "a", "b", "--fail-above", 2)
    assert status == 1 and words in out
    assert bench("compare", "b", "a", "--fail-above", 2)[0] == 0


def test_a_failed_benchmark_never_passes(bench, store):
    store("a", {"cpu.Exp": 1e-3})
    store("b", {"cpu.Exp": 1e-3, "cpu.Tanh": None})
    status, out = bench("compare", "a", "b")
    assert status == 1 and "FAILED: Tanh forward large float32 on cpu: the reason" in out
    assert "Exp forward large" in out


def test_other_devices_are_matched_and_their_differences_shown(bench, store):
    devices = {"cpu": {"hardware": "Abacus", "driver": "1"}, "chip:0": {"driver": "Chip 7"}}
    store("a", {"cpu.Tanh": 1e-3}, devices=devices, plugins={"chip": "1.0", "same": "3.3"})
    on_host = {"chip:0.Tanh.time_forward_large_float32_on_host": 4e-3}
    store("b", on_host, devices=devices, plugins={"chip": "2.0", "same": "3.3"})
    status, out = bench("compare", "a", "b")
    out = " ".join(out.split())
    assert status == 0 and "4.00 ms 4.00" in out and "slower host" in out
    assert "driver 1 Chip 7" in out and "chip 1.0 2.0" in out and "3.3" not in out
    assert bench("compare", "a", "b", "--fail-above", 2)[0] == 1


def test_a_new_device_that_is_slower_than_another_is_no_regression(bench, store):
    store("a", {"cpu.Tanh": 1e-3})
    store("b", {"cpu.Tanh": 1e-3, "chip:0.Tanh": 9e-3})
    status, out = bench("compare", "a", "b", "--fail-above", 1.2)
    assert status == 0 and "9.00" in out


def test_a_folder_of_commits_is_compared_with_its_oldest(bench, store):
    store("all", {"cpu.Tanh": 3e-3}, commit="c")
    store("all", {"cpu.Tanh": 1e-3}, commit="a", started=2)
    status, out = bench("compare", "all", "--fail-above", 1.2)
    assert status == 1 and "cccccccc against aaaaaaaa" in out


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize(("newest", "words"), [(3e-3, "SLOWER: Tanh"), (None, "FAILED: Tanh")])
def test_the_newest_result_counts_even_if_interrupted(finished, newest, words, bench, store):
    for folder in "ab":
        store(folder, {"cpu.Tanh": 1e-3, "cpu.Exp": 1e-3})
    store("b", {"cpu.Tanh": newest}, started=2, finished=finished)
    status, out = bench("compare", "a", "b", "--fail-above", 1.2)
    assert status == 1 and words in out and "Exp forward" in out
    assert ("interrupted" in out) != finished


def test_a_mix_of_runs_with_different_plugins_is_pointed_out(bench, store):
    for folder in "ab":
        store(folder, {"cpu.Tanh": 1e-3, "cpu.Mine": 1e-3}, plugins={"numpy": "2", "mine": "1"})
    store("b", {"cpu.Tanh": 1e-3}, started=2, plugins={"numpy": "2"})
    assert "b mixes runs with different plugins: only some had mine." in bench("compare", *"ab")[1]


def test_a_run_that_supplies_no_result_describes_none(bench, store):
    for folder in "ab":
        store(folder, {"cpu.Tanh": 1e-3}, plugins={"numpy": "2", "mine": "1"}, finished=False)
    store("b", {"cpu.Tanh": 1e-3}, started=2, plugins={"numpy": "2"})
    out = " ".join(bench("compare", "a", "b")[1].split())
    assert "mine 1 not installed" in out and "Note: b" not in out


@pytest.mark.parametrize("command", [["compare", "a", "b"], ["merge", "b", "--out", "all"]])
def test_results_that_have_gone_from_their_notes_are_named(command, bench, store):
    for folder in "ab":
        store(folder, {"cpu.Tanh": 1e-3})
    (lost := store("b", {"cpu.Tanh": 9e-3}, started=2)).unlink()
    status, out = bench(*command)
    assert status == 2 and f"{lost.name} has gone" in out
    assert "Tanh forward" in out or "Added 1" in out


def test_the_page_never_replaces_results(bench, store, tmp_path):
    path = store("a", {"cpu.Tanh": 1e-3})
    (link := tmp_path / "link.html").symlink_to(path)
    for target in (path, path.with_suffix(".plugrad"), link):
        before = target.read_bytes()
        status, out = bench("compare", "a", "a", "--html", target)
        assert status == 2 and "not a page" in out and target.read_bytes() == before
    assert bench("compare", "a", "a", "--html", "a/new.json")[0] == 2
    assert [bench("compare", "a", "a", "--html", "r.html")[0] for _ in range(2)] == [0, 0]


def test_machines_of_one_name_have_different_labels(bench, store):
    store("all", {"cpu.Tanh": 1e-3}, commit="0", host={"cpu": "Abacus", "ram": str(2**33)})
    store("all", {"cpu.Tanh": 2e-3}, commit="0", host={"cpu": "Loom", "ram": "16GB"}, started=2)
    out = " ".join(bench("compare", "all")[1].split())
    assert "cpu Loom against cpu Abacus" in out
    assert "ram 8.0 GiB 16GB" in out


def test_the_stand_in_for_an_unreadable_baseline_is_named(bench, store):
    store("a", {"cpu.Tanh": 1e-3}).write_text("{")
    store("b", {"cpu.Tanh": 1e-3})
    store("c", {"cpu.Tanh": 1e-3, "cpu.Exp": 1e-3})
    status, out = bench("compare", "a", "b", "c")
    assert status == 2 and "the baseline is b." in out and "1 new case on cpu: Exp" in out
    assert "the baseline is" not in bench("compare", "b", "a", "c")[1]


def test_two_runs_in_one_folder_get_a_hint(bench, store):
    for started in (1, 2):
        store("a", {"cpu.Tanh": 1e-3}, started=started)
    status, out = bench("compare", "a")
    assert status == 2 and "separate --out folders" in out


@pytest.mark.parametrize(
    "after", [{"cases": {"cpu.Exp": 1e-3}}, {"cases": {"cpu.Tanh": 1e-3}, "version": "other"}]
)
def test_results_with_nothing_in_common_are_an_error(after, bench, store):
    store("a", {"cpu.Tanh": 1e-3})
    store("b", **after)
    status, out = bench("compare", "a", "b")
    assert status == 2 and "a and b have nothing in common" in out


def _set(key, value):
    return lambda text: json.dumps({**json.loads(text), key: value})


@pytest.mark.parametrize(
    ("suffix", "damage", "words"),
    [
        (".json", lambda text: text[: len(text) // 2], "truncated"),
        (".json", lambda text: "", "truncated"),
        (".json", lambda text: "\udcff\udcfe", "not JSON"),
        (".json", lambda text: "[" * 100_000, "not JSON"),
        (".json", lambda text: "[1]", "not a file of asv's"),
        (".json", lambda text: '{"name": "left-pad"}', "not a results file"),
        (".json", _set("version", 3), "format 3"),
        (".json", _set("results", {"sorting.time_sort": [[1.0]]}), "none of plugrad's"),
        (".json", _set("params", {}), "lacks 'machine'"),
        (".json", lambda text: text.replace("0.002", "-0.002"), "damaged"),
        (".json", lambda text: text.replace("0.002,", "Infinity,"), "damaged"),
        (".plugrad", lambda text: text[:-9], "truncated"),
        (".plugrad", _set("format", 3), "update this one"),
        (".plugrad", _set("devices", [1]), "damaged"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_is_reported(suffix, damage, words, bench, store):
    store("a", {"cpu.Tanh": 1e-3})
    store("c", {"cpu.Tanh": 3e-3})
    path = store("b", {"cpu.Tanh": 2e-3}).with_suffix(suffix)
    path.write_text(damage(path.read_text()), errors="surrogateescape")
    status, out = bench("compare", "a", "b", "c")
    assert status == 2 and path.stem in out and words in out and "3.00 ms" in out


@pytest.mark.parametrize(("name", "words"), [("absent", "does not exist"), (".", "no results")])
def test_a_path_without_results_is_named(name, words, bench):
    status, out = bench("compare", name, name)
    assert status == 2 and words in out


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.data())
def test_no_value_in_a_file_makes_a_traceback(bench, store, data):
    notes = {"devices": {"cpu": {"driver": "1"}}, "plugins": {"plugrad": "1"}}
    facts = {"shapes": [[2]], "flops": 1e6, "bytes": 1e5, "models": {"net": 2}, "route": "native"}
    notes |= {
        "more": {"cpu.Tanh": {"paces": [1e-4, 2e-4], "facts": facts}},
        "peaks": {"cpu": {"flops": {"float32": 1e10}, "bandwidths": [[1e6, 1e10]]}},
        "repository": "plugrad",
        "commits": {"plugrad": {"hash": "a" * 40, "date": 1, "modified": False}},
    }
    store("a", {"cpu.Tanh": 1e-3}, **notes)
    path = store("b", {"cpu.Tanh": 2e-3}, **notes)
    path = path.with_suffix(data.draw(st.sampled_from([".json", ".plugrad"])))
    content = json.loads(path.read_text())
    places = list(_places(content))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    odd = [
        None,
        True,
        0,
        -1,
        1e308,
        10**400,
        math.nan,
        "",
        "\ud800",
        [],
        [[]],
        [None],
        {},
        {"a": 1},
    ]
    holder[key] = data.draw(st.sampled_from(odd))
    path.write_text(json.dumps(content))
    reports = ["--html", "r.html", "--json", "r.json", "--markdown", "r.md"]
    assert bench("compare", "a", "b", *reports, "--fail-above", 1.1)[0] in (0, 1, 2)
    assert bench("merge", "a", "b", "--out", path.parents[2] / f"{id(content)}")[0] in (0, 2)


@pytest.mark.parametrize("ratio", ["0.5", "nan", "inf", "much"])
def test_a_limit_that_means_nothing_is_refused(ratio, bench):
    with pytest.raises(SystemExit, match="2"):
        bench("compare", "a", "b", "--fail-above", ratio)


@pytest.mark.parametrize("sides", ["ab", "ba", "bb", "b"])
def test_a_run_with_a_refusal_never_passes(sides, bench, store):
    cases = {"cpu.Tanh": 1e-3, "chip:0.Tanh": 1e-3}
    store("a", cases)
    store("b", cases, refusals=["--model net: boom"])
    store("b", {"cpu.Tanh": 1e-3}, started=2)
    status, out = bench("compare", *sides, "--fail-above", 2)
    assert status == 2 and "Passed" not in out
    assert out.count("b lacks some of what was asked for: --model net: boom") == 1
    store("b", cases, started=3)
    assert bench("compare", *sides, "--fail-above", 2)[0] == 0


@pytest.mark.parametrize("device", ["cpu", "chip:0"])
@pytest.mark.parametrize("after", [{}, {"cpu.Tanh": math.nan}, {"cpu.Tanh": 1e-3}])
def test_a_case_that_failed_in_the_baseline_is_always_named(device, after, bench, store):
    store("a", {"cpu.Exp": 1e-3, f"{device}.Tanh": None})
    store("b", {"cpu.Exp": 1e-3, **after})
    out = bench("compare", "a", "b", "--fail-above", 2)[1]
    assert out.count(f"on {device}: it failed in the baseline: the reason") == 1
    assert "Passed, with doubts" in out


@pytest.mark.parametrize("form", ["html", "markdown"])
@pytest.mark.parametrize("name", ["dangling", "loop", "a", "x" * 300], ids=lambda name: name[:8])
def test_an_unwritable_report_makes_the_others_incomplete(form, name, bench, store, tmp_path):
    store("a", {"cpu.Exp": 1e-3})
    (tmp_path / "dangling").symlink_to("gone/x")
    (tmp_path / "loop").symlink_to("loop")
    (old := tmp_path / "old.json").write_text('{"status": "passed"}')
    status, out = bench("compare", "a", "a", "--fail-above", 2, f"--{form}", name, "--json", old)
    report = json.loads(old.read_text())
    assert status == report["exit_status"] == 2 and "Passed" not in out
    assert report["status"] == "incomplete" and f"--{form} {name}" in report["problems"][0]


def test_calls_stand_under_their_model_even_if_it_is_not_compared(bench, store, tmp_path):
    more = {"cpu.Tanh": {"facts": {"models": {"one": 1, "two": 3}}}}
    store("a", {"cpu.Tanh": 1e-3}, more=more)
    out = bench("compare", "a", "a", "--markdown", "r.md")[1]
    for text in (out, (tmp_path / "r.md").read_text("utf-8")):
        places = [text.index(each) for each in ("model one", "1 x Tanh", "model two", "3 x Tanh")]
        assert places == sorted(places)
