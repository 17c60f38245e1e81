"""Which cases the options of `plugrad check` select."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from plugrad._conformance.cases import Case, cases_of, chosen_devices, chosen_ops
from plugrad._conformance.declared import precision
from plugrad._conformance.expected import matches
from plugrad_core.extend import Device, Precision
from plugrad_core.types.errors import NotFoundError


@dataclass(frozen=True)
class Selection:
    """The options. `patterns` are those of `--case`, and `expected` those that may fail."""

    devices: Sequence[str]
    plugin: str | None
    ops: Sequence[str] | None
    patterns: Sequence[str]
    expected: Sequence[str]
    quick: bool

    def cases(self, op: str, device: Device) -> list[Case]:
        found = cases_of(op, device, self.expected, self.quick)
        return [c for c in found if any(matches(c.id, each) for each in self.patterns or ["*"])]


@dataclass(frozen=True)
class Agenda:
    """The names of the ops and the devices, with the lower precisions that each device declares."""

    devices: dict[str, dict[str, object]]
    ops: list[str]


def agenda(selection: Selection) -> Agenda:
    devices = chosen_devices(selection.devices, selection.plugin)
    names = chosen_ops(devices, selection.plugin, selection.ops)
    if selection.patterns:
        heads = [each.partition("/")[0] for each in selection.patterns]
        names = [name for name in names if any(matches(name, head) for head in heads)]
        _refuse_idle(selection, devices, names)
    usual = asdict(Precision())
    lower = {
        device.name: {k: v for k, v in asdict(precision(device)).items() if v != usual[k]}
        for device in devices
    }
    return Agenda(lower, names)


def _refuse_idle(selection: Selection, devices: Sequence[Device], names: Sequence[str]) -> None:
    """Each `--case` and each `--op` must select something, or it would pass unchecked."""
    idle = {pattern: pattern for pattern in selection.patterns}
    idle |= {f"both --op {op} and --case": op for op in selection.ops or ()}
    ids = (case.id for name in names for d in devices for case in selection.cases(name, d))
    for case_id in ids:
        if not (idle := {text: each for text, each in idle.items() if not matches(case_id, each)}):
            return
    listed = [text for text in idle if text in selection.patterns] or idle
    raise NotFoundError(
        f"No case{' of the quick tier' * selection.quick} matches {', '.join(listed)}. An id is "
        "like Exp/values/float32/plain, and `plugrad check --op NAME --json` lists an op's."
    )
