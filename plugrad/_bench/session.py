"""Runs the suite through asv, a case at a time, and stores each result as it comes."""

import json
import math
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from plugrad._bench import storage, suite
from plugrad._bench.commits import Commit
from plugrad._bench.facts import Facts, Peaks
from plugrad._bench.suite.cases import Case, parse
from plugrad._bench.suite.functions import FALLS_BACK, REQUEST_VARIABLE
from plugrad_core.types.errors import FailedPreconditionError, InvalidArgumentError

try:
    from asv import (  # type: ignore[import-untyped]
        benchmarks,
        config,
        environment,
        machine,
        results,
        runner,
        util,
    )
except ImportError as error:
    raise FailedPreconditionError(
        f"Running benchmarks needs asv ({error}). Install plugrad's `bench` extra, as in "
        '`pip install "./plugrad[bench]"`.'
    ) from error


@dataclass
class Record:
    """What a case has given so far: each round's samples, or the reason that it gave none."""

    case: Case
    entry: dict[str, Any]
    status: str = "waiting"  # Or "measured", "skipped" or "failed".
    rounds: list[list[float]] = field(default_factory=list)
    reason: str = ""
    facts: Facts | None = None


class Session:
    """One run of one installation of plugrad. It gets a results file of its own in `out`.

    `packages` is a folder whose packages are measured in place of the installed ones.
    """

    def __init__(
        self, out: Path, commit: Commit, name: str | None = None, packages: Path | None = None
    ) -> None:
        self.records: list[Record] = []
        self.peaks: dict[str, Peaks] = {}
        self._out, self._commit = out, commit
        self._listed = storage.read_benchmarks(out)
        self._config = config.Config()
        self._config.benchmark_dir = str(Path(suite.__file__).parent)
        self._config.branches = []
        search = [packages, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        path = os.pathsep.join(os.path.abspath(each) for each in search if each)
        # asv takes PYTHONPATH's folders out of the search path, unless its own variable has them.
        self._variables = {"PYTHONPATH": path, "ASV_PYTHONPATH": path} if path else {}
        self._environment = self._make_environment(self._variables)

        about = machine.Machine.get_defaults()
        about["machine"] = re.sub(r"[^\w.-]|^\.", "_", name or about["machine"] or "unnamed")
        self._machine = about
        python = "{}.{}".format(*sys.version_info)
        # The time and the token keep this run from writing over any other.
        run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        self._results = results.Results(
            {**about, "python": python}, {}, commit.hash, commit.date, python, run, {}
        )
        self._relative = results.get_filename(about["machine"], commit.hash, run)
        self.path: Path = out / self._relative
        self._installed: dict[str, Any] = {}

    def _make_environment(self, variables: dict[str, str]) -> Any:
        tagged = {("nobuild", name): value for name, value in variables.items()}
        return environment.ExistingEnvironment(self._config, sys.executable, {}, tagged)

    def discover(
        self,
        devices: Collection[str] = (),
        ops: Collection[str] = (),
        *,
        full: bool = False,
        patterns: Collection[str] = (),
        also: Collection[str] = (),
    ) -> list[str]:
        """Fill `records`. Returns a message for each bad name or pattern, and broken plugin."""
        try:
            wanted = [re.compile(pattern) for pattern in patterns or [""]]
        except re.error as error:
            raise InvalidArgumentError(f"{error.pattern!r} is no regex: {error}.") from error
        asked = {"devices": [*devices], "ops": [*ops], "full": full, "also": [*also]}
        with tempfile.TemporaryDirectory() as folder:
            request = Path(folder, "request.json")
            request.write_text(json.dumps(asked), "utf-8")
            asking = self._make_environment({**self._variables, REQUEST_VARIABLE: str(request)})
            try:
                found = benchmarks.Benchmarks.discover(self._config, None, [asking], [None])
            except util.UserError as error:
                _pass_on_interruption(error)
                raise FailedPreconditionError(
                    "The benchmarks cannot be listed. asv's output, above, says why."
                ) from error
            self._installed = storage.read_json(request)
        self.records = [
            Record(case, entry)
            for name, entry in found.items()
            if (case := parse(name)) and any(pattern.search(name) for pattern in wanted)
        ]
        return list(self._installed.pop("problems")) + [
            f"No benchmark matches --bench '{pattern}'. Without --full or --op, only common ops "
            "have any."
            for pattern in patterns
            if found and not any(re.search(pattern, name) for name in found)
        ]

    def adopt(self, others: Collection[Record]) -> None:
        """Add the cases of another installation that this one did not list."""
        known = {(record.case.device, record.case.work) for record in self.records}
        self.records += [
            Record(other.case, other.entry)
            for other in others
            if (other.case.device, other.case.work) not in known
        ]

    def measure(self, record: Record) -> None:
        """Add a round, in a new process. A case that once fails or is skipped stays so."""
        if record.status in ("skipped", "failed"):
            return
        value, samples, output = self._run(record.entry)
        if f"skipped: {FALLS_BACK}" in output and not record.rounds:
            # Only running it shows that an op's decomposition or gradient leaves the device.
            case = record.case = replace(record.case, on_host=True)
            record.entry = {**record.entry, "name": case.name, "pretty_name": str(case)}
            value, samples, output = self._run(record.entry)
        if value is None:
            record.status, record.reason = "failed", output[-4000:]
        elif math.isnan(value):
            reasons = re.findall(r"^skipped: (.*)", output, re.MULTILINE)
            record.status, record.reason = "skipped", " ".join(reasons)
        else:
            record.status = "measured"
            record.rounds.append(samples or [value])
        every = [sample for each in record.rounds for sample in each]
        result = (True, every, 1) if record.status == "measured" else (value, None, None)
        self._results.add_result(
            record.entry,
            runner.BenchmarkResult(*([each] for each in result), 0, "", None),
            record_samples=True,
        )
        self.save(finished=False)

    def _run(self, entry: dict[str, Any]) -> tuple[float | None, list[float] | None, str]:
        name = entry["name"]
        try:
            done = runner.run_benchmarks(
                benchmarks.Benchmarks(self._config, [entry]),
                self._environment,
                extra_params={"rounds": 1},
                record_samples=True,
                launch_method="spawn",
            )
        except util.UserError as error:
            _pass_on_interruption(error)
            raise
        (value,), (samples,) = done.get_result_value(name, []), done.get_result_samples(name, [])
        output = done.stderr[name] or f"exit status {done.errcode[name]}"
        if done.errcode[name] == runner.JSON_ERROR_RETCODE:  # The process wrote no result.
            output = re.sub(r"asv: failed to parse benchmark result.*", "", output).strip()
            output = f"{output}\nits process exited early, with status 0 and no result".strip()
        return value, samples, output

    def save(self, *, finished: bool) -> None:
        done = [record for record in self.records if record.status != "waiting"]
        notes = {
            "format": storage.NOTES_FORMAT,
            "finished": finished,
            "modified": self._commit.modified,
            **self._installed,
            "peaks": {device: asdict(peaks) for device, peaks in self.peaks.items()},
            "cases": {
                record.case.name: {
                    "rounds": [*map(len, record.rounds)],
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
        beside = self.path.with_suffix(storage.NOTES_SUFFIX)
        try:
            storage.write_json(beside, notes)
            storage.write_json(self.path, data)
        finally:
            if not self.path.exists():  # Notes alone would be taken for results that were lost.
                beside.unlink(missing_ok=True)


def _pass_on_interruption(error: Exception) -> None:
    if isinstance(error.__context__, KeyboardInterrupt):  # asv turns it into an error of its own.
        raise KeyboardInterrupt from None
