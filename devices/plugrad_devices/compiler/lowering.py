"""Writes ops as the compiler's values. A rule is `rule(call, dialect, *inputs)`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from functools import reduce as fold
from itertools import accumulate, pairwise

from plugrad_core.extend import Call, dtypes
from plugrad_devices import window_ops
from plugrad_devices.arrays.structural import scatter_unit
from plugrad_devices.compiler import draws, expressions, formulas, totals, values, windows
from plugrad_devices.compiler.contraction import contract
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.formulas import apply, cast, reduce, widened
from plugrad_devices.compiler.scalars import STORED
from plugrad_devices.compiler.values import Constant, Iota, Take, Value, full, reshape, resized

Rule = Callable[..., Value | Sequence[Value]]

_OPERATORS = {"All": "min", "Any": "max", "Max": "max", "Min": "min", "Prod": "*", "Sum": "+"}


def can_lower(call: Call, dialect: Dialect, text: str | None = None, alone: bool = False) -> bool:
    """`alone` is for a call that is all of a kernel, which may then have a further output."""
    name, specs = call.op.name, (*call.inputs, *call.outputs)
    if not all(spec.dtype in STORED and None not in spec.shape for spec in specs):
        return False
    if text:
        return True
    if name == "Mean":
        return call.outputs[0].dtype.is_floating
    if name == "Gather" or name in totals.SCATTERS:
        return alone or all(math.prod(spec.shape) for spec in specs)
    if name in totals.SCANS:
        return totals.is_scan_parallel(call, dialect)
    return name in RULES or bool(call.op.expression and expressions.code_for(call))


def lower(
    call: Call, dialect: Dialect, inputs: Sequence[Value], text: str | None = None
) -> Sequence[Value]:
    """The outputs of a call that `can_lower` accepts. With `text`, that stands for the op's C."""
    rule = partial(elementwise, text=text) if text else RULES.get(call.op.name, elementwise)
    # With no elements to move, indices are checked all the same.
    if rule is _gather and not inputs[0].size:
        zeros = full(call.outputs[0].shape, 0, inputs[0].dtype)
        return [zeros, checked("Gather", inputs[1], inputs[0].shape[0])]
    if rule is _scatter and not (inputs[0].size and call.attrs["rows"]):
        units = full(call.outputs[0].shape, scatter_unit(call), inputs[0].dtype)
        return [units, checked("ScatterAddRows", inputs[1], call.attrs["rows"])]
    has_none = not any(math.prod(spec.shape) for spec in call.outputs)
    if has_none or (rule in _BILINEAR and not all(x.size for x in inputs)):
        return [full(shape, 0, dtype) for shape, dtype in call.outputs]
    results = rule(call, dialect, *inputs)
    return [results] if isinstance(results, Value) else results


def elementwise(call: Call, dialect: Dialect, *inputs: Value, text: str | None = None) -> Value:
    """The op's C. A constant on which it branches, such as an exponent, becomes a literal: the C
    compiler then finds code that is several times as fast."""
    found = expressions.code_for(call, text)
    assert found is not None
    code, numbers = found
    args = [*inputs, *(Constant((), dtype, value=number) for number, dtype in numbers)]
    for index, name in enumerate(code.names):
        constant = values.layout(args[index])[0]
        if name in code.tested and isinstance(constant, Constant):
            args[index] = values.broadcast(replace(constant, is_literal=True), args[index].shape)
            if call.op.name == "Pow" and not code.origin and constant.value in (1, 2, 3):
                power = apply(" * ".join("x" * int(constant.value)), args[0])
                return values.broadcast(power, call.outputs[0].shape)
    return apply(code, *args, dtype=call.outputs[0].dtype)


def _reshape(call: Call, dialect: Dialect, x: Value) -> Value:
    return reshape(x, call.outputs[0].shape)


def _broadcast(call: Call, dialect: Dialect, x: Value) -> Value:
    """A sum's gradient is a broadcast 1, and a C compiler drops the products with a literal 1."""
    is_one = isinstance(x, Constant) and x.value == 1
    return values.broadcast(full((), 1, x.dtype, True) if is_one else x, call.outputs[0].shape)


def _like(call: Call, dialect: Dialect, x: Value) -> Value:
    return full(x.shape, call.op.name == "OnesLike", x.dtype, is_literal=True)


def _ranges(call: Call, shape: Sequence[int]) -> Mapping[int, range]:
    keys = map(slice, call.attrs["begin"], call.attrs["end"], call.attrs["strides"])
    return {axis: range(shape[axis])[key] for axis, key in enumerate(keys)}


def _embed(call: Call, dialect: Dialect, x: Value) -> Value:
    shape = call.outputs[0].shape
    if not x.size:
        return full(shape, 0, x.dtype)
    for axis, span in reversed([*_ranges(call, shape).items()]):
        if span.step < 0:
            x, span = values.sliced(x, {axis: range(len(span))[::-1]}), span[::-1]
        if span.step > 1 and len(span) > 1:
            apart = values.pad(
                reshape(x, resized(x.shape, axis, len(span), 1)), {axis + 1: (0, span.step - 1)}
            )
            x = reshape(apart, resized(x.shape, axis, len(span) * span.step))
        x = values.pad(x, {axis: (span.start, shape[axis] - span.start - x.shape[axis])})
    return x


def _pack(call: Call, dialect: Dialect, *parts: Value) -> Value:
    axis = call.attrs["axis"]
    return values.concat([reshape(x, resized(call.outputs[0].shape, axis, 1)) for x in parts], axis)


