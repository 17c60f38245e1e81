"""plugrad and the packages in plugins/ work once they are installed."""

import json
import shutil
import tomllib

import pytest

from support.environments import ROOT, clean_environment, copy_source
from support.requirements import need_program

PACKAGES = sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))
each_package = pytest.mark.parametrize("folder", PACKAGES, ids=lambda folder: folder.name)
# The plugins that another's tests use.
COMPANIONS = {"plugrad-keras": ["plugrad-refdevice", "plugrad-onnx[test]"]}


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@each_package
def test_no_plugin_makes_pip_look_for_plugrad_on_pypi(folder):
    extras = project(folder).get("optional-dependencies", {}).values()
    required = [*project(folder)["dependencies"], *(each for extra in extras for each in extra)]
    assert [each for each in required if each.lower().startswith("plugrad")] == []


@pytest.mark.slow
@each_package
def test_a_plugin_loads_through_its_entry_point_and_passes(folder, tmp_path_factory):
    environment = clean_environment(tmp_path_factory)
    # All are copied, since one plugin's tests may read another's source.
    package = copy_source(folder.parent, environment.work / "plugins") / folder.name
    extras = ",".join(project(folder).get("optional-dependencies", ()))
    companions = [package.parent / each for each in COMPANIONS.get(folder.name, ())]
    environment.pip("install", f"{package}[{extras}]" if extras else package, *companions)
    if (package / "tests").exists():
        for manual in ("docs", "examples"):  # A plugin's tests run its page and its example.
            copy_source(ROOT / manual, environment.work / manual)
        environment.run("pytest", "-q", package)
    if "entry-points" not in project(folder):  # It adds no op or device.
        return
    (name,) = project(folder)["entry-points"]["plugrad"]
    rows = json.loads(environment.run("plugrad", "plugins", "--json").stdout)
    (row,) = (row for row in rows if row["name"] == name)
    assert (row["status"], row["package"], row["problems"]) == ("loaded", folder.name, [])
    own_devices = [word for backend in row["backends"] for word in ("--device", backend)]
    report = environment.run("plugrad", "check", "--plugin", name, "--json", *own_devices)
    for case in json.loads(report.stdout)["cases"]:
        assert case["status"] == "passed" or "stateful" in case["message"], case


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(source, tmp_path_factory, tmp_path):
    environment = clean_environment(tmp_path_factory, with_plugrad=source == "wheel")
    if source == "git":
        git = [need_program("git"), "-C", copy_source(ROOT, tmp_path / "repository")]
        environment.run(*git, "init", "-q")
        environment.run(*git, "add", ".")
        settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"]
        environment.run(*git, *(w for each in settings for w in ("-c", each)), "commit", "-qm", "1")
        environment.pip("install", "--no-compile", f"git+{git[-1].as_uri()}")
    shutil.copy(ROOT / "examples" / "train_digits.py", environment.work)
    where = environment.run("python", "-c", "import plugrad; print(plugrad.__file__)").stdout
    assert where.startswith(str(environment.site))
    # With no device named, it trains on each one that the extras brought.
    devices = [] if source == "wheel" else ["--device", "cpu"]
    output = environment.run("python", "train_digits.py", "--epochs", "3", *devices).stdout
    assert "cpu: test accuracy 9" in output
