"""Finds the git commit that results belong to, which asv needs to place them on its graphs."""

import json
import subprocess
import time
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import plugrad
from plugrad._bench.storage import NO_COMMIT


class Commit(NamedTuple):
    """`date` is in milliseconds, as asv has it. `modified` says that files differ from it."""

    hash: str
    date: int
    modified: bool = False


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def find_commit(folder: Path, revision: str) -> Commit | None:
    found = _git(
        folder, "log", "-1", "--format=%H %at", "--end-of-options", f"{revision}^{{commit}}", "--"
    )
    return Commit(found.split()[-2], 1000 * int(found.split()[-1])) if found else None


def installed_commit() -> Commit:
    """Known for a checkout, and for an install from a git URL."""
    folder = Path(plugrad.__file__).parent
    # A virtual environment may lie inside some other project's repository.
    if _git(folder, "ls-files", "__init__.py") and (head := find_commit(folder, "HEAD")):
        return head._replace(modified=bool(_git(folder, "status", "--porcelain", "-uno")))
    source = json.loads(metadata.distribution("plugrad").read_text("direct_url.json") or "{}")
    return Commit(source.get("vcs_info", {}).get("commit_id", NO_COMMIT), int(1000 * time.time()))
