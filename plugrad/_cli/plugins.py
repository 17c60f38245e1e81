"""List the plugins, what each supplies, and why any was left out."""

import argparse
import warnings
from contextlib import suppress
from typing import Any

from plugrad._cli._output import add_json_flag, print_json, print_table
from plugrad_core.host import placement, registry
from plugrad_core.host.loading import BUILT_IN, PluginInfo, manager
from plugrad_core.types.dtypes import float32
from plugrad_core.types.errors import PluginError, PluginWarning, PlugradError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)


def _clashes(info: PluginInfo) -> list[str]:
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
            except LookupError:  # It is listed as an unused entry.
                continue
    return list(dict.fromkeys(problems))


def _describe(info: PluginInfo) -> dict[str, Any]:
    loaded, package = info.status == "loaded", info.distribution
    unused = [f"It {text}" for text in registry.current().unused_entries(info)]
    return {
        "name": info.name,
        "package": package and package.name,
        "version": package and package.version,
        "built_in": info.tier == BUILT_IN,
        "status": info.status,
        "reason": info.reason or None,
        "ops": sorted(info.ops) if loaded else [],
        "gradients": sorted(info.rules) if loaded else [],
        "backends": sorted(info.backends) if loaded else [],
        "problems": [*_clashes(info), *unused] if loaded else [],
    }


def run(args: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PluginWarning)  # The listing says the same.
        found = registry.current()
        with suppress(PlugradError):  # A broken plugrad_kernel hook shows only when it is asked.
            found.kernels(found.op("AddV2"), placement.host(), (float32, float32))
        rows = [_describe(info) for info in list(manager.infos.values()) if info.distribution]
    if args.json:
        print_json(rows)
        return 0
    print_table(
        ["plugin", "package", "version", "status", "ops", "gradients", "backends"],
        (
            [
                *(row[key] for key in ("name", "package", "version", "status")),
                len(row["ops"]),
                len(row["gradients"]),
                " ".join(row["backends"]),
            ]
            for row in rows
        ),
    )
    for row in rows:
        for remark in filter(None, [row["reason"], *row["problems"]]):
            print(f"\n{row['name']}: {remark}")
    return 0
