"""The backward pass: one loop over a tape's records, last first."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, Any

from plugrad_core import conversion, dispatch, registry
from plugrad_core.dtypes import DType, float32, is_half
from plugrad_core.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    MissingGradientError,
    PlugradError,
)
from plugrad_core.identity import FROM_PYTHON, next_id
from plugrad_core.plan import COPY, CUSTOM_GRADIENT
from plugrad_core.record import Dropped, Record, with_needs
from plugrad_core.scope import Changed, Scope, activate, current
from plugrad_core.shapes import broadcast_shapes
from plugrad_core.tensor import Operand, Tensor, TensorType, tensor_type, wrap

if TYPE_CHECKING:
    from plugrad_core.tape import Tape
    from plugrad_core.variable import Variable


class BackwardPass:
    """The changing state of one pass.

    Attributes:
        origin: The record whose rule is running.
        escaped: What that rule has read through NumPy while something differentiates the rule.
        strong_zeros: Whether a zero upstream gradient cancels any slope of an elementwise op.
    """

    __slots__ = ("escaped", "origin", "outer", "strong_zeros")

    def __init__(self, outer: Scope, strong_zeros: bool) -> None:
        self.outer = outer
        self.strong_zeros = strong_zeros
        self.origin: Record | None = None
        self.escaped: list[Tensor] = []

    def notice_escape(self, tensor: Tensor) -> None:
        if current().in_hook:  # A tool that looks at values is no part of the rule.
            return
        if any(each._follows(tensor) for each in self.outer.interpreters):
            self.escaped.append(tensor)


def run(
    tape: Tape,
    targets: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    sources: Sequence[Tensor | Variable],
    frees: bool,
) -> list[Tensor | None]:
    """The gradient of `targets`, weighted by `seeds`, for each source."""
    # A target that is itself a source has a gradient whether or not an op has read it.
    own = {target._id for target in targets if target._type.dtype.is_floating}
    wanted = {each._id for each in sources if each._id in tape._followed or each._id in own}
    records = tape._records[:]  # An open, persistent tape goes on growing.
    if tape._irregular or not tape._watched <= wanted:
        records = _downstream(records, wanted, frees)
    outer = current()
    state = BackwardPass(outer, tape._strong_zeros)
    gradients: dict[int, Tensor] = {}
    try:
        for target, seed in zip(targets, seeds, strict=True):
            if target._id in tape._followed or target._id in wanted:
                activate(outer.replace(device=target._type.device, backward=state))
                if seed is None:
                    seed = filled(1, target._type)
                known = gradients.get(target._id)
                seed = dispatch.copy(seed, target._type.device)
                gradients[target._id] = seed if known is None else known + seed
        _walk(tape._declined, records, gradients, wanted, state, frees)
        activate(outer)
        found = [gradients.get(source._id) if source._id in wanted else None for source in sources]
        return [
            gradient if gradient is None else dispatch.copy(gradient, source._type.device)
            for gradient, source in zip(found, sources, strict=True)
        ]
    finally:
        state.origin = None
        activate(outer)


def pull_back(
    record: Record, upstream: Sequence[Tensor | None], strong_zeros: bool = False
) -> list[Tensor | None]:
    """A pass over one record that is on no tape: the gradient of each input that it `needs`."""
    record, outer = with_needs(record, record.needs), current()
    # An input that appears twice has a gradient for each place, so the places stand in for ids.
    places = tuple(range(-len(record.needs), 0))
    record._input_ids = places
    gradients = {i: g for i, g in zip(record._output_ids, upstream, strict=True) if g is not None}
    try:
        _walk(set(), [record], gradients, set(), BackwardPass(outer, strong_zeros), False)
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
    declined: set[tuple[int, int]],
    records: Sequence[Record],
    gradients: dict[int, Tensor],
    wanted: set[int],
    state: BackwardPass,
    frees: bool,
) -> None:
    """Call each rule that has an upstream gradient, and add its results to `gradients`."""
    device = current().device if current().backward is state else None
    add, strong_zeros = dispatch.binary, state.strong_zeros
    parts: dict[int, _Parts] = {}  # By the id of the tensor that they were taken from.
    for record in reversed(records):
        ids = record._output_ids
        if parts:
            for tensor_id in parts.keys() & ids:
                parts.pop(tensor_id).add_to(gradients, state)
        upstream: Any
        if len(ids) == 1:
            upstream = gradients.get(ids[0]) if ids[0] in wanted else gradients.pop(ids[0], None)
        else:
            upstream = [gradients.get(i) if i in wanted else gradients.pop(i, None) for i in ids]
            upstream = upstream if any(each is not None for each in upstream) else None
        if upstream is not None:
            plan, binding = record._plan, record._binding
            if binding.joint is not None:
                _defer(record, upstream, parts, gradients, state)
                continue
            # The gradient of a copy belongs where the copy came from.
            place = plan.inputs[0].device if plan.op.name == COPY else plan.device
            if place is not device:
                device = place
                activate(state.outer.replace(device=device, backward=state))
            state.origin = record
            function = binding.function or _late_rule(record)
            if binding.widens:
                function = partial(_in_float32, function)
            if strong_zeros and plan.op.family == "elementwise":
                function = partial(_with_strong_zeros, function)
            try:
                if len(ids) == 1:
                    results = function(record, upstream)
                else:
                    results = function(record, *_completed(upstream, record))
            except Exception as error:
                error.add_note(f"Raised in {_rule_of(record)}, for the op at {record.location}.")
                raise
            upstream = None
            needs = record.needs
            if type(results) is not tuple or len(results) != len(needs):
                results = (
                    (results,)
                    if type(results) is Tensor and len(needs) == 1
                    else listed(results, record)
                )
            if state.escaped:
                results = guard(results, record, state)
            for index, result in enumerate(results):
                if needs[index]:
                    if type(result) is not Tensor or result._type is not plan.inputs[index]:
                        if result is None:
                            declined.add((ids[0], index))
                            continue
                        result = fitted(result, record, index)
                    tensor_id = record._input_ids[index]
                    known = gradients.get(tensor_id)
                    gradients[tensor_id] = result if known is None else add("AddV2", known, result)
            results = result = known = None
        if frees:
            record.inputs = record.outputs = ()
    for each in parts.values():
        each.add_to(gradients, state)


class _Parts:
    """Calls that took small parts of one tensor, and wait for their rule's `joint` function."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.upstream: list[Tensor] = []
        self.size = 0

    def add_to(self, gradients: dict[int, Tensor], state: BackwardPass) -> None:
        state.origin = last = self.records[-1]
        assert last._binding.joint is not None
        with Changed(device=last._plan.device, backward=state):
            total = fitted(last._binding.joint(self.records, self.upstream), last, 0)
            known = gradients.get(last._input_ids[0])
            gradients[last._input_ids[0]] = total if known is None else known + total


