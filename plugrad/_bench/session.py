"""Runs the suite a case at a time, and stores each result as it comes, in asv's format."""

import math
import os
import re
import secrets
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from plugrad._bench import storage
from plugrad._bench.commits import Origin
from plugrad._bench.facts import Facts, Peaks
from plugrad._bench.suite.cases import Case, parse
from plugrad._bench.suite.functions import FALLS_BACK
from plugrad._bench.workers import Worker
from plugrad_core.types.errors import FailedPreconditionError, InvalidArgumentError

try:
    from asv import machine, results, runner  # type: ignore[import-untyped]
except ImportError as error:
    raise FailedPreconditionError(
        f"Running benchmarks needs asv ({error}). Install plugrad's `bench` extra, as in "
        '`pip install "./plugrad[bench]"`.'
    ) from error

_CASE_SECONDS, _MODEL_SECONDS = 180, 1800


@dataclass
class Record:
    """What a case has given so far: each round's samples, or the reason that it gave none.

    `source` is a file with the arguments of a user's shape or model, and `models` as in `Facts`.
    `paces` says how slow the machine itself was in each round.
    """

    case: Case
    entry: dict[str, Any]
    status: str = "waiting"  # Or "measured", "skipped" or "failed".
    rounds: list[list[float]] = field(default_factory=list)
    reason: str = ""
    facts: Facts | None = None
    source: str = ""
    models: Mapping[str, int] = field(default_factory=dict)
    paces: list[float] = field(default_factory=list)


