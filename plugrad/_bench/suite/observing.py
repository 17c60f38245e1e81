"""Finds a measured case's facts: its arguments, its route, its cost and its memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.extend import Device, Op

from . import costs
from .calls import given_attrs, in_words
from .cases import Case
from .internals import dispatch, placement
from .work import Work


def facts_of(case: Case, work: Work, is_model: bool = False) -> dict[str, Any]:
    """The fields of a `Facts`. A model may read values, so its ops are counted as they run."""
    if not hasattr(Op, "flops"):  # A commit from before ops had costs.
        return {}
    device = placement.find_device(case.device)
    facts: dict[str, Any] = {"shapes": [[*x.shape] for x in work.inputs]}
    results, grown, facts["memory"] = _run_once(device, work)
    plan, plans = None, []
    if work.attrs is not None:  # Now, while the plan that has just run is sure to be cached.
        plan = dispatch.find_plan(case.subject, work.inputs, work.attrs, device)
    if work.ops is not None and (trace := costs.traced(work.ops, runs=is_model)):
        plans = [plan for plan, *_ in trace.steps]
        facts.update(flops=trace.flops(), bytes=trace.bytes(results))
        if plan is not None and results and _are_views(results, trace.sources(), grown):
            facts["bytes"] = 0 if facts["flops"] == 0 else None
    if plan is not None:
        facts.update(attrs=in_words(given_attrs(plan)), route=_route(case, plan, plans))
    elif case.on_host:
        facts["route"] = "host"
    return facts


def _run_once(device: Device, work: Work) -> tuple[list[pg.Tensor], int | None, int | None]:
    """The results, the bytes by which they grew the device's memory, and its peak meanwhile."""
    device.reset_peak_memory()
    before = device.memory_stats()
    results = [y for y in pg.nest.flatten(work.run()) if isinstance(y, pg.Tensor)]
    device.synchronize()
    if before is None or (after := device.memory_stats()) is None:
        return results, None, None
    return results, after.in_use - before.in_use, after.peak


def _are_views(results: Sequence[Any], sources: Sequence[Any], grown: int | None) -> bool:
    """Whether the results got no memory of their own, so that their bytes were never moved."""
    buffers = [y._buffer for y in results]
    if all(isinstance(y, np.ndarray) for y in buffers):
        arrays = [x._buffer for x in sources if isinstance(x._buffer, np.ndarray)]
        return all(
            any(np.may_share_memory(y, x) for x in arrays) or (y.size > 1 and 0 in y.strides)
            for y in buffers
        )
    return grown is not None and grown < sum(map(costs.size_of, results)) / 2


def _route(case: Case, plan: Any, parts: Sequence[Any]) -> str:
    """A backward pass goes by the slowest way of any of its ops."""
    if case.on_host:
        return "host"
    plans = [plan] if case.phase == "forward" or not parts else parts
    routes = {"compiled" if _is_compiled(each) else each.route for each in plans}
    if case.phase == "backward" and _has_graph(plan, "_traced_rule"):
        return "compiled"
    ranked = ("host", "decomposed", "compiled", "native")
    return next((route for route in ranked if route in routes), plan.route)


def _is_compiled(plan: Any) -> bool:
    return plan.route != "native" and _has_graph(plan, "_traced")


def _has_graph(plan: Any, maker: str) -> bool:
    """Whether a large call has had its formula, or its rule, compiled as one graph."""
    graphs = plan.bindings.get("graphs", {})
    return any(key[0].__name__ == maker and not isinstance(graphs[key], str) for key in graphs)