def _defer(
    record: Record,
    upstream: Tensor,
    parts: dict[int, _Parts],
    gradients: dict[int, Tensor],
    state: BackwardPass,
) -> None:
    """Parts wait until they are as large as the whole, which bounds both work and memory."""
    key = record._input_ids[0]
    if key in parts and parts[key].records[0]._binding.joint is not record._binding.joint:
        parts.pop(key).add_to(gradients, state)
    waiting = parts.setdefault(key, _Parts())
    waiting.records.append(record)
    waiting.upstream.append(upstream)
    waiting.size += upstream.shape.num_elements()
    if waiting.size >= record._plan.inputs[0].shape.num_elements():
        parts.pop(key).add_to(gradients, state)


def _in_float32(rule: Callable[..., Any], record: Record, *upstream: Any) -> list[Any]:
    """A rule's results for a call in half precision, computed in float32 and rounded once."""
    plan = record._plan
    inputs, outputs = [*map(_as_float32, record.inputs)], record.outputs
    if record._binding.recomputes:
        outputs = dispatch.apply(plan.op.name, inputs, plan.attrs)
        outputs = [outputs] if plan.single else outputs
    wide = _with_values(record, inputs, [*map(_as_float32, outputs)])
    results = listed(rule(wide, *[g if g is None else _as_float32(g) for g in upstream]), record)
    return [
        _cast(fitted(result, wide, index), type_.dtype) if need and result is not None else None
        for index, (result, need, type_) in enumerate(zip(results, record.needs, plan.inputs))  # noqa: B905
    ]


