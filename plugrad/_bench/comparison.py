"""Matches the cases of two runs, and gives each ratio with its uncertainty."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, NamedTuple

from plugrad._bench.storage import NOTES_SUFFIX, Outcome, Run
from plugrad._bench.suite.cases import Case

# The least that a figure is taken to be uncertain by, as a factor. Processes differ from each
# other by more than the samples within one do, so a single process, or sample, says little.
_LEAST_SPREAD = 1.02
_ONE_PROCESS_SPREAD = 1.1
_ONE_SAMPLE_SPREAD = 1.25


class Figure(NamedTuple):
    """A value, and the factor by which it may be off."""

    value: float
    spread: float


@dataclass(frozen=True)
class Row:
    """A case that both runs measured."""

    before: Case
    after: Case
    old: Figure
    new: Figure

    @property
    def ratio(self) -> float:
        return self.new.value / self.old.value

    @property
    def interval(self) -> tuple[float, float]:
        spread = self.old.spread * self.new.spread
        return self.ratio / spread, self.ratio * spread

    @property
    def change(self) -> Literal["worse", "better", ""]:
        """Empty if the noise can explain the ratio."""
        low, high = self.interval
        return "worse" if low > 1 else "better" if high < 1 else ""

    def exceeds(self, limit: float) -> bool:
        return self.ratio > limit and self.change == "worse"


@dataclass
class Section:
    """One device of the baseline, beside one of the other run. Only a `judged` one can fail."""

    before: str
    after: str
    judged: bool
    rows: list[Row] = field(default_factory=list)


@dataclass
class Comparison:
    """`missing` and `failed` count against the later run. `remarks` do not."""

    baseline: Run
    other: Run
    sections: list[Section] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def slower_than(self, limit: float) -> list[Row]:
        judged = (row for section in self.sections if section.judged for row in section.rows)
        return [row for row in judged if row.exceeds(limit)]

    def conditions(self) -> list[tuple[str, str, str]]:
        """What each run was measured on: a subject, and its value in each."""
        a, b = self.baseline, self.other
        table = [("commit", a.revision, b.revision)]
        old, new = a.machine_in_words, b.machine_in_words
        table += [(key, old.get(key, "none"), new.get(key, "none")) for key in {**old, **new}]
        for section, key in product(self.sections, ("hardware", "driver")):
            devices = " / ".join(dict.fromkeys((section.before, section.after)))
            old, new = a.devices.get(section.before, {}), b.devices.get(section.after, {})
            table.append((f"{devices} {key}", *(d.get(key, "not recorded") for d in (old, new))))  # type: ignore[arg-type]
        for name in sorted({*a.plugins, *b.plugins}):
            table.append((name, _version(a, name), _version(b, name)))
        return table


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _version(run: Run, plugin: str) -> str:
    return run.plugins.get(plugin, "not installed" if run.plugins else "not recorded")


def compare(baseline: Run, other: Run) -> Comparison:
    """Compares `other` with `baseline`, or if they are one run, its devices with its first."""
    result = Comparison(baseline, other)
    old, new = _by_device(baseline), _by_device(other)
    shared = [device for device in old if device in new]
    if baseline is other:
        first, *others = old
        sections = [Section(first, device, True) for device in others]
    else:
        sections = [Section(device, device, True) for device in shared]
        # A device that is slower than some other is no regression, unless that is all there is.
        gone, added = ([d for d in a if d not in b] for a, b in ((old, new), (new, old)))
        sections += [Section(a, b, not shared) for a, b in product(gone or shared[:1], added)]
        for device in gone if shared else ():
            if count := sum(
                baseline.outcomes[c].status == "measured" for c in old[device].values()
            ):
                result.missing.append(f"the device {device}, with {counted(count, 'result')}")
    for section in sections:
        _match(result, section, old[section.before], new[section.after])
    result.sections = [section for section in sections if section.rows]
    result.failed = [*_failures(other)]
    if baseline is not other:
        result.remarks += [f"failed in {baseline.label}: {each}" for each in _failures(baseline)]
    result.remarks += dict.fromkeys([*_caveats(baseline), *_caveats(other)])
    return result


def _caveats(run: Run) -> Iterator[str]:
    if run.unfinished:
        yield f"{run.label} has results of a run that was interrupted"
    if run.uneven:
        yield (
            f"{run.label} mixes runs with different plugins: only some had "
            f"{', '.join(run.uneven)}. Older results stand in for what the newest did not measure"
        )
    if count := sum(o.status == "measured" and not o.rounds for o in run.outcomes.values()):
        yield (
            f"{run.label} has {counted(count, 'result')} with no {NOTES_SUFFIX} notes, as from "
            "plain asv. There both sides are compared by medians, not by best samples"
        )


def _by_device(run: Run) -> dict[str, dict[Case, Case]]:
    """For each device, its cases by the work that they do. One that ran hides a skipped twin."""
    devices: dict[str, dict[Case, Case]] = {}
    for case in sorted(run.outcomes, key=lambda case: (case.device != "cpu", case)):
        cases = devices.setdefault(case.device, {})
        if case.work not in cases or run.outcomes[cases[case.work]].status == "skipped":
            cases[case.work] = case
    return devices


def _match(
    result: Comparison, section: Section, old: dict[Case, Case], new: dict[Case, Case]
) -> None:
    for work, before in old.items():
        was, after = result.baseline.outcomes[before], new.get(work)
        now = result.other.outcomes[after] if after else Outcome("skipped")
        if was.status != "measured" or now.status == "failed":
            continue
        if after is None or now.status == "skipped":
            if section.judged:
                reason = f": {now.reason}" if now.reason else ""
                result.missing.append(f"{work.title} on {section.after}{reason}")
        elif was.version != now.version:
            result.remarks.append(f"not compared, since its arguments have changed: {after}")
        else:
            best = bool(was.rounds and now.rounds)
            section.rows.append(Row(before, after, _figure(was, best), _figure(now, best)))
    fresh = [case for work, case in new.items() if work not in old]
    if fresh and section.judged:
        subjects = ", ".join(dict.fromkeys(case.subject for case in fresh))
        result.remarks.append(f"{counted(len(fresh), 'new case')} on {section.after}: {subjects}")


def _failures(run: Run) -> Iterator[str]:
    for case, outcome in run.outcomes.items():
        if outcome.status == "failed":
            yield f"{case}: {cause(outcome.reason)}" if outcome.reason else str(case)


def cause(output: str) -> str:
    """The line of a failed benchmark's output that says why: an exception's, or else the last."""
    lines = [line for line in output.splitlines() if line.strip()] or [""]
    frames = [at for at, line in enumerate(lines) if line.startswith("  ")]
    return lines[min(frames[-1] + 1, len(lines) - 1) if frames else -1].strip()


def _figure(outcome: Outcome, best: bool) -> Figure:
    """The best sample, since noise only adds time; or asv's median, if a run has no rounds."""
    if not best:
        if outcome.quartiles is None:
            return Figure(outcome.median, _ONE_SAMPLE_SPREAD)
        low, high = outcome.quartiles
        return Figure(outcome.median, max(math.sqrt(high / low), _ONE_PROCESS_SPREAD))
    bests = sorted(map(min, outcome.rounds))
    samples = sorted(min(outcome.rounds, key=min))
    if len(bests) == 1:
        least = _ONE_PROCESS_SPREAD if len(samples) > 1 else _ONE_SAMPLE_SPREAD
    else:
        least = max(bests[max(1, len(bests) // 4)] / bests[0], _LEAST_SPREAD)
    return Figure(bests[0], max(samples[len(samples) // 4] / bests[0], least))
