"""Draws what a tape has recorded, in Graphviz's DOT language."""

import shutil
import subprocess

from plugrad._autodiff.history import ObservedTape

_MOST_OPS_DRAWN = 500  # Beyond this Graphviz takes long, and nobody can read the picture.


def _quoted(*lines: str) -> str:
    """A label in which every character of `lines` stands for itself."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    escaped = (
        "".join(escapes.get(c, c if c.isprintable() else " ") for c in line) for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'


def to_dot(tape: ObservedTape) -> str:
    names = {variable._id: variable._name for variable in tape._variables}
    nodes: dict[int, str] = {}  # Where each tensor comes from.
    lines = []
    for number, record in enumerate(tape._records):
        binding, node = record._binding, f"op{number}"
        place = record.location.replace("\\", "/").rpartition("/")[2]
        style = ", style=dashed" if not binding.flows else ""
        style += ", color=red" if binding.flows and not binding.regular else ""
        results = ", ".join(f"{t.spec} {t.device}" for t in binding.output_types[:3])
        results += ", ..." if len(binding.output_types) > 3 else ""
        lines.append(f"{node} [shape=box, label={_quoted(record.name, results, place)}{style}];")
        for tensor, type_, followed in zip(
            record._input_ids, binding.input_types, binding.needs, strict=True
        ):
            if tensor not in nodes:
                nodes[tensor] = f"input{len(nodes)}"
                label = names.get(tensor, "watched" if tensor in tape._watched else "constant")
                look = "style=filled" if tensor in tape._watched else "color=gray, fontcolor=gray"
                lines.append(f"{nodes[tensor]} [label={_quoted(label, str(type_.spec))}, {look}];")
            lines.append(f"{nodes[tensor]} -> {node}{'' if followed else ' [color=gray]'};")
        nodes.update(dict.fromkeys(record._output_ids, node))
    return "\n    ".join(["digraph tape {", 'node [fontname="sans-serif"];', *lines]) + "\n}\n"


def to_svg(tape: ObservedTape) -> str | None:
    """None where there is no Graphviz or too much to draw, so that a notebook shows text."""
    program = shutil.which("dot")
    if program is None or len(tape._records) > _MOST_OPS_DRAWN:
        return None
    try:
        return subprocess.run(
            [program, "-Tsvg"],
            input=to_dot(tape),
            capture_output=True,
            encoding="utf-8",
            timeout=30,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
