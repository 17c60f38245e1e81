"""The peers' times as Markdown tables, as the README's headline and as a chart."""

import json
import os
import platform
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from html import escape
from importlib import metadata
from statistics import geometric_mean

from plugrad._bench.report import number

Times = dict[str, dict[str, float]]
"""Seconds, by contestant and then by workload."""
Pair = tuple[str, str]

BEGIN, END = "<!-- make bench-peers: begin -->", "<!-- make bench-peers: end -->"
ON_OPENCL = "plugrad.function@opencl"
LABELS = {
    "plugrad": "plugrad, eager",
    "torch": "PyTorch",
    "plugrad.function": "`pg.function`",
    ON_OPENCL: "`pg.function` on opencl",
}
# The most that the first's time may be, over the second's: on a workload, or as a group's mean.
TARGETS: dict[Pair, dict[str, float]] = {
    ("plugrad", "torch"): {
        "transformer": 1.4, "resnet": 1.4, "mobilenet": 1.5, "lstm": 1.3, "layer_norm": 1,
        "wave": 1.5, "Model blocks": 1.25, "Small workloads": 0.9,
    },
    ("plugrad.function", "torch"): {
        "transformer": 1.05, "resnet": 1.05, "mobilenet": 0.9, "layer_norm": 0.6,
    },
    ("plugrad.function", "torch.compile"): {},
    ("plugrad.function", "jax.jit"): {
        "transformer": 0.9, "lstm": 0.9, "layer_norm": 0.7, "wave": 0.7,
        "Model blocks": 0.6, "Small workloads": 0.7,
    },
    (ON_OPENCL, "plugrad.function"): {
        "transformer": 2, "resnet": 2, "mobilenet": 2, "layer_norm": 1.5,
    },
}  # fmt: skip

# The chart has no background, so its colours are mid-tones that read on white and on black.
_INK, _OURS, _THEIRS = "#737b86", "#1f7fe0", "#8b939e"
_MARGIN, _PANEL, _BAR, _LINE, _COLUMNS = 128, 235, 170, 19, 3
_EAGER, _COMPILED = ("plugrad", "torch"), ("plugrad.function", "torch.compile", "jax.jit")


def _label(name: str) -> str:
    return LABELS.get(name, f"`{name}`")


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(heads) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heads, rule, *rows))


def _ratios(times: Times, pair: Pair, workloads: list[str]) -> list[float]:
    """One for each workload, and then their geometric mean."""
    ratios = [times[pair[0]][each] / times[pair[1]][each] for each in workloads]
    return [*ratios, geometric_mean(ratios)]


def _cell(ratio: float, most: float | None) -> str:
    text = f"{ratio:.2f}" if ratio >= 0.095 else f"{ratio:.2g}"
    return f"**{text}**" if most is not None and ratio > most else text


def _row_title(pair: Pair) -> str:
    return f"{_label(pair[0])}, over {_label(pair[1])}"


def tables(times: Times, groups: dict[str, list[str]]) -> str:
    """For each group, the milliseconds and then the ratios, of whatever was measured."""
    parts = []
    for group, members in groups.items():
        if not (workloads := [each for each in members if each in next(iter(times.values()))]):
            continue
        rows = [[_label(n), *(number(1e3 * times[n][each]) for each in workloads)] for n in times]
        parts += [f"### {group}", _table(["Milliseconds", *workloads], rows)]
        # The mean of a part of the group has no target.
        keys, rows = [*workloads, group if workloads == members else ""], []
        for pair in (pair for pair in TARGETS if set(pair) <= set(times)):
            rows.append([_row_title(pair)])
            for key, ratio in zip(keys, _ratios(times, pair, workloads), strict=True):
                most = TARGETS[pair].get(key)
                rows[-1].append(_cell(ratio, most) + (f" ({most})" if most else ""))
        if rows:
            parts.append(_table(["Ratio (target)", *workloads, "Mean"], rows))
    return "\n\n".join(parts)