def _as_float32(x: Tensor) -> Tensor:
    if not is_half(x.dtype):
        return x
    if isinstance(x, Dropped):
        return Dropped(tensor_type(x._type.spec.shape, float32, x._type.device), x._what)
    if (number := conversion.literal_value(x)) is not None:
        return conversion.literal(number, float32, x._type.device)
    return _cast(x, float32)


def _cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else dispatch.apply("Cast", (x,), {"DstT": dtype})


def _with_values(record: Record, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Record:
    """A copy of `record` for values of other shapes or dtypes."""
    record = with_needs(record, record.needs)
    record.inputs, record.outputs = tuple(inputs), tuple(outputs)
    record._plan = plan = copy.copy(record._plan)
    plan.inputs, plan.outputs = (tuple([x._type for x in each]) for each in (inputs, outputs))
    return record


def _with_strong_zeros(rule: Callable[..., Any], record: Record, *upstream: Any) -> list[Any]:
    """An elementwise rule's results, with zero for each NaN whose upstream gradient is zero.

    Finite results stay as they are, since their derivative for the upstream gradient is not zero.
    """
    shape = record._plan.outputs[0].shape
    results = listed(rule(record, *upstream), record)
    wanted = [i for i, result in enumerate(results) if record.needs[i] and result is not None]
    if any(getattr(results[i], "shape", None) != shape for i in wanted):
        # The rule undid a broadcast itself, and its sum has mixed the NaNs with the rest.
        results = listed(rule(widened(record), *upstream), record)
    results, idle = list(results), None
    for index in wanted:
        if (result := results[index]) is upstream[0]:
            continue
        if idle is None:
            first, *rest = [each == 0 for each in upstream if each is not None]
            idle = reduce(operator.and_, rest, first)
        if not isinstance(result, Operand):
            result = conversion.convert(result, record._plan.inputs[index].dtype)
        if result.shape == shape and result.dtype.is_floating:
            void = idle & dispatch.unary("IsNan", result)
            results[index] = dispatch.apply("SelectV2", (void, 0, result), {})
    return results


def widened(record: Record) -> Record:
    """An elementwise op's record, as if the inputs that it `needs` had the output's shape."""
    plan, shape = record._plan, record._plan.outputs[0].spec.shape
    narrow = [i for i, need in enumerate(record.needs) if need and plan.inputs[i].shape != shape]
    if not narrow:
        return record
    inputs = list(record.inputs)
    for index in narrow:
        if isinstance(x := inputs[index], Dropped):
            inputs[index] = Dropped(tensor_type(shape, x.dtype, x._type.device), x._what)
        else:
            inputs[index] = dispatch.apply("BroadcastTo", (x,), {"shape": shape})
    return _with_values(record, inputs, record.outputs)


def free(records: Iterable[Record]) -> None:
    """Drop every value, attributes too. The ids stay, for `explain`."""
    for record in records:
        record.inputs = record.outputs = ()
        record._plan = None  # type: ignore[assignment]


def filled(value: int, type_: TensorType) -> Tensor:
    """A tensor of zeros or ones, on the active device."""
    scalar = conversion.literal(value, type_.dtype, type_.device)
    if not type_.shape:
        return wrap(scalar._buffer, scalar._type, next_id() + FROM_PYTHON)
    result: Tensor = dispatch.apply("BroadcastTo", (scalar,), {"shape": type_.spec.shape})
    return result


def _completed(upstream: Sequence[Tensor | None], record: Record) -> list[Tensor | None]:
    """A float output that nothing used has a gradient of zero."""
    return [
        filled(0, output._type) if gradient is None and output.dtype.is_floating else gradient
        for gradient, output in zip(upstream, record.outputs, strict=True)
    ]


def _rule_of(record: Record) -> str:
    if record.name == CUSTOM_GRADIENT:
        return f"the custom gradient of {record.attrs['label']}"
    plugin = record._binding.gradient.plugin or registry.current().gradient(record.name).plugin
    return f"the gradient rule for {record.name} from {plugin!r}"


def _late_rule(record: Record) -> Callable[..., Any]:
    """The rule of an op that had none when it was recorded."""
    gradient = registry.current().gradient(record.name)
    if gradient.rule is not None:
        return gradient.rule.function
    if gradient.state == "non-differentiable":
        return lambda op, *upstream: None
    raise MissingGradientError(
        f"No gradient is registered for the op {record.name} (plugin "
        f"{record._plan.registry.owner(record.name).name!r}), which {record.location} ran on the "
        f"path to the target. Give it one with @pg.RegisterGradient({record.name!r}), or mark it "
        f"with pg.no_gradient({record.name!r}). Defining an op again drops its rule."
    )


def listed(results: Any, record: Record) -> Sequence[Any]:
    """A rule's results as one for each input. A bare None stands for all of them."""
    count = len(record.needs)
    if results is None:
        return [None] * count
    results = results if isinstance(results, list | tuple) else [results]
    if len(results) != count:
        raise InvalidArgumentError(
            f"At {record.location}, {_rule_of(record)} returned {len(results)} gradients for "
            f"{count} inputs. Return one for each input, with None for those that have none."
        )
    return results  # type: ignore[no-any-return]


def fitted(result: Any, record: Record, index: int) -> Tensor:
    """A rule's result in its input's shape and place. Here alone is a broadcast undone."""
    plan = record._plan
    want = plan.inputs[index]
    try:
        if not isinstance(result, Tensor):
            result = conversion.convert(result, None if isinstance(result, Operand) else want.dtype)
        if result._type.dtype is not want.dtype:
            raise ArgumentTypeError(f"it is {result.dtype}, and the input is {want.dtype}.")
        shape, have = want.spec.shape, result._type.spec.shape
        if have != shape:
            if plan.op.family != "elementwise" or have != plan.outputs[0].spec.shape:
                raise InvalidArgumentError(f"it has shape {have}, and the input has {shape}.")
            result = unbroadcast(result, shape)
    except PlugradError as error:
        name = plan.op.input_name(index)
        position = index - len(record.outputs) if record.name == CUSTOM_GRADIENT else index
        error.args = (
            f"At {record.location}, {_rule_of(record)} returned a wrong gradient for input "
            f"{position} ({name}): {error}",
        )
        raise
    return result  # type: ignore[no-any-return]


def unbroadcast(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Sum `tensor` over the axes along which `shape` was broadcast to its shape."""
    have = tensor._type.spec.shape
    extra = len(have) - len(shape)
    if have[extra:] == shape:
        return dispatch.apply("Sum", (tensor,), {"axis": tuple(range(extra))}) if extra else tensor
    if broadcast_shapes(have, shape) != have:
        raise InvalidArgumentError(f"Shape {tuple(shape)} does not broadcast to {have}.")
    axes = tuple(i for i, size in enumerate(have) if i < extra or size != shape[i - extra])
    summed: Tensor = dispatch.apply("Sum", (tensor,), {"axis": axes, "keep_dims": True})
    return dispatch.apply("Reshape", (summed,), {"shape": tuple(shape)}) if extra else summed


def guard(results: Sequence[Any], record: Record, state: BackwardPass) -> list[Any]:
    """Tie the results of a rule that left through NumPy to what it read, by an op that raises."""
    escaped, state.escaped = state.escaped, []
    message = (
        f"At {record.location}, {_rule_of(record)} leaves through NumPy, so it gives a first "
        "derivative but cannot itself be differentiated. Write the rule in plugrad ops, or "
        "check it with order=1."
    )
    return [
        None
        if result is None or not need
        else dispatch.apply(
            "PreventGradient", (fitted(result, record, index), *escaped), {"message": message}
        )
        for index, (result, need) in enumerate(zip(results, record.needs, strict=True))
    ]
