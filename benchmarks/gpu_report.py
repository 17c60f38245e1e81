"""Check a device and time the model blocks beside PyTorch, in a bounded time, into one file.

It needs no network, and runs this checkout whether or not that is installed. The exit status is 0
if every step finished and passed, 1 if not, and 2 if the device does not open.
"""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from time import monotonic, strftime
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 500
GRACE = 10
"""The seconds that a step has to report after it is told to stop."""

_LIBRARIES = re.compile(r"numpy|scipy|torch|pyopencl|cupy.*|cuda-.*|nvidia-(cuda|cublas|cudnn).*")
_MOST_FAILURES = 300


class Outcome(NamedTuple):
    """Of a step. `status` is None if it ran out of time."""

    status: int | None
    output: str
    log: str


class Report:
    """The file, and the steps that fill it. It is up to date whenever the run is cut off."""

    def __init__(self, path: Path, seconds: float, scratch: Path) -> None:
        self._path, self._scratch = path, scratch
        self._seconds, self._end = seconds, monotonic() + seconds
        self._environment = {**os.environ, "PYTHONPATH": _search_path(scratch)}
        path.write_text("", "utf-8")

    def write(self, *paragraphs: str) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(f"{text.strip()}\n\n" for text in paragraphs if text.strip())

    def run(self, title: str, share: float, *arguments: str, live: str = "stderr") -> Outcome:
        """Runs Python for at most that share of the whole time.

        Meanwhile its stream `live` goes straight to the file, and is taken out again at the end.
        """
        self.write(f"## {title}")
        print(f"{title}...", flush=True)
        start, mark = monotonic(), self._path.stat().st_size
        limit = max(min(share * self._seconds, self._end - start), 0)
        with self._path.open("a+b") as file, tempfile.TemporaryFile() as other:
            streams = (file, other) if live == "stdout" else (other, file)
            process = subprocess.Popen(
                [sys.executable, *arguments],
                stdout=streams[0],
                stderr=streams[1],
                cwd=self._scratch,
                env=self._environment,
                start_new_session=True,
            )
            status = _wait(process, limit)
            file.seek(mark)
            other.seek(0)
            output, log = (each.read().decode(errors="replace") for each in streams)
            file.truncate(mark)
        stopped = f"**Did not finish:** it was stopped at its limit of {limit:.0f} s."
        self.write(stopped if status is None else f"It took {monotonic() - start:.0f} s.")
        return Outcome(status, output, log)


def _search_path(scratch: Path) -> str:
    """The checkout's packages, and a record of its entry points, as an installer would leave."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    entries = [f"{k} = {v}\n" for k, v in project["project"]["entry-points"]["plugrad"].items()]
    (record := scratch / "plugrad-0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: plugrad\nVersion: 0\n")
    (record / "entry_points.txt").write_text("".join(["[plugrad]\n", *entries]))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [scratch, *((ROOT / each).parent for each in packages), *map(Path, inherited)]
    return os.pathsep.join(str(each.resolve()) for each in folders)


def _wait(process: "subprocess.Popen[bytes]", limit: float) -> int | None:
    """Its exit status, or None after `limit` seconds. No process of its group is left."""
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # One that hangs in the driver cannot be killed.
            process.wait(1)


def _quoted(text: str) -> str:
    return "\n".join(["~~~~", text.strip(), "~~~~"]) if text.strip() else ""


def _parsed(outcome: Outcome) -> Any:
    with suppress(ValueError):
        return json.loads(outcome.output)
    return None


def _output_of(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, cwd=ROOT, text=True, timeout=5, stderr=subprocess.DEVNULL
        ).strip()
    return "unknown"


def describe(report: Report, name: str) -> str | None:
    """Writes down the machine. It gives the device's full name, or None if that does not open."""
    names = {str(each.metadata["Name"]).lower(): each.version for each in metadata.distributions()}
    found = [f"{each} {names[each]}" for each in sorted(names) if _LIBRARIES.fullmatch(each)]
    query = "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"
    report.write(
        f"# plugrad on {name}",
        f"- Date: {strftime('%Y-%m-%d %H:%M %Z')}\n"
        f"- Commit: {_output_of('git', 'describe', '--always', '--dirty')}\n"
        f"- Machine: {platform.platform()}, {_cores()} cores\n"
        f"- NVIDIA's cards: {'; '.join(_output_of('nvidia-smi', *query).splitlines())}\n"
        f"- Versions: {', '.join([f'Python {platform.python_version()}', *found])}",
    )
    outcome = report.run("Device", 0.15, "-m", "plugrad", "devices", "--json")
    listed = _parsed(outcome) or []
    device = next((each for each in listed if name in (each["name"], each["backend"])), None)
    if device and device["available"]:
        report.write("{name} is {hardware}, under {driver}.".format_map(device))
        return str(device["name"])
    others = "; ".join(f"{each['name']}: {each['reason'] or 'available'}" for each in listed)
    why = device["reason"] if device else others or outcome.log[-4000:]
    report.write(f"**{name} does not open**, so nothing was run.", _quoted(why))
    return None


