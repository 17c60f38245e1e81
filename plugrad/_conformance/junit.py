"""The report of `plugrad check` as JUnit XML, which CI servers read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from plugrad_core.types.errors import InvalidArgumentError

Row = Mapping[str, Any]

_TAGS = {"failed": "failure", "stopped": "error", "expected": "skipped", "unchecked": "skipped"}
_PREFIXES = {"expected": "expected failure: ", "unchecked": "unchecked: "}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def prepare(path: str) -> None:
    """Empties the file, so that a bad path shows at once and no earlier report stays."""
    _save(path, "")


def write(report: Row, path: str) -> None:
    """A suite for each device. A case that a signal cut short is an error."""
    rows = list(report["cases"])
    if stopped := report["stopped"]:
        outside = {"id": "check", "device": "plugrad", "command": ""}
        message = f"stopped by {stopped['signal']} before it finished"
        rows += [
            {**row, "status": "stopped", "message": message, "seconds": 0}
            for row in stopped["running"] or [outside]
        ]
    root = Element("testsuites", _totals(rows), name="plugrad check", time=str(report["seconds"]))
    for device in dict.fromkeys(row["device"] for row in rows):
        own = [row for row in rows if row["device"] == device]
        suite = SubElement(root, "testsuite", _totals(own), name=device)
        if lower := report["precision"].get(device):
            properties = SubElement(suite, "properties")
            for name, value in lower.items():
                SubElement(properties, "property", name=f"precision.{name}", value=str(value))
        suite.extend(map(_case, own))
    indent(root)
    text = _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, "unicode"))
    _save(path, f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n')


def _totals(rows: Sequence[Row]) -> dict[str, str]:
    tags = Counter(_TAGS.get(row["status"]) for row in rows)
    return {
        "tests": str(len(rows)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(row['seconds'] for row in rows):.3f}",
    }


def _case(row: Row) -> Element:
    group = f"{row['device']}.{row['id'].partition('/')[0]}"
    case = Element("testcase", classname=group, name=row["id"], time=str(row["seconds"]))
    if tag := _TAGS.get(row["status"]):
        message = _PREFIXES.get(row["status"], "") + row["message"]
        SubElement(case, tag, message=message).text = f"{message}\n{row['command']}"
    return case


def _save(path: str, text: str) -> None:
    file = Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot write the JUnit report to {path!r}: {error.strerror}."
        ) from error
