"""Finds a plugin's entries that nothing will use, and what its author may have meant.

Such an entry need be no mistake: its op or backend may come later, or not be installed.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from plugrad_core.host.loading import PluginInfo
from plugrad_core.host.plugin import Plugin
from plugrad_core.host.spelling import folded
from plugrad_core.types.ops import Op


class Entry(NamedTuple):
    """`text` is a sentence that lacks its subject. It is `sure` if it can hardly be intended."""

    text: str
    meant_for: Collection[str]
    sure: bool = False


def entries(info: PluginInfo, ops: Mapping[str, Op], backends: Collection[str]) -> Iterator[Entry]:
    kernels: dict[tuple[str, str | None], set[object]] = {}
    for part in info.parts:
        for name, backend, dtype in part._kernels.copy() if isinstance(part, Plugin) else ():
            kernels.setdefault((name, backend), set()).add(dtype)
    # A name under which the plugin has an entry too is not the one that it meant.
    for name in sorted(info.rules.keys() - ops.keys()):
        yield _misnamed("gradient", name, "registered op", ops.keys() - info.rules.keys())
    for (name, backend), dtypes in kernels.items():
        if (op := ops.get(name)) is None:
            others = [each for each in ops if (each, backend) not in kernels]
            yield _misnamed("kernel", name, "registered op", others)
        elif None not in dtypes and not op.inputs:
            problem = "`dtypes` is for the inputs, and the op has none"
            yield Entry(f"has a kernel for {name} that never runs: {problem}.", [name])
        elif not (dtypes & {None, *op.dtypes} or set(op.input_names) <= set(op.own_dtype)):
            given, taken = (", ".join(sorted(map(str, each))) for each in (dtypes, op.dtypes))
            problem = f"it is for {given}, and the op takes {taken}"
            yield Entry(f"has a kernel for {name} that never runs: {problem}.", [name])
        if backend is not None and backend not in backends:
            others = [each for each in backends if (name, each) not in kernels]
            yield _misnamed_backend("kernel", backend, others, [name])
    for part in info.parts:
        for backend in part._compilers.keys() - {*backends} if isinstance(part, Plugin) else ():
            yield _misnamed_backend("compiler", backend, backends, ops)


def _misnamed_backend(what: str, name: str, others: Collection[str], ops: Collection[str]) -> Entry:
    text, meant, sure = _misnamed(what, name, "installed backend", others)
    if name.lower() == "gpu":  # That names a device, in TensorFlow's way.
        return Entry(f"{text} The backends are: {', '.join(others)}.", ops, True)
    return Entry(text, ops if meant else [], sure)


def _misnamed(what: str, name: str, kind: str, known: Collection[str]) -> Entry:
    likeness = {other: _likeness(name, other) for other in sorted(known)}
    best = max(likeness.values(), default=0.0)  # Short names are close by chance, as Sinc and Sinh.
    meant = [other for other, each in likeness.items() if each == best >= 0.75]
    hint = f" Did you mean {' or '.join(map(repr, meant))}?" if meant else ""
    return Entry(f"has a {what} for {name!r}, which is no {kind}.{hint}", meant, best >= 0.9)


def _likeness(name: str, other: str) -> float:
    """From 0 to 1, which is for a difference of case, of version, or of two swapped letters."""
    from difflib import SequenceMatcher

    a, b = folded(name), folded(other)
    if a == b or any(a[:i] + a[i : i + 2][::-1] + a[i + 2 :] == b for i in range(len(a))):
        return 1.0
    if abs(len(a) - len(b)) > 1 or re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return 0.0  # Numbers tell ops apart, as in Conv2D and Conv3D.
    return SequenceMatcher(None, a, b).ratio()
