"""`strong_zeros`: a wrapper of gradient rules under which a zero upstream cancels any NaN."""

import operator
from functools import reduce
from typing import Any

from plugrad_core.engine import dispatch
from plugrad_core.engine.record import Record, with_values
from plugrad_core.engine.rules import RuleFunction, one_per_input
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Dropped, Operand
from plugrad_core.types.values import tensor_type


def with_strong_zeros(rule: RuleFunction, record: Record, *upstream: Any) -> Any:
    """An elementwise rule's results, with zero for each NaN whose upstream gradient is zero.

    Finite results stay as they are, since their derivative for the upstream gradient is not zero.
    """
    if record._plan.op.family != "elementwise":
        return rule(record, *upstream)
    shape = record._plan.outputs[0].shape
    results = one_per_input(rule(record, *upstream), record)
    wanted = [i for i, result in enumerate(results) if record.needs[i] and result is not None]
    if any(getattr(results[i], "shape", None) != shape for i in wanted):
        # The rule undid a broadcast itself, and its sum has mixed the NaNs with the rest.
        results = one_per_input(rule(broadcast_inputs(record), *upstream), record)
    results, idle = list(results), None
    for index in wanted:
        if (result := results[index]) is upstream[0]:
            continue
        if idle is None:
            idle = reduce(operator.and_, [each == 0 for each in upstream if each is not None])
        if not isinstance(result, Operand):
            result = conversion.convert(result, record._plan.inputs[index].dtype)
        if result.shape == shape and result.dtype.is_differentiable:
            void = idle & dispatch.unary("IsNan", result)
            results[index] = dispatch.apply("SelectV2", (void, 0, result), {})
    return results


def broadcast_inputs(record: Record) -> Record:
    """An elementwise op's record, as if the inputs that it `needs` had the output's shape."""
    plan, shape = record._plan, record._plan.outputs[0].spec.shape
    narrow = [i for i, need in enumerate(record.needs) if need and plan.inputs[i].shape != shape]
    inputs = list(record.inputs)
    for index in narrow:
        if isinstance(x := inputs[index], Dropped):
            inputs[index] = Dropped(tensor_type(shape, x.dtype, x._type.device), x._why)
        else:
            inputs[index] = dispatch.apply("BroadcastTo", (x,), {"shape": shape})
    return with_values(record, inputs, record.outputs) if narrow else record
