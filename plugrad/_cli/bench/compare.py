"""Set results of different commits, devices or machines beside the first."""

import argparse
from pathlib import Path

from plugrad._cli.bench import reporting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a folder or a file of results"
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help=about)
    reporting.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    with reporting.guard_files(args, args.results):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    from plugrad._bench import storage
    from plugrad._bench.comparison import compare
    from plugrad._bench.report import Report

    problems: list[str] = []
    first, *others = args.results
    runs = storage.read_runs(first, problems)
    damaged = bool(problems)
    runs += [run for path in others for run in storage.read_runs(path, problems)]
    if damaged and runs and runs[0].label != str(first):
        problems.append(f"Since {first} cannot be read in full, the baseline is {runs[0].label}.")
    problems += dict.fromkeys(
        f"{run.label} lacks some of what was asked for: {each}"
        for run in runs
        for each in run.refusals
    )
    comparisons = [compare(runs[0], run) for run in runs[1:] or runs]
    names = [each.names()[1] for each in comparisons]
    for each, name in zip(comparisons, names, strict=True):
        each.ambiguous = names.count(name) > 1
        if each.baseline is each.other and not each.sections:
            problems.append(
                f"There is nothing to compare {each.other.label} with. In one folder only a case's "
                "newest result counts, so give the runs before and after separate --out folders."
            )
        elif not each.sections:
            problems.append(
                f"{each.baseline.label} and {each.other.label} have nothing in common: no op, "
                "pass, size and dtype was measured in both."
            )
    return reporting.deliver(Report(comparisons, problems, args.fail_above), args)
