"""What the lower precision that a device declares may do to a result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plugrad._conformance import arithmetic
from plugrad._conformance.rounding import Array, Direction, away, rounded
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Device, Op, Precision, Sample, Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import locations
from plugrad_core.types.errors import PluginWarning

OPS = {"division": "RealDiv", "sqrt": "Sqrt"}
"""The op whose error each of these fields of a `Precision` bounds."""

_FACTOR_BITS = {"tf32": 11, "bfloat16": 8}
_LOOSER: dict[str, tuple[Any, ...]] = {
    "products": ("float32", *_FACTOR_BITS),
    "division": (2.5, 16),
    "sqrt": (3, 16),
}
_CAUSES = {
    "products": "tensor cores that cut their factors",
    "division": "x * (1 / y)",
    "sqrt": "x * rsqrt(x)",
}


def precision(device: Device) -> Precision:
    """A device may be older than this attribute, and use its name for something else."""
    found: object = device.precision
    if isinstance(found, Precision):
        return found
    locations.warn(
        f"The precision of {device} is {found!r:.40}, which is no plugrad.extend.Precision. It is "
        "held to IEEE 754.",
        PluginWarning,
    )
    return Precision()


class _CutsFactors(scope.Interpreter):
    """Runs ops as they are, but for the factors of each matrix product and convolution."""

    def __init__(self, bits: int, direction: Direction) -> None:
        self._bits, self._direction = bits, direction

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if plan.op.family == "bilinear":
            return dispatch.proceed(plan, [*map(self._cut, inputs)])
        can_decompose = plan.op._decomposes(x.dtype for x in inputs)
        if can_decompose and arithmetic.multiplies_matrices(plan.op):
            return plan.decompose(inputs, (self,))
        return dispatch.proceed(plan, inputs)

    def _cut(self, x: Tensor) -> Tensor:
        if not x.dtype.is_differentiable:
            return x
        device = x._type.device  # Unlike a read of the tensor, a download cuts off no gradient.
        cut = rounded(device.download(x._buffer), self._bits, self._direction)
        return conversion.convert(cut, device=device)


def with_cut_factors(allowed: Precision, compute: Callable[[], list[Array]]) -> list[list[Array]]:
    """What `compute` gives for each way to cut factors as the device may. Nothing if it may not."""
    bits, found = _FACTOR_BITS.get(allowed.products), []
    for direction in (np.trunc, np.rint, away) if bits else ():
        with scope.Changed(interpreters=(_CutsFactors(bits or 0, direction),)):
            found.append(compute())
    return found


def uncuttable(op: Op, allowed: Precision, samples: Sequence[Sample]) -> list[Sample]:
    """The samples with no more bits than the device keeps of a factor, so that it has no excuse."""
    bits = _FACTOR_BITS.get(allowed.products)
    if not (bits and arithmetic.multiplies_matrices(op)):
        return []
    return [
        Sample(*(rounded(x, bits) if x.dtype == np.float32 else x for x in s.inputs), **s.attrs)
        for s in samples
        if any(x.dtype == np.float32 for x in s.inputs)
    ]


def ulps(op: Op, allowed: Precision) -> float:
    """The error that an op may have in float32 if it is to be correctly rounded."""
    declared = {name: float(getattr(allowed, field)) for field, name in OPS.items()}
    return max(error if arithmetic.uses(op, name) else 0.5 for name, error in declared.items())


def remedy(device: Device, fields: Sequence[str], passes: Callable[[Precision], bool]) -> str:
    """A line that names the least change to one of `fields` with which a failure `passes`."""
    now = precision(device)
    for field in fields:
        values, own = _LOOSER[field], getattr(now, field)
        looser = (
            values[values.index(own) + 1 :] if own in values else [v for v in values if v > own]
        )
        for value in looser:
            if passes(replace(now, **{field: value})):
                return (
                    f"\n  Such an error may come from {_CAUSES[field]}. If that is meant, declare "
                    f"it: the device's `precision = Precision({field}={value!r})` allows this."
                )
    return ""