def _split(call: Call, dialect: Dialect, x: Value) -> list[Value]:
    sizes = call.attrs.get("size_splits") or [1] * len(call.outputs)
    spans = [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    parts = [values.sliced(x, {call.attrs["axis"]: span}) for span in spans]
    return [reshape(part, spec.shape) for part, spec in zip(parts, call.outputs, strict=True)]


def _reduction(call: Call, dialect: Dialect, x: Value) -> Value:
    return _reshape(call, dialect, reduce(_OPERATORS[call.op.name], x, call.attrs["axis"], dialect))


def _mean(call: Call, dialect: Dialect, x: Value) -> Value:
    total = _reshape(call, dialect, reduce("+", widened(x), call.attrs["axis"], dialect))
    return apply("x / y", total, full((), x.size // total.size, total.dtype), dtype=x.dtype)


def _position(call: Call, dialect: Dialect, x: Value) -> Value:
    """The least of the positions that hold the extreme or a NaN."""
    axes, dtype = [call.attrs["axis"]], call.outputs[0].dtype
    extreme = reduce(call.op.name.removeprefix("Arg").lower(), x, axes, dialect)
    hits = apply("x == y || x != x", x, extreme, dtype=dtype)
    places = formulas.positions(x.shape, axes, dtype)
    chosen = apply("x ? y : z", hits, places, full((), x.shape[axes[0]], dtype))
    return _reshape(call, dialect, reduce("min", chosen, axes, dialect))


def _softmax(call: Call, dialect: Dialect, x: Value) -> Value:
    axes, wide = [call.attrs["axis"]], widened(x)
    shifted = apply("x - y", wide, reduce("max", wide, axes, dialect))
    weights = apply("exp(x)", shifted)
    total = reduce("+", weights, axes, dialect)
    if call.op.name == "Softmax":
        return apply("x / y", weights, total, dtype=x.dtype)
    return apply("x - y", shifted, apply("log(x)", total), dtype=x.dtype)


def _add_all(call: Call, dialect: Dialect, *terms: Value) -> Value:
    total = fold(lambda x, y: apply("x + y", x, y), map(widened, terms))
    return cast(total, call.outputs[0].dtype)


def _matmul(call: Call, dialect: Dialect, a: Value, b: Value) -> Value:
    rank = len(call.outputs[0].shape)
    operands = []
    for x, is_flipped in ((a, call.attrs["transpose_a"]), (b, call.attrs["transpose_b"])):
        order = [*range(rank - 2), rank - 1, rank - 2] if is_flipped else range(rank)
        operands.append(values.transpose(reshape(x, (1,) * (rank - len(x.shape)) + x.shape), order))
    a, b = operands
    a, b = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return _reshape(call, dialect, contract(a, b, [rank - 1], dialect))


def checked(name: str, indices: Value, rows: int) -> Value:
    """One that is out of range is reported, and 0 takes its place until the host hears of it."""
    report = f"report(faults, {expressions.INDEX_FAULTS[name]}, x, y)"
    text = f"if (x < 0 || x >= y) {{ {report}; return 0; }}\nreturn x;"
    return apply(text, indices, full((), rows, dtypes.int64))


def _gather(call: Call, dialect: Dialect, rows: Value, indices: Value) -> Value:
    return Take(*call.outputs[0], (values.flat(rows), checked("Gather", indices, rows.shape[0])))


def _scatter(call: Call, dialect: Dialect, updates: Value, indices: Value) -> Value:
    shape, dtype = call.outputs[0]
    rows = checked("ScatterAddRows", indices, shape[0])  # As the decompositions report it.
    return cast(totals.scatter(call, widened(updates), rows, dialect), dtype)


def _scan(call: Call, dialect: Dialect, x: Value) -> Value:
    return cast(totals.scan(call, widened(x), dialect), x.dtype)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_OPERATORS, _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    **dict.fromkeys(("BroadcastTo", "Fill"), _broadcast),
    **dict.fromkeys(("ExpandDims", "Reshape", "Squeeze"), _reshape),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("OnesLike", "ZerosLike"), _like),
    **dict.fromkeys(("SplitV", "Unpack"), _split),
    **dict.fromkeys(window_ops.AVERAGE_POOLS, windows.average_pool),
    **dict.fromkeys(window_ops.CONVOLUTIONS, windows.convolution),
    **dict.fromkeys(window_ops.FILTER_GRADIENTS, windows.filter_gradient),
    **dict.fromkeys(window_ops.INPUT_GRADIENTS, windows.input_gradient),
    **dict.fromkeys(window_ops.MAX_POOLS, windows.max_pool),
    **dict.fromkeys(window_ops.MAX_POOL_GRADIENTS, windows.max_pool_gradient),
    **dict.fromkeys(totals.SCANS, _scan),
    **dict.fromkeys(totals.SCATTERS, _scatter),
    "AddN": _add_all,
    "Cast": lambda call, dialect, x: cast(x, call.outputs[0].dtype),
    "ConcatV2": lambda call, dialect, *parts: values.concat(parts, call.attrs["axis"]),
    "Gather": _gather,
    "Iota": lambda call, dialect: Iota(*call.outputs[0]),
    "MatMul": _matmul,
    "Mean": _mean,
    "Pack": _pack,
    "StatelessRandomUniform": lambda call, dialect, key: draws.uniform(
        key, call.outputs[0], dialect
    ),
    "StridedSlice": lambda call, dialect, x: values.sliced(x, _ranges(call, x.shape)),
    "StridedSliceGrad": _embed,
    "Transpose": lambda call, dialect, x: values.transpose(x, call.attrs["perm"]),
}
WINDOWS = window_ops.WINDOWS
_BILINEAR = {_matmul, windows.convolution, windows.filter_gradient, windows.input_gradient}
