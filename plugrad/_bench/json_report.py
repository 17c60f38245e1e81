"""A report as JSON, for programs. Keys may be added, and none changes while `format` is 1."""

import json
from typing import Any

from plugrad._bench.comparison import Comparison, Row, Section, Side
from plugrad._bench.report import Report
from plugrad._bench.storage import NO_COMMIT, Commit, Run


def render(report: Report) -> str:
    data = {
        "format": 1,
        "status": report.status,
        "verdict": report.verdict,
        "exit_status": report.exit_status,
        "limit": report.limit,
        "problems": [*report.problems],
        "comparisons": [_comparison(report, each) for each in report.comparisons],
    }
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def _comparison(report: Report, comparison: Comparison) -> dict[str, Any]:
    over, unclear = (
        {*map(id, rows)} for rows in (report.over_limit(comparison), report.unclear(comparison))
    )
    before, after = comparison.names()
    return {
        "baseline": _run(comparison.baseline, before),
        "other": _run(comparison.other, after),
        "cases": [
            _case(section, row) | {"over_limit": id(row) in over, "unclear": id(row) in unclear}
            for section in comparison.sections
            for row in section.rows
        ],
        "failed": comparison.failed,
        "missing": comparison.missing,
        "not_compared": comparison.uncompared,
        "remarks": comparison.remarks,
    }


def _run(run: Run, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "results": run.label,
        "machine": run.machine,
        "repository": run.repository or None,
        "commit": _commit(run.commit),
        "commits": {package: _commit(commit) for package, commit in run.commits.items()},
        "devices": run.devices,
        "plugins": run.plugins,
    }


def _commit(commit: Commit) -> dict[str, Any] | None:
    return None if commit.hash == NO_COMMIT else {"hash": commit.hash, "modified": commit.modified}


def _case(section: Section, row: Row) -> dict[str, Any]:
    case, facts = row.case, row.facts
    return {
        "subject": case.subject,
        "pass": case.phase,
        "size": case.size,
        "dtype": case.dtype,
        "unit": case.unit,
        "shapes": facts.shapes,
        "attrs": facts.attrs,
        "models": facts.models,
        "baseline": _side(row.before),
        "other": _side(row.after),
        "ratio": row.ratio.value,
        "interval": [row.ratio.low, row.ratio.high],
        "change": row.ratio.change or None,
        "judged": section.judged,
    }


def _side(side: Side) -> dict[str, Any]:
    return {
        "benchmark": side.case.name,
        "device": side.case.device,
        "value": side.value,
        "rounds": side.rounds,
        "route": side.route or None,
        "flops_per_second": side.rates.flops,
        "bytes_per_second": side.rates.bytes,
        "roofline_share": side.rates.share,
    }
