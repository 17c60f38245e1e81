"""`plugrad bench merge`."""

import json
import subprocess
import sys

import pytest

from plugrad._bench import storage
from support.requirements import need_module


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_merging_replaces_nothing_and_may_be_repeated(bench, store, tmp_path):
    kept = store("all", {"cpu.Exp": 1e-3})
    before = kept.read_bytes()
    store("a", {"chip:0.Tanh": 2e-3})  # Its file has the same name.
    assert bench("merge", "a", "--out", "all") == (0, "Added 1 results file to all.\n")
    merged = contents(tmp_path / "all")
    assert bench("merge", "a", "all", "--out", "all")[0] == 0
    assert contents(tmp_path / "all") == merged and kept.read_bytes() == before
    listed = json.loads((tmp_path / "all" / "benchmarks.json").read_text())
    assert {name.partition(".time")[0] for name in listed} == {"cpu.Exp", "chip@0.Tanh", "version"}


def test_a_bad_file_is_named_and_the_rest_is_merged(bench, store, tmp_path):
    store("a", {"cpu.Exp": 1e-3})
    store("b", {"cpu.Exp": 1e-3}, machine="cut").write_text('{"results": {')
    path = store("c", {"cpu.Exp": 1e-3}, machine="odd")
    path.write_text(path.read_text().replace('"odd"', '"../outside"'))
    status, out = bench("merge", "b", "c", "absent", "a", "--out", "all")
    assert status == 2 and "truncated" in out and "../outside" in out and "absent" in out
    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == ["benchmarks.json", "box"]
    assert not (tmp_path / "outside").exists()


def test_results_of_no_commit_are_pointed_out(bench, store):
    store("a", {"cpu.Exp": 1e-3}, commit="0")
    assert "--commit REV" in bench("merge", "a", "--out", "all")[1]
    status, out = bench("merge", "a", "--out", "all", "--commit", "no-such-thing")
    assert status == 2 and "no commit" in out


def filed(folder):
    return [storage.read_file(path) for path in storage.result_files(folder, [])]


def at(commit, modified=False):
    return {"hash": commit, "date": 1, "modified": modified}


@pytest.mark.parametrize("source", ["a", "all"])
@pytest.mark.parametrize("first", ["0", "f"], ids=["no commit", "another repository's"])
def test_naming_the_commit_later_leaves_each_run_once(
    first, source, bench, store, commit, tmp_path
):
    head = commit(tmp_path)
    store("a", {"cpu.Exp": 1e-3, "cpu.Tanh": float("nan")}, commit=first, modified=True)
    bench("merge", "a", "--out", "all")
    status, out = bench("merge", source, "--out", "all", "--commit", "HEAD")
    assert status == 0 and "Note" not in out
    assert bench("merge", "a", "--out", "all") == (0, "Added 0 results files to all.\n")
    names = sorted(path.name for path in (tmp_path / "all" / "box").iterdir())
    assert names == [f"{head[:8]}-1.json", f"{head[:8]}-1.plugrad", "machine.json"]
    (run,) = filed(tmp_path / "all")
    assert run.commit.hash == head
    assert [each.hash for each in run.commits.values()] == ["f" * 40] * (first == "f")


def test_naming_a_commit_leaves_other_results_alone(bench, store, commit, tmp_path):
    commit(tmp_path)
    other = store("all", {"cpu.Exp": 2e-3}, commit="0")
    store("a", {"cpu.Exp": 1e-3}, commit="0")
    assert bench("merge", "a", "--out", "all", "--commit", "HEAD")[0] == 0 and other.exists()


