"""Installs a repository's plugins into a folder, as they are at a commit or in the work tree."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from plugrad._bench import commits
from plugrad._bench.storage import Commit
from plugrad_core.types.errors import FailedPreconditionError

_PRINT_FILES = """
import importlib.util, sys
for name in sys.argv[1:]:
    spec = importlib.util.find_spec(name)
    print(spec and (spec.origin or next(iter(spec.submodule_search_locations))))
"""


def check_out(root: Path, commit: Commit, target: Path) -> Path:
    """A clone, not an archive, since a build may ask git for its version."""
    what = f"Checking out {commit}"
    _run(what, "git", "clone", "--quiet", "--shared", "--no-checkout", root, target)
    _run(what, "git", "-C", target, "checkout", "--quiet", "--detach", commit.hash)
    return target


def install(source: Path, target: Path, side: str) -> list[str]:
    """Build the package at the top of `source`, and those below that are installed plugins.

    Returns their names. With `target` on the search path, they replace the installed ones.
    """
    installed = {*map(commits.normalized, commits.plugin_packages())}
    found = {path: (name, data) for path, name, data in commits.projects(source)}
    chosen = {
        path: data
        for path, (name, data) in found.items()
        if name in installed or (path == source and _has_plugins(data))
    }
    if not chosen and (source in found or (source / "setup.py").exists()):
        chosen = {source: {}}  # Its entry points are declared elsewhere, if it has any.
    if chosen:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        command += ["--no-build-isolation"] * all(map(_can_build, chosen.values()))
        _run(f"Building {side}", *command, "--no-deps", "--target", target, *chosen)
    packages = [p for p in metadata.distributions(path=[str(target)]) if commits.top_modules(p)]
    if not packages:
        raise FailedPreconditionError(
            f"There is no package with a plugrad plugin in {side}. Run this in a plugin's "
            "repository, or in plugrad's, against a commit that has the plugin."
        )
    _check_precedence([name for each in packages for name in commits.top_modules(each)], target)
    return [package.name for package in packages]


def _has_plugins(project: dict[str, Any]) -> bool:
    return "plugrad" in project.get("project", {}).get("entry-points", {})


def _can_build(project: dict[str, Any]) -> bool:
    """Whether the tools that build it are installed, so that pip need fetch none."""
    tools = [
        re.split(r"[^\w.-]", r)[0] for r in project.get("build-system", {}).get("requires", ())
    ]
    return bool(tools) and all(any(True for _ in metadata.distributions(name=t)) for t in tools)


def _check_precedence(modules: list[str], target: Path) -> None:
    """Some editable installs hook the import system, and both sides would be the work tree."""
    path = os.pathsep.join(filter(None, [str(target), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-c", _PRINT_FILES, *modules]
    files = _run("Finding the modules", *command, PYTHONPATH=path).splitlines()[-len(modules) :]
    for module, file in zip(modules, files, strict=True):
        if not Path(file).resolve().is_relative_to(target.resolve()):
            raise FailedPreconditionError(
                f"Python finds {module} at {file}, and not in the build that is to be measured. "
                "Check that the wheel has it, or else install the package without -e."
            )


def _run(what: str, *command: str | Path, **variables: str) -> str:
    done = subprocess.run(
        command, capture_output=True, env=os.environ | variables, errors="replace", check=False
    )
    if done.returncode:
        raise FailedPreconditionError(f"{what} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def words_changed(root: Path, base: Commit) -> set[str]:
    """Words on or beside the lines of code that differ from `base`. Some may name ops."""
    code = [f":(exclude,glob)**/{name}" for name in ("tests/**", "benchmarks/**", "*.md")]
    diff = commits.git(root, "diff", "--no-ext-diff", "--unified=1", base.hash, "--", *code) or ""
    # The kernel or rule of LogSoftmax is likely called log_softmax, or _log_softmax_gradient.
    names = (name.removesuffix("_gradient") for name in re.findall(r"\bdef (\w+)", diff))
    return {*re.findall(r"\w+", diff, re.ASCII), *(name.title().replace("_", "") for name in names)}
