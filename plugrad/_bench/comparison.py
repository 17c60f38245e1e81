"""Matches the cases of two runs, and says what differs between the runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from plugrad._bench import judge
from plugrad._bench.facts import Facts, Rates, rates
from plugrad._bench.storage import NO_COMMIT, NOTES_SUFFIX, Outcome, Run
from plugrad._bench.suite.cases import Case

_UNKNOWN = "not recorded"


class Side(NamedTuple):
    """A case in one run, and the figure that stands for it."""

    case: Case
    value: float
    facts: Facts | None
    rates: Rates
    rounds: int

    @property
    def route(self) -> str:
        return "host" if self.case.on_host else self.facts.route if self.facts else ""


@dataclass(frozen=True)
class Row:
    """A case that both runs measured."""

    before: Side
    after: Side
    ratio: judge.Ratio

    @property
    def case(self) -> Case:
        return self.after.case

    @property
    def facts(self) -> Facts:
        return self.after.facts or self.before.facts or Facts()


class Condition(NamedTuple):
    """Something that the runs were measured on, and its value in each."""

    subject: str
    before: str
    after: str

    @property
    def differs(self) -> bool:
        return self.before != self.after


@dataclass
class Section:
    """One device of the baseline, beside one of the other run. Only a `judged` one can fail."""

    before: str
    after: str
    judged: bool
    rows: list[Row] = field(default_factory=list)


@dataclass
class Comparison:
    """`missing` and `failed` count against the later run. The other lists do not."""

    baseline: Run
    other: Run
    sections: list[Section] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    ambiguous: bool = False
    """Whether another comparison of the same report has the same names."""

    @property
    def judged(self) -> list[Row]:
        return [row for section in self.sections if section.judged for row in section.rows]

    def conditions(self, sections: Sequence[Section] | None = None) -> list[Condition]:
        """All that is known of what each run was measured on."""
        a, b = self.baseline, self.other
        table = [("commit", str(a.commit), str(b.commit))]
        old, new = a.machine_in_words, b.machine_in_words
        table += [(key, old.get(key, "none"), new.get(key, "none")) for key in {**old, **new}]
        for section, key in product(sections or self.sections, ("hardware", "driver")):
            devices = " / ".join(dict.fromkeys((section.before, section.after)))
            old, new = a.devices.get(section.before, {}), b.devices.get(section.after, {})
            table.append((f"{devices} {key}", old.get(key, _UNKNOWN), new.get(key, _UNKNOWN)))
        for name in sorted({*a.plugins, *b.plugins}):
            table.append((name, _version(a, name), _version(b, name)))
        for name in sorted({*a.commits, *b.commits} - ({a.repository} & {b.repository})):
            table.append((f"{name} commit", *(str(r.commits.get(name, _UNKNOWN)) for r in (a, b))))  # type: ignore[arg-type]
        return [Condition(*line) for line in table]

    def names(self, section: Section | None = None) -> tuple[str, str]:
        """What to call the two sides: the first two things that differ, or else their paths."""
        sections = [section] if section else self.sections
        differences = [each for each in self._differences(sections) if each[0] != each[1]][:2]
        if not differences:
            others = (c for c in self.conditions(sections) if c.differs and _is_known(c))
            differences = [(f"{c.subject} {c.before}", f"{c.subject} {c.after}") for c in others][
                :1
            ]
        labels = self.baseline.label, self.other.label
        if not differences:
            return labels if labels[0] != labels[1] else (labels[0], f"{labels[1]} again")
        before, after = (", ".join(side) for side in zip(*differences, strict=True))
        return before, f"{after} ({labels[1]})" if self.ambiguous else after

    def _differences(self, sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
        a, b = self.baseline, self.other
        if all(s.before != s.after for s in sections):
            yield _listed(s.before for s in sections), _listed(s.after for s in sections)
        yield a.machine["machine"], b.machine["machine"]
        if NO_COMMIT not in (a.commit.hash, b.commit.hash):
            if a.repository and b.repository and a.repository != b.repository:
                yield f"{a.repository} {a.commit}", f"{b.repository} {b.commit}"
            else:
                yield str(a.commit), str(b.commit)
        for device in (s.after for s in sections if s.before == s.after):
            old, new = (run.devices.get(device, {}).get("driver") for run in (a, b))
            if old and new:
                yield old, new
        for name in sorted({*a.plugins} & {*b.plugins}):
            yield f"{name} {a.plugins[name]}", f"{name} {b.plugins[name]}"


def _listed(names: Iterator[str]) -> str:
    return " and ".join(dict.fromkeys(names))


def _is_known(condition: Condition) -> bool:
    return not {_UNKNOWN, "unknown"} & {condition.before, condition.after}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _version(run: Run, plugin: str) -> str:
    return run.plugins.get(plugin, "not installed" if run.plugins else _UNKNOWN)


def compare(baseline: Run, other: Run, *, in_turns: bool = False) -> Comparison:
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
        matched = [*_match(result, section, old[section.before], new[section.after])]
        section.rows = _rows(baseline, other, matched, in_turns)
    result.sections = [section for section in sections if section.rows]
    result.failed = [*_failures(other)]
    result.uncompared += _earlier_failures(baseline, other)
    result.remarks += _never_measured(baseline, other)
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
) -> Iterator[tuple[Case, Case]]:
    for work, before in old.items():
        was, after = result.baseline.outcomes[before], new.get(work)
        now = result.other.outcomes[after] if after else Outcome("skipped")
        if was.status != "measured" or now.status == "failed":
            continue
        if after is None or now.status == "skipped":
            if section.judged:
                reason = f": {now.reason}" if now.reason else ""
                lost = replace(work, device=section.after)
                result.missing.append(f"{describe(lost, was.facts)}{reason}")
        elif was.version != now.version:
            result.uncompared.append(f"{describe(after, now.facts)}: its arguments have changed")
        else:
            yield before, after
    fresh = [case for work, case in new.items() if work not in old]
    if fresh and section.judged:
        subjects = ", ".join(dict.fromkeys(case.subject for case in fresh))
        result.remarks.append(f"{counted(len(fresh), 'new case')} on {section.after}: {subjects}")


def _rows(a: Run, b: Run, matched: Sequence[tuple[Case, Case]], in_turns: bool) -> list[Row]:
    # Another machine has another pace at its best, which is no noise.
    calm = [1.0 if a.machine == b.machine else _best_pace(run) for run in (a, b)]

    def scaled(outcome: Outcome, best: float) -> Outcome:
        return replace(outcome, paces=tuple(pace / best for pace in outcome.paces))

    def side(run: Run, case: Case, value: float) -> Side:
        outcome, peaks = run.outcomes[case], run.peaks.get(case.device)
        facts = outcome.facts if case.unit == "seconds" else None
        found = rates(facts, value, case.dtype, peaks)
        return Side(case, value, outcome.facts, found, len(outcome.rounds))

    pairs = [
        judge.Pair(scaled(a.outcomes[old], calm[0]), scaled(b.outcomes[new], calm[1]), new.unit)
        for old, new in matched
    ]
    return [
        Row(side(a, old, ratio.old), side(b, new, ratio.new), ratio)
        for (old, new), ratio in zip(matched, judge.ratios(pairs, in_turns=in_turns), strict=True)
    ]


def _best_pace(run: Run) -> float:
    return min((pace for outcome in run.outcomes.values() for pace in outcome.paces), default=1.0)


def title(case: Case, facts: Facts | None) -> str:
    """The case in words, without its device, and without a size that only abbreviates `facts`."""
    if facts and facts.shapes and "~" in case.size:
        return " ".join(replace(case, size="").title.split())
    return case.title


def describe(case: Case, facts: Facts | None) -> str:
    """All that tells a case from the others, on one line."""
    text = str(case).replace(case.title, title(case, facts), 1)
    if facts and facts.arguments:
        text += f" ({facts.arguments})"
    if facts and facts.models:
        text += f", a call of {' and '.join(facts.models)}"
    return text


def _never_measured(baseline: Run, other: Run) -> Iterator[str]:
    """What the other run skipped, unless it counts as missing."""
    known = {case.work for case, each in baseline.outcomes.items() if each.status == "measured"}
    for case, outcome in other.outcomes.items():
        if outcome.status == "skipped" and outcome.reason and case.work not in known:
            yield f"skipped: {case}: {outcome.reason}"


def _failures(run: Run) -> Iterator[str]:
    for case, outcome in run.outcomes.items():
        if outcome.status == "failed":
            what = describe(case, outcome.facts)
            yield f"{what}: {cause(outcome.reason)}" if outcome.reason else what


def _earlier_failures(baseline: Run, other: Run) -> Iterator[str]:
    """What failed in the baseline, unless it is named for failing in the other run too."""
    later = {(case.device, case.work): outcome for case, outcome in other.outcomes.items()}
    for case, was in baseline.outcomes.items():
        now = later.get((case.device, case.work), Outcome("skipped"))
        if was.status == "failed" and now.status != "failed":
            yield f"{describe(case, now.facts)}: it failed in the baseline: {cause(was.reason)}"


def cause(output: str) -> str:
    """The line of a failed benchmark's output that says why: an exception's, or else the last."""
    lines = [line for line in output.splitlines() if line.strip()] or [""]
    frames = [at for at, line in enumerate(lines) if line.startswith("  ")]
    return lines[min(frames[-1] + 1, len(lines) - 1) if frames else -1].strip()
