"""List the devices, and the backends that are unavailable with the reason."""

import argparse
from typing import Any

from plugrad._cli._output import add_json_flag, print_json, print_table
from plugrad_core.host import placement, registry
from plugrad_core.types.devices import HOST
from plugrad_core.types.errors import PluginError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    rows: list[dict[str, Any]] = []
    for backend in sorted(registry.current().backend_names(), key=lambda name: name != HOST):
        try:
            _, devices, reason = placement.open_backend(backend)
        except PluginError as error:
            devices, reason = [], str(error)
        absent = {
            "name": backend,
            "backend": backend,
            "available": False,
            "hardware": None,
            "driver": None,
            "dtypes": [],
            "reason": reason,
        }
        rows += [
            {
                **absent,
                "name": device.name,
                "available": True,
                "hardware": device.hardware,
                "driver": device.driver,
                "dtypes": [dtype.name for dtype in device.dtypes],
                "reason": None,
            }
            for device in devices
        ] or [absent]
    if args.json:
        print_json(rows)
        return 0
    print_table(
        ["device", "hardware", "driver", "dtypes"],
        (
            [row["name"], row["hardware"], row["driver"], " ".join(row["dtypes"])]
            for row in rows
            if row["available"]
        ),
    )
    for row in rows:
        if not row["available"]:
            print(f"\n{row['name']} is unavailable: {row['reason']}")
    return 0
