"""A report as one HTML page, with inline plots, no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from plugrad._bench import plots
from plugrad._bench.comparison import Comparison, Row, Section, counted
from plugrad._bench.report import Line, Report, cells, groups, heading, number, overall

_ABOUT = (
    "A ratio above 1 is slower, or larger, than the baseline. Its bar spans what the noise allows, "
    "and is grey if the noise can explain the difference. GFLOP/s, GB/s and the share of the "
    "roofline are those of the second side."
)


def render(report: Report) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">',
        f"<title>plugrad benchmarks. {escape(report.verdict)}</title><style>{style}</style>",
        f'</head><body><header class="{report.status}"><small>plugrad benchmarks</small>',
        _tag("h1", report.verdict),
        *(_tag("p", overall(each, s)) for each in report.comparisons for s in each.sections),
        "</header>",
        _list(("PROBLEM", problem) for problem in report.problems),
    ]
    for comparison in report.comparisons:
        parts += _summary(report, comparison)
    for comparison in report.comparisons:
        for section in comparison.sections:
            parts += _section(comparison, section)
        parts += _conditions(comparison, len(report.comparisons) > 1)
    return "\n".join([*parts, _tag("footer", _ABOUT), "</body></html>\n"])


def _tag(name: str, text: str, kind: str = "") -> str:
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{escape(text)}</{name}>"


def _list(findings: Iterable[tuple[str, str]]) -> str:
    items = "".join(
        f"<li>{_tag('b', f'{kind}:', 'alarm' * kind.isupper())} {escape(text)}</li>"
        for kind, text in findings
    )
    return f"<ul>{items}</ul>" if items else ""


def _summary(report: Report, comparison: Comparison) -> Iterator[str]:
    if largest := report.largest_changes(comparison):
        which = f": {heading(comparison)}" * (len(report.comparisons) > 1)
        yield _tag("h2", f"The largest changes{which}")
        lines = [("", [*map(Line, largest)])]
        yield from _table(comparison.names(), lines, with_device=len(comparison.sections) > 1)
    elif len(report.comparisons) > 1:
        yield _tag("h2", f"No change beyond the noise: {heading(comparison)}")
    findings = [*report.findings(comparison, largest)]
    yield _list(each for each in findings if each[0].isupper())
    if notes := [each for each in findings if not each[0].isupper()]:
        folded = (
            f"<details><summary>{counted(len(notes), 'note')}</summary>{_list(notes)}</details>"
        )
        yield folded if len(notes) > 3 else _list(notes)


def _section(comparison: Comparison, section: Section) -> Iterator[str]:
    yield _tag("h2", heading(comparison, section))
    yield from _rooflines(comparison, section)
    yield from _table(comparison.names(section), [*groups(section)])


def _table(
    names: tuple[str, str], grouped: Sequence[tuple[str, Sequence[Line]]], with_device: bool = False
) -> Iterator[str]:
    rows = [line.row for _, lines in grouped for line in lines]
    bars, has_rates = plots.RatioBars(rows), any(any(row.after.rates) for row in rows)
    headers = [_tag("th", "case"), *(_tag("th", name, "figure side") for name in names)]
    headers += [_tag("th", "ratio", "figure"), f'<th class="bar">{bars.axis()}</th>']
    headers += [
        _tag("th", each, "figure rate") for each in ("GFLOP/s", "GB/s", "roofline")
    ] * has_rates
    yield f'<table class="cases"><thead><tr>{"".join(headers)}</tr></thead>'
    for model, lines in grouped:
        yield "<tbody>"
        if model or len(grouped) > 1:
            name = f"The model {model}, and its calls" if model else "Other cases"
            yield f'<tr class="group"><th colspan="{len(headers)}">{escape(name)}</th></tr>'
        for row, calls in lines:
            said = cells(row)
            figures = [_tag("td", each, "figure") for each in (said.before, said.after)]
            ratio = _tag("b", f"{said.change} {said.ratio}".strip()) + _tag("small", said.interval)
            figures += [
                f'<td class="figure ratio">{ratio}</td><td class="bar">{bars.bar(row)}</td>'
            ]
            figures += [_tag("td", each, "figure rate") for each in said[-3:]] * has_rates
            case = (
                f'<td class="{"call" if calls else "case"}">{_case(row, calls, with_device)}</td>'
            )
            yield f'<tr class="{row.ratio.change}">{case}{"".join(figures)}</tr>'
        yield "</tbody>"
    yield "</table>"


def _case(row: Row, calls: int, with_device: bool) -> str:
    said = cells(row)
    tags = [(said.route, "tag alarm" if row.after.route == "host" else "tag")]
    tags += [(counted(calls, "call"), "tag")] if calls > 1 else []
    tags += [(f"in {model}", "tag") for model in row.facts.models if not calls]
    name = escape(said.title + f" on {row.case.device}" * with_device)
    marks = "".join(f" {_tag('span', text, kind)}" for text, kind in tags if text)
    return name + marks + _tag("small", said.arguments)


def _rooflines(comparison: Comparison, section: Section) -> Iterator[str]:
    baseline, other = comparison.baseline, comparison.other
    before, after = baseline.peaks.get(section.before), other.peaks.get(section.after)
    if section.before == section.after and baseline.machine == other.machine:
        before = None  # The same roof, but for noise.
    placed = [row for row in section.rows if plots.point(row.after)]
    dtypes = [each for each, _ in Counter(row.case.dtype for row in placed).most_common()]
    if after is None or not (dtypes := [each for each in dtypes if plots.has_roof(after, each)]):
        return
    yield '<div class="rooflines">'
    for dtype in dtypes:
        rows = [row for row in placed if row.case.dtype == dtype]
        peak, bandwidth = (
            number((each or 0) / 1e9) for each in (after.flops[dtype], after.bandwidth())
        )
        caption = f"Roofline in {dtype}: {peak} GFLOP/s, and {bandwidth} GB/s from memory"
        yield f"<figure>{_tag('figcaption', caption)}{plots.roofline(rows, dtype, before, after)}"
        yield "</figure>"
    old, new = comparison.names(section)
    legend = [
        ("ring", old),
        ("dot", new),
        ("line", f"the limit of {new if before else section.after}"),
    ]
    legend += [("line cache", "the same, from a cache")] * (after.bandwidth(0) != after.bandwidth())
    legend += [("line old", f"the limit of {old}")] * bool(before)
    keys = "".join(f'<li><i class="{kind}"></i>{escape(text)}</li>' for kind, text in legend)
    if left_out := len(section.rows) - sum(row.case.dtype in dtypes for row in placed):
        why = "no arithmetic, no known cost, or run on the host"
        keys += _tag("li", f"Not shown: {counted(left_out, 'case')} ({why})", "aside")
    yield f'<ul class="legend">{keys}</ul></div>'


def _conditions(comparison: Comparison, is_one_of_many: bool) -> Iterator[str]:
    yield _tag("h2", "What they were measured on" + f": {heading(comparison)}" * is_one_of_many)
    names = "".join(_tag("th", name) for name in ("", *comparison.names()))
    yield f'<table class="conditions"><thead><tr>{names}</tr></thead>'
    labels = "results", comparison.baseline.label, comparison.other.label
    yield f"<tr>{''.join(_tag('td', each) for each in labels)}</tr>"
    for line in sorted(comparison.conditions(), key=lambda line: not line.differs):
        texts = "".join(_tag("td", each) for each in line)
        yield f'<tr class="{"differs" if line.differs else "same"}">{texts}</tr>'
    yield "</table>"
