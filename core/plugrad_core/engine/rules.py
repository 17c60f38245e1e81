"""Around the call of one gradient rule: what it is given, and the checks on what it returns."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from plugrad_core.engine import dispatch, environment
from plugrad_core.engine.dispatch import V
from plugrad_core.engine.record import Record, function_of, with_values
from plugrad_core.types.dtypes import DType, float32
from plugrad_core.types.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    MissingGradientError,
    PlugradError,
)
from plugrad_core.types.shapes import broadcast_shapes
from plugrad_core.types.values import Source, Value

RuleFunction = Callable[..., Any]


def describe(record: Record) -> str:
    """The rule of `record`, for a message."""
    if record._carries_rule:
        return f"the custom gradient of {record._label}"
    gradient = record._binding.gradient
    plugin = gradient.plugin or environment.resolver.definitions().gradient(record.name).plugin
    return f"the gradient rule for {record.name} from {plugin!r}"


def late_rule(record: Record) -> RuleFunction:
    """The rule of an op that had none when it was recorded."""
    gradient = environment.resolver.definitions().gradient(record.name)
    if gradient.rule is not None:
        return function_of(gradient.rule, record._plan)
    if gradient.state == "non-differentiable":
        return lambda op, *upstream: None
    raise MissingGradientError(
        f"No gradient is registered for the op {record.name} (plugin {record._plan.owner!r}), "
        f"which {record.location} ran on the path to the target. Give it one with "
        f"@pg.RegisterGradient({record.name!r}), or mark it with pg.no_gradient({record.name!r}). "
        "Defining an op again drops its rule."
    )


def with_zeros(upstream: Sequence[Value | None], record: Record) -> list[Value | None]:
    """A differentiable output that nothing used has a gradient of zero."""
    if "holds_graphs" in record._binding.op.traits:  # Zeros would run rules that no path needs.
        return list(upstream)
    return [
        dispatch.filled(0, y._type) if gradient is None and y.dtype.is_differentiable else gradient
        for gradient, y in zip(upstream, record.outputs, strict=True)
    ]


def compiled(rule: RuleFunction, record: Record, upstream: Any) -> Any:
    results = environment.compiled and environment.compiled().gradients(record, upstream)
    return results or rule(record, upstream)


def in_float32(rule: RuleFunction, record: Record, *upstream: Any) -> list[Any]:
    """A rule's results for a call in half precision, computed in float32 and rounded once."""
    plan = record._plan
    inputs, outputs = [*map(_widened, record.inputs)], record.outputs
    if record._binding.recomputes:
        outputs = dispatch.apply(plan.op.name, inputs, plan.attrs)
        outputs = [outputs] if plan.single else outputs
    wide = with_values(record, inputs, [*map(_widened, outputs)])
    results = one_per_input(rule(wide, *map(_widened, upstream)), record)
    return [
        _cast(checked(result, wide, index), type_.dtype) if need and result is not None else None
        for index, (result, need, type_) in enumerate(zip(results, record.needs, plan.inputs))  # noqa: B905
    ]


def _widened(x: Value | None) -> Any:
    if x is None or not x.dtype._is_half:
        return x
    known = x._uncomputed_cast(float32)
    return _cast(x, float32) if known is None else known


def _cast(x: Value, dtype: DType) -> Any:
    return x if x.dtype is dtype else dispatch.apply("Cast", (x,), {"DstT": dtype})


def one_per_input(results: Any, record: Record) -> Sequence[Any]:
    """A rule's results as a list. A bare None stands for all of them."""
    count = len(record.needs)
    if results is None:
        return [None] * count
    results = results if isinstance(results, list | tuple) else [results]
    if len(results) != count:
        raise InvalidArgumentError(
            f"At {record.location}, {describe(record)} returned {len(results)} gradients for "
            f"{count} inputs. Return one for each input, with None for those that have none."
        )
    return results  # type: ignore[no-any-return]


def checked(result: Any, record: Record, index: int) -> Any:
    """A rule's result as a value of its input's type. Here alone is a broadcast undone."""
    plan = record._plan
    want = plan.inputs[index]
    try:
        if not isinstance(result, Value):
            dtype = None if isinstance(result, Source) else want.dtype
            result = environment.value_class._convert(result, dtype)
        if result._type.dtype is not want.dtype:
            raise ArgumentTypeError(f"it is {result.dtype}, and the input is {want.dtype}.")
        shape, have = want.spec.shape, result._type.spec.shape
        if have != shape:
            if plan.op.family != "elementwise" or have != plan.outputs[0].spec.shape:
                raise InvalidArgumentError(f"it has shape {have}, and the input has {shape}.")
            result = unbroadcast(result, shape)
    except PlugradError as error:
        position = index - len(record.outputs) if record._carries_rule else index
        error.args = (
            f"At {record.location}, {describe(record)} returned a wrong gradient for input "
            f"{position} ({plan.op.input_name(index)}): {error}",
        )
        raise
    return result


def unbroadcast(tensor: V, shape: tuple[int, ...]) -> V:
    """Sum `tensor` over the axes along which `shape` was broadcast to its shape."""
    have, shape = tensor._type.spec.shape, tuple(shape)
    if have != shape:
        tensor = dispatch.unary("Sum", tensor, _sum_attrs(have, shape))
    if len(tensor._type.shape) != len(shape):
        tensor = dispatch.unary("Reshape", tensor, {"shape": shape})
    return tensor


@lru_cache(maxsize=1024)  # Comparing the shapes takes as long as a small sum.
def _sum_attrs(have: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Any]:
    extra = len(have) - len(shape)
    if have[extra:] == shape:
        return {"axis": tuple(range(extra))}
    if broadcast_shapes(have, shape) != have:
        raise InvalidArgumentError(f"Shape {shape} does not broadcast to {have}.")
    axes = tuple(i for i, size in enumerate(have) if i < extra or size != shape[i - extra])
    return {"axis": axes, "keep_dims": True}


def first_order_only(results: Sequence[Any], record: Record, read: Sequence[Value]) -> list[Any]:
    """Tie the results of a rule that left through NumPy to what it `read`, by an op that raises."""
    attrs = {
        "message": f"At {record.location}, {describe(record)} leaves through NumPy, so it gives a "
        "first derivative but cannot itself be differentiated. Write the rule in plugrad ops, or "
        "check it with order=1."
    }
    return [
        dispatch.apply("PreventGradient", (checked(result, record, index), *read), attrs)
        if need and result is not None
        else None
        for index, (result, need) in enumerate(zip(results, record.needs, strict=True))
    ]
