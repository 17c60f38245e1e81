"""What a tape keeps of one op, which is also the `op` that a gradient rule receives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from plugrad_core.engine import dispatch, environment
from plugrad_core.engine.plan import Plan
from plugrad_core.types import locations
from plugrad_core.types.errors import InvalidArgumentError, PluginError
from plugrad_core.types.ops import Gradient, Rule
from plugrad_core.types.values import Value

_id_of = attrgetter("_id")


class Binding:
    """How to record a plan's calls, given which of their inputs the tape follows.

    Attributes:
        flows: A gradient passes. It is `regular` if by a rule, and `decomposes` if by the formula.
        stand_ins: A stand-in for each input that the rule does not read, else None.
        dropped_outputs: Likewise for all the outputs together, or None.
        widens: The rule's `in_float32` applies. It `recomputes` the outputs if it reads them.
        compiles: The rule is a built-in formula of large elementwise ops, which may run as one.
        joint: The rule's `joint`, where it applies.
    """

    __slots__ = (
        "compiles",
        "decomposes",
        "dropped_outputs",
        "flows",
        "function",
        "gradient",
        "input_types",
        "joint",
        "needs",
        "op",
        "output_types",
        "recomputes",
        "regular",
        "stand_ins",
        "widens",
    )

    def __init__(self, plan: Plan, needs: tuple[bool, ...], gradient: Gradient) -> None:
        op, rule = plan.op, gradient.rule
        self.op = op
        self.input_types, self.output_types = plan.inputs, plan.outputs
        self.needs = needs
        self.gradient = gradient
        self.function = function_of(rule, plan) if rule else None
        differentiable = any(type_.dtype.is_differentiable for type_ in plan.outputs)
        self.flows = differentiable and gradient.state != "non-differentiable"
        self.decomposes = self.flows and gradient.state == "decomposition"
        self.regular = self.flows and rule is not None

        names = [op.input_name(index) for index in range(len(needs))]
        read = {"inputs", "outputs"} if self.flows else set()
        if rule is not None and rule.reads is not None and self.flows:
            read = set(rule.reads)
            if isinstance(rule.reads, Mapping):
                wanted = [name for name, need in zip(names, needs, strict=True) if need]
                listed = [rule.reads.get(name, ()) for name in wanted]
                read = {n for each in listed for n in ([each] if isinstance(each, str) else each)}
            if unknown := {*read, *rule.reads} - {*op.input_names, "inputs", "outputs"}:
                raise PluginError(
                    f"The rule for {op.name} from plugin {gradient.plugin!r} has {sorted(unknown)} "
                    f"in `reads`. Use {', '.join([*op.input_names, 'inputs', 'outputs'])}."
                )
        self.widens, self.joint = False, None
        if rule is not None and self.flows:
            self.widens = rule.in_float32 and any(t.dtype._is_half for t in plan.outputs)
            if rule.joint and True not in needs[1:] and _takes_a_part(plan):
                self.joint = rule.joint
        is_own = "exact" in op.traits and gradient.plugin == plan.owner
        self.compiles = is_own and self.regular and op.family == "elementwise" and plan.is_large()
        if self.widens and "outputs" in read:
            read = {"inputs", "outputs"}
        drop = environment.value_class._dropped
        who = f"The rule for {op.name} from plugin {gradient.plugin!r} read"
        self.stand_ins = tuple(
            None if read & {name, "inputs"} else drop(type_, f"{who} the input {name!r}")
            for name, type_ in zip(names, plan.inputs, strict=True)
        )
        self.dropped_outputs = None
        self.recomputes = self.widens and "outputs" in read
        if ("outputs" not in read or self.recomputes) and not op.data_dependent:
            self.dropped_outputs = tuple(drop(type_, f"{who} 'outputs'") for type_ in plan.outputs)


def function_of(rule: Rule, plan: Plan) -> Callable[..., Any]:
    if rule.holomorphic and any(type_.dtype.is_complex for type_ in plan.outputs):
        return partial(_conjugated, rule.function)
    return rule.function


def _conjugated(function: Callable[..., Any], record: Record, *upstream: Any) -> Any:
    """g * conj(f'(z)), from a function that gives g * f'(z)."""
    results = function(record, *map(_conjugate, upstream))
    return [*map(_conjugate, results)] if isinstance(results, list | tuple) else _conjugate(results)


def _conjugate(x: Any) -> Any:
    is_complex = getattr(getattr(x, "dtype", None), "kind", "") == "c"
    return dispatch.unary("Conj", x) if is_complex else x


def _takes_a_part(plan: Plan) -> bool:
    """Whether the output is so small a part of the input that a joint gradient is cheaper."""
    if not plan.single or plan.op.data_dependent:
        return False
    part, whole = plan.outputs[0].shape.num_elements(), plan.inputs[0].shape.num_elements()
    return part < whole if len(plan.inputs) == 1 else 8 * part <= whole


class Record:
    """One recorded call: the first argument of a gradient rule, and a backward op's `origin`.

    Attributes:
        inputs: The input tensors.
        outputs: The output tensors.
        needs: For each input, whether its gradient is wanted. A rule may return None if not.
    """

    __slots__ = (
        "_binding",
        "_input_ids",
        "_location",
        "_output_ids",
        "_plan",
        "inputs",
        "needs",
        "outputs",
    )
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    needs: tuple[bool, ...]
    _binding: Binding
    _plan: Plan
    _input_ids: tuple[int, ...]
    _output_ids: tuple[int, ...]
    _location: locations.Location

    @property
    def name(self) -> str:
        """The op's name."""
        return self._binding.op.name

    type = name

    @property
    def device(self) -> str:
        """The name of the device that the op ran on."""
        return self._plan.device.name

    @property
    def location(self) -> str:
        """`file:line` of the user's code that ran the op."""
        return locations.describe(self._location)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """All the attributes, defaults included."""
        return self._plan.attrs

    def get_attr(self, name: str) -> Any:
        """One attribute."""
        try:
            return self._plan.attrs[name]
        except KeyError:
            raise InvalidArgumentError(
                f"{self.name} has no attribute {name!r}. It has: {', '.join(self.attrs) or 'none'}."
            ) from None

    @property
    def _carries_rule(self) -> bool:
        return "carries_rule" in self._binding.op.traits

    @property
    def _label(self) -> str:
        """What a user knows the call as: for a custom gradient, its function."""
        return self.attrs["label"] if self._carries_rule else self.name

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"


def make_record(
    plan: Plan, binding: Binding, inputs: Sequence[Value], outputs: Sequence[Value]
) -> Record:
    record = Record()
    record._plan = plan
    record._binding = binding
    record._location = locations.here(3)
    record._input_ids = tuple(map(_id_of, inputs))
    record._output_ids = tuple(map(_id_of, outputs))
    record.needs = binding.needs
    record.inputs = tuple(
        [kept if dropped is None else dropped for kept, dropped in zip(inputs, binding.stand_ins)]  # noqa: B905
    )
    record.outputs = binding.dropped_outputs or tuple(outputs)
    return record


def with_needs(record: Record, needs: tuple[bool, ...]) -> Record:
    """A copy of `record` that wants fewer gradients."""
    narrowed = Record()
    for slot in Record.__slots__:
        setattr(narrowed, slot, getattr(record, slot))
    narrowed.needs = needs
    return narrowed


def with_values(record: Record, inputs: Sequence[Value], outputs: Sequence[Value]) -> Record:
    """A copy of `record` for values of other shapes or dtypes."""
    record = with_needs(record, record.needs)
    record.inputs, record.outputs = tuple(inputs), tuple(outputs)
    record._plan = plan = copy.copy(record._plan)
    plan.inputs, plan.outputs = (tuple([x._type for x in each]) for each in (inputs, outputs))
    return record


def bind(plan: Plan, needs: tuple[bool, ...], overrides: Mapping[str, Any] | None) -> Binding:
    """The binding for a call that is being recorded now."""
    if overrides and plan.op.name in overrides:
        return Binding(plan, needs, Gradient.of(overrides[plan.op.name], "override_gradients"))
    binding: Binding | None = plan.bindings.get(needs)
    if binding is None:
        binding = plan.bindings[needs] = Binding(
            plan, needs, plan.definitions.gradient(plan.op.name)
        )
    return binding