def setting(times: Times, rounds: int) -> str:
    """The hardware and the versions."""
    listing = subprocess.check_output([sys.executable, "-m", "plugrad", "devices", "--json"])
    devices = {each["name"]: each for each in json.loads(listing)}
    libraries = [*dict.fromkeys(name.partition(".")[0] for name in times), "numpy"]
    lines = [
        f"Machine: {devices['cpu']['hardware']}, {os.cpu_count()} cores. Rounds: {rounds}.",
        f"Versions: Python {platform.python_version()}, "
        f"{', '.join(f'{each} {metadata.version(each)}' for each in libraries)}.",
    ]
    if ON_OPENCL in times:
        lines.append("opencl: {driver}, on {hardware}.".format_map(devices["opencl:0"]))
    return "\n".join(lines)


def headline(times: Times, blocks: list[str], small: list[str]) -> str:
    pairs = [pair for pair in TARGETS if ON_OPENCL not in pair]
    rows = [[_row_title(p), *(_cell(r, 1) for r in _ratios(times, p, blocks))] for p in pairs]
    eager, _, compiled, jitted = (f"{_ratios(times, pair, small)[-1]:.2f}" for pair in pairs)
    before = (
        f"plugrad's time over its peers', for a loss and its gradients in blocks of real models, "
        f"on {os.cpu_count()} CPU cores. Bold marks where plugrad is slower. Means are geometric."
    )
    after = (
        f"On {len(small)} small workloads, eager plugrad takes {eager} of PyTorch's time, and "
        f"`pg.function` {compiled} of `torch.compile`'s and {jitted} of `jax.jit`'s."
    )
    table = _table(["", *blocks, "Mean"], rows)
    return "\n\n".join([textwrap.fill(before, 100), table, textwrap.fill(after, 100)])


def between_markers(page: str, text: str) -> str:
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"The page needs the lines {BEGIN} and {END}, to mark the figures' place.")
    return f"{before}{BEGIN}\n\n{text}\n\n{END}{after}"


def chart(times: Times, workloads: list[str]) -> str:
    """A panel of bars for each workload, with the eager contestants above the compiled ones."""
    names = _EAGER + _COMPILED
    offsets = {name: _LINE * (at + 1) + 8 * (name in _COMPILED) for at, name in enumerate(names)}
    pitch = max(offsets.values()) + 34
    width, height = _MARGIN + _PANEL * _COLUMNS, 20 + pitch * -(-len(workloads) // _COLUMNS)
    about = "Milliseconds for a loss and its gradients on the CPU. Shorter is faster."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" role="img" font-family="system-ui, sans-serif" font-size="13" '
        f'fill="{_INK}"><title>{about}</title>',
        f'<text x="{_MARGIN}" y="14">{about}</text>',
    ]
    for at, workload in enumerate(workloads):
        x, top = _MARGIN + _PANEL * (at % _COLUMNS), 44 + pitch * (at // _COLUMNS)
        rows = {name: top + offset for name, offset in offsets.items()}
        parts.append(f'<text x="{x}" y="{top}" font-weight="600">{escape(workload)}</text>')
        parts += _bars(x, rows, {name: times[name][workload] for name in names})
        for name, y in rows.items() if x == _MARGIN else ():
            text = _label(name).replace("`", "")
            parts.append(
                f'<text x="{x - 10}" y="{y}" text-anchor="end"{_emphasis(name)}>{text}</text>'
            )
    return "\n".join([*parts, "</svg>\n"])


def _emphasis(name: str) -> str:
    return f' fill="{_OURS}" font-weight="600"' if name.startswith("plugrad") else ""


def _bars(x: int, rows: dict[str, int], seconds: dict[str, float]) -> Iterator[str]:
    for name, y in rows.items():
        length = max(1.0, _BAR * seconds[name] / max(seconds.values()))
        colour = _OURS if name.startswith("plugrad") else _THEIRS
        yield f'<rect x="{x}" y="{y - 11}" width="{length:.1f}" height="13" fill="{colour}"/>'
        label = number(1e3 * seconds[name])
        yield f'<text x="{x + length + 5:.1f}" y="{y}"{_emphasis(name)}>{label}</text>'
