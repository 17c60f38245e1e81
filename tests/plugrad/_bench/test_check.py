"""`plugrad bench check`. tests/installed/test_workflow.py runs it in a plugin's repository."""

import shutil
from pathlib import Path

import pytest

from plugrad._bench import builds
from plugrad._bench.commits import find_commit
from plugrad.errors import FailedPreconditionError
from support.requirements import need_module

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _with_asv():
    need_module("asv")


def test_outside_a_repository_there_is_no_base(bench):
    status, out = bench("check")
    assert status == 2 and "no git repository" in out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--base nowhere", "'nowhere' is no commit"),
        ("--base=--all", "'--all' is no commit"),
        ("--shape 3", "--shape gives the inputs of either"),
        ("--out r --json r/base/r.json", "names a file for results"),
        ("--out .git/HEAD", "is no folder"),
        ("", "no package with a plugrad plugin in the work tree"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(options, words, bench, commit, tmp_path):
    commit(tmp_path)
    status, out = bench("check", *options.split())
    assert status == 2 and words in out
    assert [path.name for path in tmp_path.iterdir()] == [".git"]


def test_a_build_that_python_would_not_import_is_refused(tmp_path):
    """As when an editable install has a hook that goes before the search path."""
    (about := tmp_path / "build" / "mine-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[plugrad]\nmine = pytest:plugin\n")
    with pytest.raises(FailedPreconditionError, match="not in the build that is to be measured"):
        builds.install(tmp_path, about.parent, "the base")


def test_ops_are_named_by_changed_code_and_not_by_tests_or_docs(commit, tmp_path):
    (tmp_path / "tests").mkdir()
    files = {
        "a.py": "def _log_softmax_gradient(",
        "tests/b.py": "Exp",
        "c.md": "Log",
        "d.c": "Tanh",
    }
    for suffix in ("", "\nchanged"):
        for name, text in files.items():
            (tmp_path / name).write_text(text + suffix)
        commit(tmp_path)
    words = builds.words_changed(tmp_path, find_commit(tmp_path, "HEAD~1"))
    assert words & {"LogSoftmax", "Exp", "Log", "Tanh"} == {"LogSoftmax", "Tanh"}


@pytest.mark.slow
def test_in_plugrads_own_repository_a_slowed_kernel_and_a_lost_op_are_named(
    bench, commit, tmp_path
):
    for name in ("core", "devices", "ops", "plugrad", "plugins/plugrad-refdevice"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    source = tmp_path / "ops" / "plugrad_ops" / "__init__.py"
    plain = source.read_text("utf-8")
    add = "\nplugin.numpy_op({!r}, family='elementwise')(lambda x: {})\n".format
    source.write_text(plain + add("Quick", "x") + add("Lost", "x"), "utf-8")
    head = commit(tmp_path)[:8]
    slowed = add("Quick", "__import__('time').sleep(0.002) or x")
    source.write_text(plain + slowed + add("Born", "1 // 0"), "utf-8")
    choice = ["--device", "cpu", "--bench", "(Quick|Lost|Born).*small", "--fail-above", 5]
    status, out = bench("check", *choice)
    assert status == 1 and f"{head}+modified against {head}" in out, out
    assert "SLOWER: Quick forward small float32 on cpu" in out
    assert "MISSING: Lost forward small float32 on cpu" in out
    assert "FAILED: Born forward small float32 on cpu" in out


def test_a_check_that_cannot_start_leaves_no_older_report(bench, tmp_path):
    (old := tmp_path / "r.md").write_text("## Passed")
    assert bench("check", "--markdown", old)[0] == 2
    assert old.read_text().startswith("## Incomplete") and "no git repository" in old.read_text()
