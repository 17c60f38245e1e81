"""Finds the git commits that results belong to, which asv needs to place them on its graphs."""

import json
import re
import subprocess
import time
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata, util
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from plugrad._bench.storage import NO_COMMIT, Commit


@dataclass(frozen=True)
class Origin:
    """The commit that results are filed under, its `repository`, and each package's own commit."""

    commit: Commit
    repository: str = ""
    packages: dict[str, Commit] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.commit.hash == NO_COMMIT:
            return "no commit"
        return f"commit {self.commit} of {self.repository}"


UNKNOWN = Origin(Commit(NO_COMMIT, 0))


def git(folder: Path, *arguments: str | Path) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="surrogateescape").strip()


def find_root(folder: Path) -> Path | None:
    found = git(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def find_commit(folder: Path, revision: str) -> Commit | None:
    found = git(
        folder, "log", "-1", "--format=%H %at", "--end-of-options", f"{revision}^{{commit}}", "--"
    )
    return Commit(found.split()[-2], 1000 * int(found.split()[-1])) if found else None


def work_tree_commit(root: Path) -> Commit:
    if head := find_commit(root, "HEAD"):
        return head._replace(modified=bool(git(root, "status", "--porcelain", "-uno")))
    return _undated(NO_COMMIT)


def _undated(commit: str) -> Commit:
    return Commit(commit, int(1000 * time.time()))


def plugin_packages() -> dict[str, metadata.Distribution]:
    """The installed packages that have plugins, plugrad among them. None is imported."""
    points = metadata.entry_points(group="plugrad")
    return {point.dist.name: point.dist for point in points if point.dist}


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def projects(root: Path) -> Iterator[tuple[Path, str, dict[str, Any]]]:
    """Each folder of the repository with a `pyproject.toml`, its package's name, and that file."""
    for name in _tracked(root, ":(glob)**/pyproject.toml"):
        with suppress(OSError, ValueError, AttributeError):
            data = tomllib.loads((root / name).read_text("utf-8"))
            package = normalized(str(data.get("project", {}).get("name", "")))
            yield (root / name).parent, package, data


def _tracked(folder: Path, pattern: str) -> list[str]:
    return [name for name in (git(folder, "ls-files", "-z", pattern) or "").split("\0") if name]


def find_origin(
    folder: Path, suppliers: Collection[str] = (), files: Collection[Path] = ()
) -> Origin:
    """What a run in `folder` measures.

    That is the folder's repository, if it has the source of an installed package, or one of the
    `files` that are measured. Else it is the one of `suppliers`, the packages whose devices or ops
    were chosen, that has a commit. Else it is plugrad.
    """
    root, remarks = find_root(folder), []
    local = {name: path for path, name, _ in projects(root)} if root else {}
    commits, here = {}, []
    for name, package in sorted(plugin_packages().items()):
        source, commit = _source(package, local.get(normalized(name)))
        is_work_tree = source is not None and commit == work_tree_commit(source)
        if source and is_work_tree and (changed := _differing_file(package, source)):
            commit = _undated(NO_COMMIT)
            remarks.append(
                f"The installed {name} differs from its source, {changed}, so its commit is "
                "unknown. Install it again, or with `pip install -e`."
            )
        commits[name] = commit
        if root is not None and source is not None and find_root(source) == root:
            here.append(name)
    known = {name: commit for name, commit in commits.items() if commit.hash != NO_COMMIT}
    others = [name for name in known if name in suppliers and name != "plugrad"]
    if here:
        name = min(here, key=lambda name: (name not in known, name != "plugrad"))
    elif root and any(_checkout_of(file) == root for file in files):
        return Origin(work_tree_commit(root), root.name, known, tuple(remarks))
    else:
        name = others[0] if len(others) == 1 else "plugrad"
        if root and (root / "asv.conf.json").exists():
            remarks.append(f"No package of {root} is installed, so none of its code is measured.")
    return Origin(commits.get(name, _undated(NO_COMMIT)), name, known, tuple(remarks))


def _checkout_of(file: Path) -> Path | None:
    """A virtual environment may lie inside some project's repository, which does not track it."""
    return find_root(file.parent) if _tracked(file.parent, f":(literal){file.name}") else None


def _source(package: metadata.Distribution, local: Path | None) -> tuple[Path | None, Commit]:
    """The folder that a package was installed from, if it is in a repository, and its commit."""
    for module in top_modules(package):
        with suppress(ImportError, ValueError):
            file = (spec := util.find_spec(module)) and spec.origin
            if file and (root := _checkout_of(Path(file))):
                return root, work_tree_commit(root)
    record = json.loads(package.read_text("direct_url.json") or "{}")
    if commit := record.get("vcs_info", {}).get("commit_id"):
        found = local and find_commit(local, commit)
        return (local, found) if found else (None, _undated(commit))
    # A folder that was installed without -e, or else a wheel of the project at hand.
    source = Path(url2pathname(urlparse(record["url"]).path)) if "dir_info" in record else local
    if source is not None and find_root(source) and _tracked(source, "."):
        return source, work_tree_commit(source)
    return None, _undated(NO_COMMIT)


def top_modules(package: metadata.Distribution) -> list[str]:
    points = package.entry_points.select(group="plugrad")
    return sorted({re.split(r"[.:\s]", point.value)[0] for point in points})


def _differing_file(package: metadata.Distribution, source: Path) -> Path | None:
    """A file of the source that has changed since the package was copied from it."""
    tracked = [f"/{name}" for name in _tracked(source, ".")]
    for file in package.files or ():
        if file.suffix == ".pyc" or file.parts[0].endswith(".dist-info"):
            continue
        twins = [source / name[1:] for name in tracked if name.endswith(f"/{file}")]
        with suppress(OSError):
            if twins and all(twin.read_bytes() != file.read_binary() for twin in twins):
                return twins[0]
    return None
