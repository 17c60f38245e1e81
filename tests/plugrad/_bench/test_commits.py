"""Which commit a run is filed under."""

import json
import shutil

import pytest

from plugrad._bench.commits import find_origin
from plugrad._bench.storage import NO_COMMIT


@pytest.fixture
def chip(tmp_path, commit):
    """The repository of a plugin, with one commit."""
    (folder := tmp_path / "chip" / "src" / "bench_chip").mkdir(parents=True)
    (folder / "__init__.py").write_text("raise RuntimeError('It must not be imported.')\n")
    (tmp_path / "chip" / "pyproject.toml").write_text('[project]\nname = "Bench_Chip"\n')
    return tmp_path / "chip", commit(tmp_path / "chip")


@pytest.fixture
def install(chip, monkeypatch):
    """Does what pip would, in an environment that lies inside the repository."""
    root, head = chip

    def run(how):
        (about := root / "venv" / "bench_chip-1.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text("Name: bench-chip\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[plugrad]\nchip = bench_chip:plugin\n")
        monkeypatch.syspath_prepend(about.parent)
        if how == "editable":
            return monkeypatch.syspath_prepend(root / "src")
        shutil.copytree(root / "src", about.parent, dirs_exist_ok=True)
        (about / "RECORD").write_text("bench_chip/__init__.py,,\n")
        record = {"folder": {"dir_info": {}}, "git": {"vcs_info": {"commit_id": head}}}.get(how, {})
        (about / "direct_url.json").write_text(json.dumps({"url": root.as_uri(), **record}))

    return run


@pytest.mark.parametrize("how", ["editable", "folder", "wheel", "git"])
def test_in_a_plugins_repository_its_commit_counts(how, chip, install):
    install(how)
    root, head = chip
    origin = find_origin(root / "src")
    assert str(origin) == f"commit {head[:8]} of bench-chip" and not origin.remarks
    assert origin.packages["bench-chip"] == origin.commit and origin.commit.hash == head


def test_a_dirty_tree_keeps_its_commit_and_is_marked(chip, install, tmp_path):
    install("editable")
    root, head = chip
    outside = find_origin(tmp_path)
    (root / "src" / "bench_chip" / "__init__.py").write_text("")
    origin = find_origin(root)
    assert (origin.commit.hash, origin.commit.modified) == (head, True)
    assert origin.packages.get("plugrad") == outside.packages.get("plugrad")


@pytest.mark.parametrize("how", ["folder", "wheel"])
def test_a_copy_that_its_source_has_left_behind_has_no_commit(how, chip, install, commit):
    install(how)
    root, _ = chip
    (root / ".gitignore").write_text("venv")
    (root / "src" / "bench_chip" / "__init__.py").write_text("")
    commit(root)
    origin = find_origin(root)
    assert origin.commit.hash == NO_COMMIT and "differs from its source" in origin.remarks[0]


@pytest.mark.parametrize("how", ["editable", "folder", "git"])
def test_elsewhere_the_package_that_is_measured_counts(how, chip, install, tmp_path):
    install(how)
    assert find_origin(tmp_path, ["plugrad", "bench-chip"]).commit.hash == chip[1]
    origin = find_origin(tmp_path, ["plugrad"])
    assert origin.repository == "plugrad" and origin.packages["bench-chip"].hash == chip[1]


def test_a_repository_of_which_nothing_is_installed_counts_only_for_its_models(chip):
    root, head = chip
    (root / "asv.conf.json").write_text("{}")
    origin = find_origin(root)
    assert origin.repository == "plugrad" and "is installed" in origin.remarks[0]
    assert find_origin(root, files=[root / "src/bench_chip/__init__.py"]).commit.hash == head
