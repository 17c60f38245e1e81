"""Finds where a plugin that loads clashes with another."""

from typing import Any

from plugrad_core.host import registry
from plugrad_core.host.loading import PluginInfo
from plugrad_core.types.errors import PluginError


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
            except LookupError:  # `plugrad_core.strays` reports that.
                continue
    return list(dict.fromkeys(problems))
