"""Generates docs/reference.md. After a change, rewrite it with `python tests/test_reference.py`."""

import inspect
from pathlib import Path

import plugrad as pg
from plugrad._cli.ops import describe
from plugrad.extend import PRIMITIVES, dtypes
from plugrad_core.host.placement import find_device
from plugrad_ops import plugin
from support import cupy_stand_in, opencl_forms
from support.toy_device import Toy

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
NAMESPACES = "math linalg nn signal image random bitwise debugging data layers optimizers autodiff"
GROUPS = {
    "integers": dtypes.EVERY_INTEGER,
    "signed integers": [each for each in dtypes.EVERY_INTEGER if not each.is_unsigned],
    "floats": dtypes.FLOATS,
    "complex": dtypes.COMPLEX,
    "float8": dtypes.FLOAT8,
}
HEAD = """\
# Reference

`python tests/test_reference.py` generates this page. `help(pg.linalg.svd)` gives a function's
arguments, which are TensorFlow's, and the rest of its documentation. [Ops](#ops) shows where
each op runs.
"""
OPS = """\
## Ops

Functions are made of these ops, which `pg.raw_ops` calls by name. `plugrad ops` lists them for the
devices and plugins that you have. A device runs an op by a kernel of its own (native), by other ops
(decomposed), or [on the host](devices.md#where-ops-run). The last column is for a vendor's device
that has only the primitives, which are in bold. The routes are those of float32, or else of the
op's first dtype. A call with a dtype that [the device lacks](devices.md#dtypes) runs on the host.
"""
ATTRIBUTES = """\
## Attributes

Whatever form a caller gives, a kernel gets each attribute of its op in this one. `plugrad ops NAME`
shows the same, with the op's inputs and the defaults.
"""


_PIPE = r"\|"


def row(*cells):
    return f"| {' | '.join(cell.replace('|', _PIPE) for cell in cells)} |"


def table(head, rows):
    return [row(*head), row(*["---"] * len(head)), *(row(*cells) for cells in rows), ""]


def summary(value):
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())


def function_lines():
    """A function stands under its first name, and is only named where it appears again."""
    modules = {f"pg.{name}": getattr(pg, name) for name in NAMESPACES.split()}
    seen, sections = {}, {}
    for path, module in {**modules, "pg": pg}.items():
        own, aliases = [], []
        for name in dir(module):
            value = getattr(module, name)
            if name[0] != "_" and (inspect.isroutine(value) or inspect.isclass(value)):
                is_new = seen.setdefault(value, path) == path
                (own if is_new else aliases).append((f"`{name}`", summary(value)))
        sections[path] = [f"## `{path}`", "", *table(["Name", "What it is"], own)]
        if aliases:
            names = ", ".join(name for name, _ in aliases)
            sections[path] += [f"Also here, from the other namespaces: {names}.", ""]
    return [line for path in ["pg", *modules] for line in sections[path]]


def dtype_words(taken):
    if set(taken) == set(dtypes.EVERY_DTYPE):
        return "all"
    if set(taken) == set(dtypes.EVERY_DTYPE) - {pg.string}:
        return "all but strings"
    words, left = [], list(taken)
    for word, group in GROUPS.items():
        if set(group) <= set(left):
            words, left = [*words, word], [each for each in left if each not in group]
    return ", ".join([*words, *map(str, left)])


def op_lines(devices):
    rows = []
    for op in sorted(plugin.plugrad_ops(), key=lambda op: op.name):
        found = describe(op.name, devices)
        name = f"**{op.name}**" if op.name in PRIMITIVES else op.name
        rows.append([name, op.doc, dtype_words(op.dtypes), found["gradient"]])
        rows[-1] += found["devices"].values()
    head = ["Op", "What it is", "Dtypes", "Gradient", "cpu", "opencl", "cuda", "Primitives alone"]
    return [OPS, *table(head, rows)]


def attribute_lines():
    """Ops whose attributes are all alike share their rows."""
    families = {}
    for op in sorted(plugin.plugrad_ops(), key=lambda op: op.name):
        families.setdefault((*op.attr_docs.items(),), []).append(op.name)
    rows = [
        [", ".join(names) if index == 0 else "&nbsp;", f"`{name}`", *text.split(": ", 1)]
        for texts, names in families.items()
        for index, (name, text) in enumerate(texts)
    ]
    return [ATTRIBUTES, *table(["Ops", "Attribute", "Type", "Meaning"], rows)]


def page():
    with cupy_stand_in.installed():
        devices = [find_device("cpu"), opencl_forms.opencl(), *map(find_device, ("cuda", "toy"))]
        return "\n".join([HEAD, *function_lines(), *op_lines(devices), *attribute_lines()])


def test_the_page_is_current_and_every_name_has_a_summary(register):
    register(Toy())
    text = page()
    assert [line for line in text.splitlines() if "|  |" in line] == []
    assert text == PAGE.read_text("utf-8")


if __name__ == "__main__":
    pg.extend.plugin_manager().register(Toy())
    PAGE.write_text(page(), "utf-8")
