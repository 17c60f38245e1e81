"""The backward pass: one loop over a tape's records, last first."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from math import prod
from typing import TYPE_CHECKING, Any

from plugrad_core.engine import dispatch, environment, rules
from plugrad_core.engine.record import Record, with_needs
from plugrad_core.engine.scope import Scope, activate, current
from plugrad_core.types.devices import Device
from plugrad_core.types.values import Source, Value

if TYPE_CHECKING:
    from plugrad_core.engine.tape import Tape

RuleWrapper = Callable[..., Any] | None
"""`wrapper(rule, record, *upstream)` is called in place of each rule of a pass."""


class BackwardPass:
    """The changing state of one pass.

    Attributes:
        device: Where rules run at present.
        origin: The record whose rule is running.
        escaped: What that rule has read through NumPy while something differentiates the rule.
    """

    __slots__ = ("device", "escaped", "origin", "outer", "wrapper")

    def __init__(self, outer: Scope, wrapper: RuleWrapper) -> None:
        self.outer = outer
        self.wrapper = wrapper
        self.device: Device | None = None
        self.origin: Record | None = None
        self.escaped: list[Value] = []

    def move_to(self, device: Device) -> None:
        """Activate this pass on `device`."""
        if device is not self.device:
            self.device = device
            activate(self.outer.replace(device=device, backward=self))

    def on_escape(self, tensor: Value) -> None:
        if current().in_hook:  # A tool that looks at values is no part of the rule.
            return
        if any(each._follows(tensor) for each in self.outer.interpreters):
            self.escaped.append(tensor)


def run(
    tape: Tape,
    targets: Sequence[Value],
    seeds: Sequence[Value | None],
    sources: Sequence[Source],
    frees: bool,
) -> list[Any]:
    """The gradient of `targets`, weighted by `seeds`, for each source."""
    # A target that is itself a source has a gradient whether or not an op has read it.
    own = {target._id for target in targets if target._type.dtype.is_differentiable}
    wanted = {each._id for each in sources if each._id in tape._followed or each._id in own}
    records = tape._records[:]  # An open, persistent tape goes on growing.
    if tape._lacks_rules or not tape._watched <= wanted:
        records = _downstream(records, wanted, frees)
    outer = current()
    state = BackwardPass(outer, tape._rule_wrapper)
    gradients: dict[int, Value] = {}
    try:
        for target, seed in zip(targets, seeds, strict=True):
            if target._id in tape._followed or target._id in wanted:
                state.move_to(target._type.device)
                if seed is None:
                    seed = dispatch.filled(1, target._type)
                _add(gradients, target._id, dispatch.copy(seed, target._type.device))
        _walk(records, gradients, wanted, state, frees, tape._on_declined)
        activate(outer)
        found = [gradients.get(source._id) if source._id in wanted else None for source in sources]
        return [
            gradient if gradient is None else dispatch.copy(gradient, source._type.device)
            for gradient, source in zip(found, sources, strict=True)
        ]
    finally:
        state.origin = None
        activate(outer)


def _add(gradients: dict[int, Value], key: int, term: Value) -> None:
    gradients[key] = dispatch.binary("AddV2", gradients[key], term) if key in gradients else term


def pull_back(
    record: Record, upstream: Sequence[Value | None], wrapper: RuleWrapper = None
) -> list[Any]:
    """A pass over one record that is on no tape: the gradient of each input that it `needs`."""
    record, outer = with_needs(record, record.needs), current()
    # An input that appears twice has a gradient for each place, so the places stand in for ids.
    places = tuple(range(-len(record.needs), 0))
    record._input_ids = places
    gradients = {i: g for i, g in zip(record._output_ids, upstream, strict=True) if g is not None}
    try:
        _walk([record], gradients, set(), BackwardPass(outer, wrapper), False, environment.ignore)
    finally:
        activate(outer)
    return [gradients.get(place) for place in places]


def _downstream(records: Sequence[Record], sources: set[int], frees: bool) -> list[Record]:
    """The records that a source reaches, each wanting only the gradients that lead back to one."""
    reached, found = set(sources), []
    for record in records:
        needs = record.needs
        if not reached.issuperset(compress(record._input_ids, needs)):
            needs = tuple(map(operator.and_, needs, map(reached.__contains__, record._input_ids)))
        if True in needs and record._binding.flows:
            reached.update(record._output_ids)
            if frees:
                record.needs = needs
            found.append(record if needs is record.needs else with_needs(record, needs))
    return found


def _walk(
    records: Sequence[Record],
    gradients: dict[int, Value],
    wanted: set[int],
    state: BackwardPass,
    frees: bool,
    on_declined: Callable[[tuple[int, int]], None],
) -> None:
    """Call each rule that has an upstream gradient, and add its results to `gradients`."""
    kind, wrapper = environment.value_class, state.wrapper
    parts: dict[int, _Parts] = defaultdict(_Parts)  # By the id of the value that they come from.
    for record in reversed(records):
        ids = record._output_ids
        upstream: Any
        if len(ids) == 1:
            key = ids[0]
            if key in parts:
                parts.pop(key).add_to(gradients, state)
            upstream = gradients.get(key) if key in wanted else gradients.pop(key, None)
        else:
            for key in filter(parts.__contains__, ids):
                parts.pop(key).add_to(gradients, state)
            upstream = [gradients.get(i) if i in wanted else gradients.pop(i, None) for i in ids]
            upstream = upstream if any(each is not None for each in upstream) else None
        if upstream is not None:
            plan, binding = record._plan, record._binding
            if binding.joint is not None:
                key = record._input_ids[0]
                if parts[key].add(record, upstream):
                    parts.pop(key).add_to(gradients, state)
                continue
            if plan.gradient_device is not state.device:
                state.move_to(plan.gradient_device)
            state.origin = record
            function = binding.function or rules.late_rule(record)
            if binding.widens:
                function = partial(rules.in_float32, function)
            if wrapper is not None:
                function = partial(wrapper, function)
            elif binding.compiles:
                function = partial(rules.compiled, function)
            try:
                if len(ids) == 1:
                    results = function(record, upstream)
                else:
                    results = function(record, *rules.with_zeros(upstream, record))
            except Exception as error:
                error.add_note(
                    f"Raised in {rules.describe(record)}, for the op at {record.location}."
                )
                raise
            upstream = None
            needs = record.needs
            if type(results) is not tuple or len(results) != len(needs):
                results = (
                    (results,)
                    if type(results) is kind and len(needs) == 1
                    else rules.one_per_input(results, record)
                )
            if state.escaped:
                read, state.escaped = state.escaped, []
                results = rules.first_order_only(results, record, read)
            for index, result in enumerate(results):
                if needs[index]:
                    if type(result) is not kind or result._type is not plan.inputs[index]:
                        if result is None:
                            on_declined((ids[0], index))
                            continue
                        result = rules.checked(result, record, index)
                    key = record._input_ids[index]
                    if key in gradients:  # `_add`, inlined.
                        result = dispatch.binary("AddV2", gradients[key], result)
                    gradients[key] = result
            results = result = None
        if frees:
            record.inputs = record.outputs = ()
    for each in parts.values():
        each.add_to(gradients, state)


class _Parts:
    """Calls that took parts of one value, and wait for their rules' `joint` functions."""

    def __init__(self) -> None:
        self.waiting: dict[Any, tuple[list[Record], list[Value]]] = {}
        self.size = 0

    def add(self, record: Record, upstream: Value) -> bool:
        """Add a call. Returns whether the parts are as large as the whole, and so are due."""
        records, gradients = self.waiting.setdefault(record._binding.joint, ([], []))
        records.append(record)
        gradients.append(upstream)
        self.size += prod(upstream._type.shape)
        return self.size >= prod(record._plan.inputs[0].shape)

    def add_to(self, gradients: dict[int, Value], state: BackwardPass) -> None:
        for joint, (records, upstream) in self.waiting.items():
            state.origin = last = records[-1]
            state.move_to(last._plan.device)
            total = rules.checked(joint(records, upstream), last, 0)
            _add(gradients, last._input_ids[0], total)


def free(records: Iterable[Record]) -> None:
    """Drop every value, attributes too. The ids stay."""
    for record in records:
        record.inputs = record.outputs = ()
        record._plan = None  # type: ignore[assignment]
