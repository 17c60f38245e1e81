"""Answers a program that runs the suite in another process, and so cannot ask the registry."""

import json
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import plugrad as pg
from plugrad.errors import PlugradError

from .cases import Case
from .internals import loading, placement, registry
from .selection import select


def answer(path: Path) -> list[Case]:
    """The cases that the file asks for. It is replaced by a description of what is installed."""
    asked, problems = json.loads(path.read_text("utf-8")), []

    def each_known(find: Callable[[str], Any], names: Iterable[str]) -> list[Any]:
        known = []
        for name in names:
            try:
                known.append(find(name))
            except PlugradError as error:
                problems.append(str(error))
        return list(dict.fromkeys(known))

    devices = each_known(placement.find_device, asked["devices"] or pg.devices())
    ops = [op.name for op in each_known(registry.current().op, asked["ops"])]
    packages = [info.distribution for info in registry.current().plugins if info.distribution]
    packages.append(metadata.distribution("numpy"))
    wanted = devices and (ops or not asked["ops"])
    cases = select(devices, ops, full=asked["full"], also=asked["also"]) if wanted else []
    # After the selection, since a plugin may fail only when it is asked for a kernel.
    problems += [
        f"Plugin {info.name!r} was left out, and is not measured: {info.reason.rstrip('.')}. "
        f"Mend it, or set PLUGRAD_DISABLE={info.name}."
        for info in loading.manager.infos.values()
        if info.status == "failed"
    ]
    installed = {
        "devices": {
            d.name: {"hardware": str(d.hardware), "driver": str(d.driver)} for d in devices
        },
        "plugins": {package.name: package.version for package in packages},
        "problems": problems,
    }
    path.write_text(json.dumps(installed), "utf-8")
    return cases
