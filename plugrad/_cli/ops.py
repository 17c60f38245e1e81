"""List the ops: each one's gradient state, and how each device runs it.

A device runs an op by its own kernel (native), by other ops (decomposed), or on the host.
For a named op it also gives the inputs, and each attribute as a kernel gets it.
"""

import argparse
from collections.abc import Sequence
from typing import Any

from plugrad._cli._output import add_json_flag, print_json, print_table
from plugrad_core.engine import execution
from plugrad_core.extend import Device, Op
from plugrad_core.host import placement, registry
from plugrad_core.types.errors import PluginError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="OP", help="only these ops")
    parser.add_argument("--device", action="append", help="only this device; may be repeated")
    add_json_flag(parser)


def _route(op: Op, device: Device) -> str:
    from plugrad._conformance.variants import input_dtypes, usual_dtype

    try:
        route = next(execution.routes(op, device, input_dtypes(op, usual_dtype(op))), None)
    except PluginError:
        return "clash"
    return "none" if route is None else route.kind


def describe(name: str, devices: Sequence[Device]) -> dict[str, Any]:
    found = registry.current()
    row: dict[str, Any] = {
        "name": name,
        "plugin": None,
        "family": None,
        "gradient": "clash",
        "problem": None,
    }
    row["devices"] = {device.name: "clash" for device in devices}
    try:
        op = found.op(name)
        attrs = {key: repr(default) for key, default in op.attrs.items()}
        row.update(
            plugin=found.owner(name).name,
            family=op.family,
            inputs=op.inputs,
            attrs=attrs,
            attr_docs=dict(op.attr_docs),
            doc=op.doc,
        )
        row["devices"] = {device.name: _route(op, device) for device in devices}
        row["gradient"] = found.gradient(name).state
    except PluginError as error:
        row["problem"] = str(error)
    return row


def run(args: argparse.Namespace) -> int:
    devices = [*map(placement.find_device, args.device)] if args.device else placement.all_devices()
    rows = [describe(name, devices) for name in args.names or registry.current().op_names()]
    if args.json:
        print_json(rows)
        return 0
    print_table(
        ["op", "plugin", "family", "gradient", *(device.name for device in devices)],
        (
            [
                row["name"],
                row["plugin"] or "",
                row["family"] or "",
                row["gradient"],
                *row["devices"].values(),
            ]
            for row in rows
        ),
    )
    for row in rows:
        if row["problem"]:
            print(f"\n{row['problem']}")
        elif args.names:
            attrs = [
                key if value == "REQUIRED" else f"{key}={value}"
                for key, value in row["attrs"].items()
            ]
            print(f"\n{row['name']}({', '.join([*row['inputs'], *attrs])}): {row['doc']}")
            for key, text in row["attr_docs"].items():
                print(f"  {key}: {text}")
    return 0
