"""`plugrad new`. tests/installed/test_generated.py installs what it writes."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import plugrad as pg
from plugrad._cli import main, make_parser
from plugrad_core.host import placement, registry


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generated(kind, name):
    assert main(["new", kind, name]) == 0
    return runpy.run_path(f"{name}/src/{name.replace('-', '_')}/__init__.py")["plugin"]


@pytest.mark.parametrize(
    ("name", "op"), [("soft_ramp", "SoftRamp"), ("soft-ramp2", "SoftRamp2"), ("MyLU", "MyLU")]
)
def test_the_op_is_named_after_the_package_and_has_a_right_gradient(name, op, register):
    register(generated("op", name))
    assert registry.current().gradient(op).state == "rule"
    pg.testing.check_gradients(getattr(pg.raw_ops, op), [-1.0, 0.5])


@pytest.mark.parametrize("name", ["my_chip", "My-Chip"])
def test_the_device_has_the_name_and_every_primitive(name, register):
    register(generated("device", name))
    with pg.device(name):
        assert pg.tanh([0.0]).device == f"{name}:0"
    found, device = registry.current(), placement.find_device(name)
    lacking = [p for p in pg.extend.PRIMITIVES if not found.kernels(found.op(p), device, ())]
    assert lacking == []


def test_the_workflow_of_an_op_checks_and_measures_that_op():
    """tests/installed/test_workflow.py runs that of a device, which differs only in its choices."""
    assert main(["new", "op", "soft_ramp"]) == 0
    text = Path("soft_ramp/.github/workflows/ci.yml").read_text().replace("\\\n", "")
    commands = re.findall(r"^ +(?:run: )?plugrad (.*)", text, re.MULTILINE)
    check, run, compare = (make_parser().parse_args(shlex.split(each)) for each in commands)
    assert (check.plugin, run.op, compare.op) == ("soft_ramp", ["SoftRamp"], ["SoftRamp"])


def test_only_a_device_is_compiled(capsys):
    assert main(["new", "op", "mine", "--compiled"]) != 0
    assert "--compiled is for a device" in capsys.readouterr().err
    assert not os.listdir()


def test_the_packages_pass_ruff_with_the_shortest_and_the_longest_names():
    for kind in ("op", "device"):
        assert main(["new", kind, kind[1]]) == main(["new", kind, kind[1] * 32]) == 0
    for name in ("c", "c" * 32):
        assert main(["new", "device", name, "--compiled"]) == 0
        assert len(Path(name, "src", name, "__init__.py").read_text().splitlines()) <= 200
    for command in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--no-cache", "."]
        result = subprocess.run(ruff, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
    texts = [path.read_text() for path in Path().rglob("*.*") if path.is_file()]
    assert not [text for text in texts if "{{" in text.replace("${{ ", "")]


@pytest.mark.parametrize(
    ("kind", "name", "words"),
    [
        *(("op", name, "letters") for name in ["", "1st", "a b", "a.b", "a/b", "_a", "a-", "é"]),
        ("op", "mine\n", "letters"),
        ("op", "x" * 33, "longer"),
        ("op", "class", "keyword"),
        ("op", "none", "keyword"),
        ("device", "JSON", "standard library"),
        ("op", "tests", "another purpose"),
        ("op", "plugrad", "hide a module"),
        ("op", "plugrad-core", "hide a module"),
        ("op", "NumPy", "hide a module"),
        ("op", "scikit-learn", "pip would replace"),
        ("op", "cupy-cuda12x", "package of that name"),
        ("op", "leaky_relu", "LeakyRelu exists"),
        ("op", "ops", "a plugin"),
        ("device", "CUDA", "a plugin"),
        ("device", "gpu", "a device already"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(kind, name, words, capsys):
    assert main(["new", kind, name]) == 2
    assert words in capsys.readouterr().err
    assert os.listdir() == []


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_what_exists_is_left_as_it_is(make, capsys):
    make(Path("mine"))
    before = os.lstat("mine")
    assert main(["new", "op", "mine"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert (os.lstat("mine"), os.listdir()) == (before, ["mine"])


def test_a_failed_write_leaves_nothing(monkeypatch, capsys):
    write = Path.write_text

    def fill_the_disk(path, *args):
        if path.name == "README.md":
            raise OSError(28, "No space left on device")
        return write(path, *args)

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    assert main(["new", "op", "mine"]) == 2
    assert "No space left" in capsys.readouterr().err
    assert os.listdir() == []
