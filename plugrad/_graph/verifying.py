"""Compares a compiled kernel's results with those of its ops, for `PLUGRAD_CHECK_COMPILED`.

A compiler may round otherwise, and a program may magnify that without bound. So a difference counts
only if it is far larger than what nudging each rounded value by a few units does to that element.
"""

import os
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from plugrad._graph.draft import Draft
from plugrad._graph.graph import Graph, Placed, map_graphs, values_of, with_graphs
from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.types.errors import InvalidArgumentError, PluginError

_TRIALS = 16
_NUDGE = 8  # Units in the last place, at most.
_MARGIN = 4

Array = NDArray[Any]
_limits: Any = ml_dtypes.finfo


def is_on() -> bool:
    setting = os.environ.get("PLUGRAD_CHECK_COMPILED") or "0"
    if setting not in ("0", "1"):
        raise InvalidArgumentError(f"PLUGRAD_CHECK_COMPILED is 0 or 1, not {setting!r}.")
    return setting == "1"


def verify(node: Placed, inputs: Sequence[Any], results: Sequence[Any]) -> None:
    """Raises unless `results`, the buffers that a fused node gave for `inputs`, are right."""
    part: Graph = node.attrs["part"]
    given = [*map(wrap, inputs, part._types_of(part.inputs))]
    got = [*map(values_of, map(wrap, results, part._types_of(part.outputs)))]
    with scope.unseen(), np.errstate(all="ignore"):
        wanted = _op_by_op(part, given, 0)
        wrong = [*map(_differs, got, wanted)]
        for trial in range(1, _TRIALS + 1):
            if not any(each.any() for each in wrong):
                return
            for place, nudged in enumerate(_op_by_op(part, given, trial)):
                wrong[place] &= ~_is_explained(got[place], wanted[place], nudged)
    for value, ours, theirs, marks in zip(part.outputs, got, wanted, wrong, strict=True):
        if marks.any():
            last = next(each for each in part.nodes if value in each.outputs)
            at = tuple(np.argwhere(marks)[0].tolist())
            raise PluginError(
                f"A kernel that plugin {node.attrs['plugin']!r} compiled from {len(part.nodes)} "
                f"ops differs from them in {marks.sum()} of {marks.size} elements of the "
                f"{part.specs[value]} that {last.op.name} gives, traced at {last.location}. "
                f"At {list(at)} it has {ours[at]!s}, and op by op that is {theirs[at]!s}. "
                "If the compiler simplifies algebra, turn that off, or `keep` the op whole."
            )


def _op_by_op(graph: Graph, inputs: Sequence[Tensor], trial: int) -> list[Array]:
    """Loops and branches run whole. Any `trial` but 0 nudges the inputs and what is rounded."""
    nudged = [_nudged(x, (), trial) for x in inputs]
    values = {**graph._constants, **dict(zip(graph.inputs, nudged, strict=True))}
    for node in graph.nodes:
        taken = [values[value] for value in node.inputs]
        attrs = map_graphs(node.attrs, _unfused) if node.graphs else node.attrs
        with scope.Changed(device=node.site.device):
            made = dispatch.apply(node.op.name, taken, attrs)
        for value, y in zip(node.outputs, made if type(made) is list else [made], strict=True):
            is_function = node.op.family == "elementwise" and len(taken) == 1
            values[value] = _nudged(y, () if is_function else taken, trial)
    return [values_of(values[value]) for value in graph.outputs]


def _unfused(graph: Graph) -> Graph:
    """The same, with no part of it compiled."""
    if "unfused" not in graph._derived:
        draft = Draft.of(graph)
        draft.fuses, draft.nodes = False, [with_graphs(node, _unfused) for node in draft.nodes]
        graph._derived["unfused"] = draft.graph(graph.inputs, graph.outputs)
    return graph._derived["unfused"]  # type: ignore[no-any-return]


def _nudged(y: Tensor, sources: Sequence[Tensor], trial: int) -> Tensor:
    """Equal values stay equal, and whole numbers stay. So does all that only selects `sources`."""
    if not (trial and y.dtype.is_floating):
        return y
    exact = np.asarray(values_of(y), np.float64)
    stays = exact == np.round(exact)
    given = [np.asarray(values_of(x), np.float64).ravel() for x in sources if x.dtype.is_floating]
    if given and (stays | np.isin(abs(exact), abs(np.concatenate(given)))).all():
        return y
    mixed = abs(exact).view(np.uint64) % np.uint64(2**31 - 1) * np.uint64(2 * trial**5 + 40503)
    units = (mixed % np.uint64(4093)).astype(float) / 2046 - 1
    moved = exact * (1 + units * _NUDGE * float(_limits(y.dtype.dtype).eps))
    return wrap(y._type.device.upload(np.where(stays, exact, moved).astype(y.dtype.dtype)), y._type)


def _differs(got: Array, wanted: Array) -> Array:
    """In more than the last third of the digits."""
    if got.dtype.kind in "biu":
        return np.array(got != wanted)
    limits = _limits(got.dtype)
    got, wanted = got.astype(np.complex128), wanted.astype(np.complex128)
    is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    allowed = float(limits.eps) ** (2 / 3) * abs(wanted) + float(limits.tiny)
    return np.array(~(is_same | (np.isfinite(wanted) & (abs(got - wanted) <= allowed))))


def _is_explained(got: Array, wanted: Array, nudged: Array) -> Array:
    got, wanted, nudged = (each.astype(np.complex128) for each in (got, wanted, nudged))
    is_near = abs(got - wanted) <= _MARGIN * abs(nudged - wanted)
    return np.array((is_near & (nudged != wanted)) | (np.isfinite(nudged) != np.isfinite(wanted)))
