"""Compares a compiled kernel's results with those of its ops, for `PLUGRAD_CHECK_COMPILED`.

A compiler may round otherwise, and a program may magnify that without bound. So a difference counts
only if it is far larger than what nudging each rounded value by a few units does to that element.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plugrad._graph import passes
from plugrad._graph.draft import Draft
from plugrad._graph.graph import Graph, Placed, map_graphs, values_of, with_graphs
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.host import placement
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import InvalidArgumentError, PluginError
from plugrad_core.types.regions import CompilerKernel

_TRIALS = 16

Array = NDArray[Any]


class _Slack(NamedTuple):
    """A result may differ by `units` of epsilon, or `margin` times the effect of a `nudge`."""

    units: float
    nudge: float
    margin: float


def _slack(dtype: np.dtype[Any]) -> _Slack:
    """Small floats have no digits to spare."""
    return _Slack(200, 8, 4) if dtype.itemsize >= 4 else _Slack(2, 1, 2)


def is_on() -> bool:
    setting = os.environ.get("PLUGRAD_CHECK_COMPILED") or "0"
    if setting not in ("0", "1"):
        raise InvalidArgumentError(f"PLUGRAD_CHECK_COMPILED is 0 or 1, not {setting!r}.")
    return setting == "1"


def verify(node: Placed, inputs: Sequence[Any], results: Sequence[Any]) -> None:
    """Raises unless `results`, the buffers that a fused node gave for `inputs`, are right."""
    part: Graph = node.attrs["part"]
    given = [*map(wrap, inputs, part._types_of(part.inputs))]
    tensors = [*map(wrap, results, part._types_of(part.outputs))]
    got = [*map(values_of, tensors)]
    for tensor, before in node.attrs.get("returned", ()):
        if values_of(tensor).tobytes() != before:
            raise PluginError(
                f"A kernel that plugin {node.attrs['plugin']!r} compiled has changed a buffer that "
                "its previous call returned. Each call needs new ones, as tensors keep theirs."
            )
    node.attrs["returned"] = [(y, each.tobytes()) for y, each in zip(tensors, got, strict=True)]  # type: ignore[index]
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
                "Any op that leads to it may be the cause, such as one whose formula an "
                "algebraic simplifier has rewritten. `plugrad check` names such ops."
            )


def _op_by_op(graph: Graph, inputs: Sequence[Tensor], trial: int) -> list[Array]:
    """Loops and branches run whole. Any `trial` but 0 nudges the inputs and what is rounded."""
    nudged = [_nudged(x, (), trial) for x in inputs]
    values = {**graph._constants, **dict(zip(graph.inputs, nudged, strict=True))}
    plans = passes.Plans(Draft.of(graph))
    for node in graph.nodes:
        taken = [values[value] for value in node.inputs]
        attrs = map_graphs(node.attrs, _unfused) if node.graphs else node.attrs
        with scope.Changed(
            device=placement.host() if _is_compiled(plans.of(node)) else node.site.device
        ):
            made = dispatch.apply(node.op.name, taken, attrs)
        for value, y in zip(node.outputs, made if type(made) is list else [made], strict=True):
            is_function = node.op.family == "elementwise" and len(taken) == 1
            y = dispatch.copy(y, graph._types[value].device)
            values[value] = _nudged(y, () if is_function else taken, trial)
    return [values_of(values[value]) for value in graph.outputs]


def _is_compiled(plan: Plan) -> bool:
    """Whether its eager kernel is a compiler's too, which might have the same fault."""
    # With a precision or draws of its own, the host's values would differ.
    is_own = plan.device.precision != placement.host().precision or "random" in plan.op.traits
    return isinstance(execution.routes_of(plan)[0].kernel, CompilerKernel) and not is_own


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
    moved = exact * (1 + units * _slack(y.dtype.dtype).nudge * float(y.dtype._limits().eps))
    return wrap(y._type.device.upload(np.where(stays, exact, moved).astype(y.dtype.dtype)), y._type)


def _differs(got: Array, wanted: Array) -> Array:
    if got.dtype.kind in "biu":
        return np.array(got != wanted)
    limits, units = as_dtype(got.dtype).real_dtype._limits(), _slack(got.dtype).units
    got, wanted = got.astype(np.complex128), wanted.astype(np.complex128)
    is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    allowed = units * float(limits.eps) * abs(wanted) + float(limits.tiny)
    return np.array(~(is_same | (np.isfinite(wanted) & (abs(got - wanted) <= allowed))))


def _is_explained(got: Array, wanted: Array, nudged: Array) -> Array:
    margin = _slack(got.dtype).margin
    got, wanted, nudged = (each.astype(np.complex128) for each in (got, wanted, nudged))
    is_near = abs(got - wanted) <= margin * abs(nudged - wanted)
    return np.array((is_near & (nudged != wanted)) | (np.isfinite(nudged) != np.isfinite(wanted)))
