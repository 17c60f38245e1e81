"""Finds what is wrong with a plugin that loads: clashes, and entries that nothing will use."""

from typing import Any

from plugrad_core import registry
from plugrad_core.errors import PluginError
from plugrad_core.loading import PluginInfo
from plugrad_core.plugin import Plugin


def clashes(info: PluginInfo) -> list[str]:
    found, problems = registry.current(), []
    lookups: list[Any] = [
        (found.op, info.ops),
        (found.gradient, info.rules),
        (found.backend, info.backends),
    ]
    for lookup, names in lookups:
        for name in names:
            try:
                lookup(name)
            except PluginError as error:
                problems += [str(error)] if repr(info.name) in str(error) else []
            except LookupError:  # That is for `strays`.
                continue
    return list(dict.fromkeys(problems))


def strays(info: PluginInfo) -> list[str]:
    """Rules and kernels for an op or a backend that does not exist: misspelt, or not installed."""
    found = registry.current()
    ops, backends = set(found.op_names()), {None, *found.backend_names()}
    problems = [
        f"It has a gradient for {name!r}, which is no registered op."
        for name in info.rules
        if name not in ops
    ]
    for plugin in (info.plugin, info.decorated):
        for name, backend, _ in plugin._kernels if isinstance(plugin, Plugin) else ():
            if name not in ops:
                problems.append(f"It has a kernel for {name!r}, which is no registered op.")
            if backend not in backends:
                problems.append(f"It has a kernel for {backend!r}, which is no installed backend.")
    return list(dict.fromkeys(problems))
