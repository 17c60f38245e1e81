"""Compare the work tree with a base commit, and fail if a case is slower, fails or is missing.

python benchmarks/check.py [--base REV] [--op NAME] [--device NAME] [--full] [--limit RATIO]
"""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib import metadata
from pathlib import Path

from plugrad._bench import contest, report
from plugrad._bench.commits import Commit, find_commit
from plugrad._bench.comparison import cause
from plugrad._bench.session import Record, Session
from plugrad._cli._output import print_table
from plugrad_core.types.errors import NotFoundError, PlugradError

ROOT = Path(__file__).resolve().parents[1]


def git(*arguments: str | Path) -> str:
    done = subprocess.run(["git", "-C", ROOT, *arguments], stdout=subprocess.PIPE, check=True)
    return done.stdout.decode(errors="replace")


def copy_commit(commit: Commit, target: Path) -> None:
    archive = target.with_suffix(".zip")
    git("archive", "--output", archive, commit.hash)
    shutil.unpack_archive(archive, target)


def copy_work_tree(target: Path) -> None:
    for name in git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def install(source: Path) -> Path:
    """A folder with the source's plugrad, and those of its plugins that are installed here."""
    installed = {package.name for package in metadata.distributions()}
    projects = [source] + [
        file.parent
        for file in source.glob("plugins/*/pyproject.toml")
        if tomllib.loads(file.read_text("utf-8"))["project"]["name"] in installed
    ]
    target = source.with_name(f"{source.name}-packages")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    command += ["--no-build-isolation"] if importlib.util.find_spec("hatchling") else []
    subprocess.run([*command, "--no-deps", "--target", target, *projects], check=True)
    return target


def words_changed(base: Commit) -> set[str]:
    """Words on or beside the changed lines of ops, kernels and plugins."""
    diff = git("diff", "--unified=1", base.hash, "--", "ops", "devices", "plugins")
    words = set(re.findall(r"\w+", diff))
    # The kernel or rule of LogSoftmax is likely called log_softmax, or _log_softmax_gradient.
    names = (name.removesuffix("_gradient") for name in re.findall(r"\bdef (\w+)", diff))
    return words | {name.title().replace("_", "") for name in names}


def pair_up(base: Session, work: Session) -> list[contest.Pair]:
    """Each case of the work tree's that the base has too, whether or not either falls back."""
    old = {(record.case.device, record.case.work): record for record in base.records}
    return [
        contest.Pair(old[key], record)
        for record in work.records
        if (key := (record.case.device, record.case.work)) in old
    ]


def judge(pairs: list[contest.Pair], work: Session, limit: float) -> list[str]:
    """Prints the table and the remarks, and returns the alarms."""
    rows, alarms, remarks = [], [], []
    for pair in pairs:
        old, new = pair
        if old.status == "measured" and new.status == "skipped":
            alarms.append(f"MISSING {new.case}: {new.reason}")
        elif old.status == "failed":
            remarks.append(f"Note: failed in the base: {old.case}: {cause(old.reason)}")
        elif pair.measured and old.entry["version"] != new.entry["version"]:
            remarks.append(f"Note: not compared, since its arguments have changed: {new.case}")
        elif pair.measured:
            times = [report.best(record.case, record.rounds) for record in pair]
            best, paired = map(report.number, pair.ratios())
            rows.append([new.case.title, new.case.device, *times, best, paired, len(new.rounds)])
            figures = f"{times[0]} to {times[1]}, best ratio {best}, median ratio {paired}"
            if pair.is_slower(limit):
                word = "LARGER" if new.case.unit == "bytes" else "SLOWER"
                alarms.append(f"{word} {new.case}: {figures}")
            elif pair.is_suspect(limit):
                remarks.append(f"Note: too noisy to judge: {new.case}: {figures}")
    print_table(["case", "device", "base", "work tree", "best", "median", "rounds"], rows)
    print(*remarks, sep="\n")
    alarms += [f"FAILED {r.case}: {cause(r.reason)}" for r in work.records if r.status == "failed"]
    return alarms if rows else [*alarms, "No case was measured in both."]


def check(args: argparse.Namespace, scratch: Path) -> int:
    commit, head = find_commit(ROOT, args.base), find_commit(ROOT, "HEAD")
    if commit is None or head is None:
        raise NotFoundError(f"{args.base!r} is no commit of this repository.")
    out = ROOT / ".asv" / "check" / time.strftime("%Y%m%d-%H%M%S")
    copy_commit(commit, scratch / "base")
    copy_work_tree(scratch / "work")
    head = head._replace(modified=bool(git("status", "--porcelain")))
    base = Session(out / "base", commit, packages=install(scratch / "base"))
    work = Session(out / "work", head, packages=install(scratch / "work"))

    choice = {"full": args.full, "patterns": args.bench, "also": words_changed(commit)}
    base.discover(args.device, args.op, **choice)  # It may well lack a new op or device.
    problems = work.discover(args.device, args.op, **choice)
    # Whatever the base has is asked of the work tree too, so that what has gone is noticed.
    work.adopt(base.records)
    pairs = pair_up(base, work)

    def measure(record: Record, number: int) -> None:
        side = base if any(record is each for each in base.records) else work
        label = "base" if side is base else "work"
        print(f"[round {number + 1}, {label}] {record.case} ", end="", file=sys.stderr, flush=True)
        side.measure(record)
        measured = record.status == "measured"
        latest = report.best(record.case, record.rounds[-1:]) if measured else record.status
        print(latest, file=sys.stderr)

    contest.compare_in_turns(pairs, measure, args.limit)
    for record in work.records:
        if record.status == "waiting":  # It is new, and has only to work.
            measure(record, 0)
    for side in (base, work):
        if side.records:
            side.save(finished=True)
    alarms = problems + judge(pairs, work, args.limit)
    print(*alarms or [f"Nothing is over {args.limit} times {args.base}."], sep="\n")
    print(f"The results are in {out}.")
    return 2 if problems else int(bool(alarms))


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    add = parser.add_argument
    add("--base", default="HEAD", metavar="REV", help="the commit to compare with (HEAD)")
    add("--op", action="append", default=[], metavar="NAME", help="only this op")
    add("--device", action="append", default=[], metavar="NAME", help="only this device")
    add("--bench", action="append", default=[], metavar="REGEX", help="only matching names")
    add("--full", action="store_true", help="every op and workload")
    add("--limit", type=float, default=1.2, metavar="RATIO", help="the slowdown allowed (1.2)")
    args = parser.parse_args()
    if not 1 <= args.limit < float("inf"):
        parser.error("--limit is a ratio of 1 or more, such as 1.2")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return check(args, Path(scratch))
    except (PlugradError, subprocess.CalledProcessError) as error:
        print(f"bench-check: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
