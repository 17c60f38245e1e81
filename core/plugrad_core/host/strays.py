"""Finds a plugin's entries that nothing will use, and what its author may have meant."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from plugrad_core.host.loading import PluginInfo
from plugrad_core.host.plugin import Plugin
from plugrad_core.types.dtypes import DType
from plugrad_core.types.ops import Op

# How alike two names are. Short ones are close by chance, as `Sinc` and `Sinh` are.
_CLOSE, _SLIP = 0.75, 0.9


class Stray(NamedTuple):
    """Such an entry need be no mistake: its op or backend may come later, or not be installed.

    Attributes:
        text: What is wrong, as a sentence that lacks its subject.
        ops: The ops that it may have been meant for.
        sure: Hardly anything but a mistake explains it.
    """

    text: str
    ops: Collection[str]
    sure: bool


def find(info: PluginInfo, ops: Mapping[str, Op], backends: Collection[str]) -> Iterator[Stray]:
    kernels: dict[tuple[str, str | None], set[DType | None]] = {}
    for part in info.parts:
        for name, backend, dtype in part._kernels.copy() if isinstance(part, Plugin) else ():
            kernels.setdefault((name, backend), set()).add(dtype)
    # A name under which the plugin has an entry too is not the one that it meant.
    for name in info.rules:
        if name not in ops:
            text = f"has a gradient for {name!r}, which is no registered op."
            yield _misnamed(text, name, ops.keys() - info.rules.keys())
    for (name, backend), dtypes in kernels.items():
        if name not in ops:
            text = f"has a kernel for {name!r}, which is no registered op."
            yield _misnamed(text, name, [each for each in ops if (each, backend) not in kernels])
        elif None not in dtypes and (problem := _untaken(ops[name], dtypes)):
            yield Stray(f"has a kernel for {name} that never runs: {problem}.", [name], False)
        if backend is not None and backend not in backends:
            text = f"has a kernel for {backend!r}, which is no installed backend."
            others = [each for each in backends if (name, each) not in kernels]
            stray = _misnamed(text, backend, others)
            if backend.lower() == "gpu":  # It names a device, in TensorFlow's way.
                stray = Stray(f"{text} The backends are: {', '.join(backends)}.", others, True)
            yield stray._replace(ops=[name] if stray.ops else [])


def _untaken(op: Op, dtypes: Collection[DType | None]) -> str:
    if not op.inputs:
        return "`dtypes` is for the inputs, and the op has none"
    if set(op.input_names) <= set(op.own_dtype) or any(dtype in op.dtypes for dtype in dtypes):
        return ""
    given, taken = (", ".join(sorted(map(str, each))) for each in (dtypes, op.dtypes))
    return f"it is for {given}, and the op takes {taken}"


def _misnamed(text: str, name: str, known: Collection[str]) -> Stray:
    likeness = {other: _likeness(name, other) for other in sorted(known)}
    best = max(likeness.values(), default=0.0)
    meant = [other for other, each in likeness.items() if each == best >= _CLOSE]
    hint = f" Did you mean {' or '.join(map(repr, meant))}?" if meant else ""
    return Stray(text + hint, meant, best >= _SLIP)


def _likeness(name: str, other: str) -> float:
    """From 0 to 1, which is for a difference of case, of version, or of two swapped letters."""
    from difflib import SequenceMatcher

    a, b = (re.sub(r"[\W_]|v\d$", "", each.lower()) for each in (name, other))
    if a == b or any(a[:i] + a[i : i + 2][::-1] + a[i + 2 :] == b for i in range(len(a))):
        return 1.0
    if abs(len(a) - len(b)) > 1 or re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return 0.0  # Numbers tell ops apart, as in Conv2D and Conv3D.
    return SequenceMatcher(None, a, b).ratio()