def test_only_results_of_a_dirty_tree_move_to_another_commit(bench, store, commit, tmp_path):
    first, second = commit(tmp_path), commit(tmp_path)
    store("clean", {"cpu.Exp": 1e-3}, commit=first)
    store("beside", {"cpu.Exp": 2e-3}, commit="f", commits={"chip": at(first)})
    store(
        "dirty", {"cpu.Exp": 3e-3}, commit=first, modified=True, commits={"chip": at(first, True)}
    )
    assert "changes that were not committed" in bench("merge", "dirty", "--out", "all")[1]
    status, out = bench("merge", "clean", "beside", "dirty", "--out", "all", "--commit", "HEAD")
    assert status == 2 and out.count(f"was measured at commit {first[:8]} of this repository") == 2
    (run,) = filed(tmp_path / "all")
    assert str(run.commit) == str(run.commits["chip"]) == second[:8]


def test_results_go_under_the_commit_that_they_measured_of_this_repository(
    bench, store, commit, tmp_path
):
    head = commit(tmp_path)
    commits = {"plugrad": at("f" * 40), "chip": at(head)}
    store("a", {"cpu.Exp": 1e-3}, commit="f", repository="plugrad", commits=commits)
    assert bench("merge", "a", "--out", "all")[0] == 0
    (run,) = filed(tmp_path / "all")
    assert (run.commit.hash, run.repository, run.commits["plugrad"].hash) == (
        head,
        "chip",
        "f" * 40,
    )


@pytest.mark.parametrize(("given", "words"), [("0", "name no commit"), ("f", "repository lacks")])
def test_results_that_asv_would_not_draw_are_an_error(given, words, bench, store, commit, tmp_path):
    (tmp_path / "asv.conf.json").write_text("{}")
    commit(tmp_path)
    store("a", {"cpu.Exp": 1e-3}, commit=given)
    status, out = bench("merge", "a", "--out", "all")
    assert status == 2 and words in out and "--commit REV" in out
    assert bench("merge", "a", "--out", "all", "--commit", "HEAD")[0] == 0


@pytest.mark.parametrize(("key", "warned"), [("cpu", True), ("ram", True), ("os", False)])
def test_different_machines_of_one_name_are_pointed_out(key, warned, bench, store):
    store("a", {"cpu.Exp": 1e-3}, host={key: "one"})
    store("b", {"cpu.Exp": 1e-3}, host={key: "two"})
    status, out = bench("merge", "a", "b", "--out", "all")
    assert status == 0 and ("--machine" in out) == ("one and two" in out) == warned


@pytest.mark.slow
def test_machines_with_different_devices_publish_as_one_site(bench, store, commit, tmp_path):
    need_module("asv")
    commit(tmp_path)
    store("a", {"cpu.Exp": 1e-3}, machine="laptop", commit="0")
    store("b", {"chip:0.Mine": 2e-3}, machine="server", commit="0")
    assert bench("merge", "a", "b", "--out", "results", "--commit", "HEAD")[0] == 0
    (tmp_path / "asv.conf.json").write_text('{"version": 1, "repo": ".", "branches": ["HEAD"]}')
    subprocess.run([sys.executable, "-m", "asv", "publish"], check=True, capture_output=True)
    graphs = {
        (path.name.partition(".time")[0], json.loads(path.read_text())[0][1])
        for path in (tmp_path / "html" / "graphs").rglob("machine-*/**/*.time_*.json")
    }
    assert graphs == {("cpu.Exp", 1.005e-3), ("chip@0.Mine", 2.01e-3)}


def test_runs_that_the_site_would_average_are_named_and_kept(bench, store, tmp_path):
    store("a", {"cpu.Exp": 1e-3})
    store("a", {"cpu.Tanh": 1e-3}, started=2)
    store("a", {"cpu.Exp": 1e-3}, commit="b", started=4)
    store("a", {"cpu.Exp": 1e-3}, machine="other")
    assert "mean" not in bench("merge", "a", "--out", "all")[1]
    store("a", {"cpu.Exp": 2e-3}, started=3, modified=True)
    status, out = bench("merge", "a", "--out", "all")
    assert status == 0 and "2 runs of box at aaaaaaaa" in out and "their mean" in out
    assert "aaaaaaaa-3.json" in out and "aaaaaaaa-2.json" not in out
    assert len(filed(tmp_path / "all")) == 5
