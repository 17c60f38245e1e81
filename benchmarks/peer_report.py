"""The peers' times as a Markdown table and as a chart."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from pathlib import Path

from plugrad._bench.report import number

Times = dict[str, dict[tuple[str, str], float]]

BEGIN, END = "<!-- make bench-peers: begin -->", "<!-- make bench-peers: end -->"
TITLES = {
    ("chain", "small"): "300 small ops",
    ("mlp", "small"): "Small MLP",
    ("mlp", "large"): "Large MLP",
    ("gelu", "large"): "GELU, 4M elements",
}
_COMPILED = ("plugrad.function", "jax.jit", "tf.function")

# The chart has no background, so its colours are mid-tones that read on white and on black.
_INK, _OURS, _THEIRS = "#737b86", "#1f7fe0", "#8b939e"
_LABELS, _PANEL, _BAR, _LINE = 140, 175, 105, 22


def _in_order(times: Times) -> list[str]:
    return sorted(times, key=lambda name: name in _COMPILED)


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def table(times: Times, versions: dict[str, str], rounds: int) -> str:
    titles = {key: TITLES.get(key, ", ".join(key)) for key in times["plugrad"]}
    lines = [
        f"| Milliseconds | {' | '.join(titles.values())} |",
        "| --- |" + " ---: |" * len(titles),
    ]
    for name in _in_order(times):
        cells = [
            f"{number(1e3 * times[name][key])} ({number(times[name][key] / times['plugrad'][key])})"
            for key in titles
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    libraries = ", ".join(f"{library} {version}" for library, version in versions.items())
    lines += [
        "",
        f"In brackets is the time over eager plugrad's. Each is the best call of {rounds} rounds.",
        f"Machine: {_processor()}, {os.cpu_count()} cores, Python {platform.python_version()}.",
        f"Versions: {libraries}.",
    ]
    return "\n".join(lines)


def with_table(page: str, table: str) -> str:
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"The page needs the lines {BEGIN} and {END}, to mark the table's place.")
    return f"{before}{BEGIN}\n{table}\n{END}{after}"


def chart(times: Times) -> str:
    """A panel of bars for each workload, with the eager contenders above the compiled ones."""
    names = _in_order(times)
    rows = {name: 62 + _LINE * at + 10 * (name in _COMPILED) for at, name in enumerate(names)}
    width, height = _LABELS + _PANEL * len(TITLES), max(rows.values()) + 14
    about = "Milliseconds for a loss and its gradients on the CPU. Shorter is faster."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" role="img" font-family="system-ui, sans-serif" font-size="13" '
        f'fill="{_INK}"><title>{about}</title>',
        f'<text x="{_LABELS}" y="14">{about}</text>',
    ]
    for name, y in rows.items():
        parts.append(
            f'<text x="{_LABELS - 10}" y="{y}" text-anchor="end"{_emphasis(name)}>'
            f"{escape(name)}</text>"
        )
    for column, key in enumerate(TITLES):
        parts += _panel(_LABELS + _PANEL * column, key, times, rows)
    return "\n".join([*parts, "</svg>\n"])


def _emphasis(name: str) -> str:
    return f' fill="{_OURS}" font-weight="600"' if name.startswith("plugrad") else ""


def _panel(x: int, key: tuple[str, str], times: Times, rows: dict[str, int]) -> Iterator[str]:
    yield f'<text x="{x}" y="40" font-weight="600">{TITLES[key]}</text>'
    longest = max(each[key] for each in times.values())
    for name, y in rows.items():
        length = max(1.0, _BAR * times[name][key] / longest)
        colour = _OURS if name.startswith("plugrad") else _THEIRS
        yield f'<rect x="{x}" y="{y - 11}" width="{length:.1f}" height="13" fill="{colour}"/>'
        label = number(1e3 * times[name][key])
        yield f'<text x="{x + length + 5:.1f}" y="{y}"{_emphasis(name)}>{label}</text>'