class Session:
    """One run of one installation of plugrad. It gets a results file of its own in `out`.

    `packages` is a folder whose packages are measured in place of the installed ones.
    """

    def __init__(
        self, out: Path, origin: Origin, name: str | None = None, packages: Path | None = None
    ) -> None:
        self.records: list[Record] = []
        self.peaks: dict[str, Peaks] = {}
        self.suppliers: list[str] = []  # The packages whose devices or ops were chosen.
        self.refusals: list[str] = []  # What was asked for, and has no case.
        self._out = out
        self._listed = storage.read_benchmarks(out)
        search = [packages, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        path = os.pathsep.join(os.path.abspath(each) for each in search if each)
        self._variables = {"PYTHONPATH": path} if path else {}
        self._worker: Worker | None = None
        self._served: set[str] = set()  # The cases that the worker has run.
        self._process, self._scratch = ExitStack(), tempfile.mkdtemp(prefix="plugrad-bench-")
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        weakref.finalize(self, self._process.close)
        self._next_save = 0.0

        about = machine.Machine.get_defaults()
        about["machine"] = re.sub(r"[^\w.-]|^\.", "_", name or about["machine"] or "unnamed")
        self._machine = about
        self._installed: dict[str, Any] = {}
        self.file_under(origin)

    def file_under(self, origin: Origin) -> None:
        """Say which commit is measured. It may change until the first case is."""
        self.origin, about, commit = origin, self._machine, origin.commit
        python = "{}.{}".format(*sys.version_info)
        # The time and the token keep this run from writing over any other.
        run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        self._results = results.Results(
            {**about, "python": python}, {}, commit.hash, commit.date, python, run, {}
        )
        self._relative = results.get_filename(about["machine"], commit.hash, run)
        self.path: Path = self._out / self._relative

    def close(self) -> None:
        """Ends the process that measures. A later case starts another."""
        self._process.close()
        self._worker = None
        self._served.clear()

    def _ask(self, action: str, timeout: float, **arguments: Any) -> tuple[Any, str]:
        """After a failure the device may be in any state, so its process ends."""
        if self._worker is None:
            self._worker = self._process.enter_context(closing(Worker(self._variables)))
        answer, output = self._worker.ask(action, timeout, **arguments)
        if answer is None:
            self.close()
        return answer, output

    def discover(
        self,
        devices: Collection[str] = (),
        ops: Collection[str] = (),
        *,
        full: bool = False,
        patterns: Collection[str] = (),
        also: Collection[str] = (),
        kernels: bool = False,
        dtypes: Collection[str] = (),
        shapes: Collection[str] = (),
        attrs: Collection[str] = (),
        models: Collection[str] = (),
    ) -> list[str]:
        """Fill `records`. Returns a message for each bad choice, and each broken plugin."""
        try:
            wanted = [re.compile(pattern) for pattern in patterns or [""]]
        except re.error as error:
            raise InvalidArgumentError(f"{error.pattern!r} is no regex: {error}.") from error
        lists = {"devices": devices, "ops": ops, "also": also, "dtypes": dtypes}
        lists |= {"shapes": shapes, "attrs": attrs, "models": models}
        asked: dict[str, Any] = {name: [*values] for name, values in lists.items()}
        asked |= {"full": full, "kernels": kernels, "folder": self._scratch}
        answer, output = self._ask("list", _MODEL_SECONDS, **asked)
        self.close()
        if answer is None:
            raise FailedPreconditionError(f"The benchmarks cannot be listed:\n{output}")
        self._installed, found = answer["installed"], answer["cases"]
        self.suppliers = answer["suppliers"]
        self.records = [
            Record(
                case,
                storage.list_entry(case, each["version"], each["about"]),
                source=each["source"],
                models=each["models"],
            )
            for each in found
            if (case := parse(each["name"])) and any(p.search(case.name) for p in wanted)
        ]
        self.refusals = list(answer["problems"]) + [
            f"No benchmark matches --bench '{pattern}'. Without --full or --op, only common ops "
            "have any."
            for pattern in patterns
            if found and not any(re.search(pattern, each["name"]) for each in found)
        ]
        return [*self.refusals]

    def adopt(self, others: Collection[Record]) -> None:
        """Add the cases of another installation that this one did not list."""
        known = {(record.case.device, record.case.work) for record in self.records}
        self.records += [
            Record(other.case, other.entry, source=other.source, models=other.models)
            for other in others
            if (other.case.device, other.case.work) not in known
        ]

    def measure(self, record: Record) -> None:
        """Add a round, in a process that has not run the case. One that fails or skips stays so."""
        if record.status in ("skipped", "failed"):
            return
        answer, output = self._run(record)
        if answer == {"skipped": FALLS_BACK} and not record.rounds:
            # Only running it shows that an op's decomposition or gradient leaves the device.
            case = record.case = replace(record.case, on_host=True)
            record.entry = {**record.entry, "name": case.name, "pretty_name": str(case)}
            answer, output = self._run(record)
        result: tuple[Any, ...]
        if answer is None:
            record.status, record.reason, result = "failed", output[-4000:], (None, None, None)
        elif "skipped" in answer:
            record.status, record.reason = "skipped", answer["skipped"]
            result = (math.nan, None, None)
        else:
            record.status = "measured"
            record.rounds.append(answer["samples"])
            record.paces += [answer["pace"]] * (record.case.unit == "seconds")
            result = (True, [sample for each in record.rounds for sample in each], 1)
            if answer["facts"]:
                record.facts = Facts.from_json({**answer["facts"], "models": record.models})
        self._results.add_result(
            record.entry,
            runner.BenchmarkResult(*([each] for each in result), 0, "", None),
            record_samples=True,
        )
        if (start := time.perf_counter()) >= self._next_save:
            self.save(finished=False)
            # A file with thousands of cases takes longer to write than a case to measure.
            self._next_save = start + 10 * (time.perf_counter() - start)

    def _run(self, record: Record) -> tuple[Any, str]:
        case = record.case
        if case.is_once or case.name in self._served:
            self.close()
        self._served.add(case.name)
        asked = {"name": case.name, "source": record.source, "observes": not record.rounds}
        answer = self._ask("measure", _MODEL_SECONDS if record.source else _CASE_SECONDS, **asked)
        if case.is_once:
            self.close()
        return answer

    def measure_peaks(self) -> list[str]:
        """Measure the limits that the results so far need, and keep the best of every call.

        Returns a message for each device on which that fails.
        """
        needed: dict[str, set[str]] = {}
        for record in self.records:
            if (facts := record.facts) and facts.bytes and facts.route != "host":
                dtypes = needed.setdefault(record.case.device, set())
                dtypes.update([record.case.dtype] if facts.flops else [])
        failures = []
        for device, dtypes in needed.items():
            answer, output = self._ask("peaks", _MODEL_SECONDS, device=device, dtypes=[*dtypes])
            if answer is None:
                failures.append(f"The limits of {device} cannot be measured:\n{output[-2000:]}")
            else:
                self._raise_peaks(device, Peaks.from_json(answer))
        for record in self.records:  # A kernel may beat the probes, and then they found no limit.
            device, dtype, facts = record.case.device, record.case.dtype, record.facts
            is_probed = dtype in self.peaks.get(device, Peaks()).flops
            if is_probed and facts and facts.flops and facts.route == "native":
                rate = facts.flops / min(map(min, record.rounds))
                self._raise_peaks(device, Peaks({dtype: rate}))
        return failures

    def _raise_peaks(self, device: str, peaks: Peaks) -> None:
        self.peaks[device] = self.peaks.get(device, Peaks()).best(peaks)

    def save(self, *, finished: bool) -> None:
        done = [record for record in self.records if record.status != "waiting"]
        notes = {
            "format": storage.NOTES_FORMAT,
            "finished": finished,
            "refusals": self.refusals,
            "modified": self.origin.commit.modified,
            "repository": self.origin.repository,
            "commits": {name: each._asdict() for name, each in self.origin.packages.items()},
            **self._installed,
            "peaks": {device: asdict(peaks) for device, peaks in self.peaks.items()},
            "cases": {
                record.case.name: {
                    "rounds": [*map(len, record.rounds)],
                    "paces": record.paces,
                    "reason": record.reason,
                    "facts": record.facts and asdict(record.facts),
                }
                for record in done
            },
        }
        if any(self._listed.get(record.case.name) != record.entry for record in done):
            self._listed = storage.read_benchmarks(self._out)  # Another run may have added to it.
            self._listed.update({record.case.name: record.entry for record in done})
            storage.write_benchmarks(self._out, self._listed)
        if not (description := self.path.with_name("machine.json")).exists():
            storage.write_json(description, {**self._machine, "version": 1})
        with tempfile.TemporaryDirectory() as folder:  # asv's own writing is not atomic.
            self._results.save(folder)
            data = storage.read_json(Path(folder, self._relative))
        # asv graphs this column. Its own median rises on a busy machine, and hides a slowdown.
        column = data["result_columns"].index("result")
        for record in done:
            if record.status == "measured":
                data["results"][record.case.name][column] = [min(map(min, record.rounds))]
        beside = self.path.with_suffix(storage.NOTES_SUFFIX)
        try:
            storage.write_json(beside, notes)
            storage.write_json(self.path, data)
        finally:
            if not self.path.exists():  # Notes alone would be taken for results that were lost.
                beside.unlink(missing_ok=True)