def check(report: Report, title: str, share: float, options: Sequence[str]) -> bool:
    outcome = report.run(title, share, "-m", "plugrad", "check", "--json", *options)
    if (result := _parsed(outcome)) is None:
        report.write("**It gave no report.** Its last lines:", _quoted(outcome.log[-8000:]))
        return False
    report.write(f"Cases: {', '.join(f'{n} {status}' for status, n in result['counts'].items())}.")
    if stopped := result["stopped"]:
        progress = re.findall(r"(?m)^\[(\d+)/(\d+)\]", outcome.log)
        done = "{} of {} ops".format(*progress[-1]) if progress else "No op"
        running = ", ".join(f"`{row['id']}`" for row in stopped["running"]) or "no case"
        report.write(f"{done} had finished. Still running: {running}.")
    failed = [row for row in result["cases"] if row["status"] == "failed"]
    ops = ", ".join(dict.fromkeys(row["id"].partition("/")[0] for row in failed))
    lines = [f"{row['id']}\n  {row['message']:.1000}\n  {row['command']}" for row in failed]
    if failed:
        report.write(f"**Failed:** {ops}. Up to {_MOST_FAILURES} of the cases follow.")
        report.write(_quoted("\n".join(lines[:_MOST_FAILURES])))
    return outcome.status == 0


def time_blocks(report: Report, device: str, blocks: Sequence[str]) -> bool:
    script = str(ROOT / "benchmarks" / "peer_device.py")
    outcome = report.run("Model blocks", 0.35, script, device, *blocks, live="stdout")
    report.write(outcome.output, _quoted(outcome.log[-4000:]) if outcome.status else "")
    return outcome.status == 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", help="by default the first GPU of cuda")
    add("--out", type=Path, default=Path("gpu-report.md"), metavar="FILE")
    add("--seconds", type=float, default=SECONDS, help="the time for all steps together")
    add("--jobs", type=int, default=min(_cores(), 16), help="the processes of a check")
    add("--op", action="append", default=[], metavar="NAME", help="check only this op")
    add("--block", action="append", default=[], metavar="NAME", help="time only this workload")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # The running step must end too.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            report = Report(args.out, args.seconds, Path(scratch))
        except OSError as error:
            parser.error(f"cannot write the report: {error}")
        if (device := describe(report, args.device)) is None:
            print(f"{args.device} does not open. See {args.out}.")
            return 2
        options = [f"--device={device}", f"--jobs={args.jobs}", *(f"--op={op}" for op in args.op)]
        # The whole check comes last, and has whatever time is left.
        passed = [
            check(report, "Quick check", 0.25, [*options, "--quick"]),
            time_blocks(report, device, args.block),
            check(report, "Whole check", 1, options),
        ]
    verdict = "Every step finished and passed." if all(passed) else "A step failed, or was stopped."
    report.write("## Result", verdict)
    print(f"{verdict} See {args.out}.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
