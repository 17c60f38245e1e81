"""The programs of single ops, and kernels for every device that runs programs."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from plugrad_core.extend import Call, DType, Op, PreparedKernel, Spec, dtypes, errors
from plugrad_devices.codegen import expressions
from plugrad_devices.codegen.program import (
    Apply,
    Cast,
    Constant,
    Input,
    Node,
    Position,
    Program,
    Reduce,
    computed_as,
)

Shape = tuple[int, ...]
Function = Callable[..., Any]

# Those that are likely names. `T` and `faults` are the generator's own.
_KEYWORDS = {"T", "const", "constant", "default", "faults", "half", "kernel", "local", "long"}
_KEYWORDS |= {"private", "short", "signed"}


@runtime_checkable
class RunsPrograms(Protocol):
    """A device that builds programs."""

    def _program_kernel(
        self,
        program: Program,
        shape: Shape,
        inputs: Sequence[Shape],
        reduced: Shape = (),
        keep_dims: bool = False,
    ) -> Function:
        """A function of buffers of the shapes `inputs`, which broadcast to `shape`.

        It returns a buffer, or a list for several outputs. A `Position` counts the elements of
        the reduced axes, or all elements if there is no reduction.
        """


def _kernel(call: Call, program: Program, shape: Shape, *rest: Any) -> Function:
    device: Any = call.device
    return device._program_kernel(program, shape, *rest)  # type: ignore[no-any-return]


def elementwise(call: Call, text: str | None = None) -> Any:
    """The kernel for an op's C: that of its definition, unless `text` is given."""
    found = node_for(call.op, call.inputs, call.outputs, call.attrs, text)
    if found is None:
        return NotImplemented
    node, numbers = found
    program = Program.of(*(Input(dtype) for _, dtype in call.inputs), *numbers, node)
    return _kernel(call, program, call.outputs[0].shape, [shape for shape, _ in call.inputs])


def node_for(
    op: Op,
    inputs: Sequence[Spec],
    outputs: Sequence[Spec],
    attrs: Mapping[str, Any],
    text: str | None = None,
) -> tuple[Apply, list[Constant]] | None:
    """The node for a call, and the attributes that follow the inputs among its arguments."""
    vectorizes = text is None and "vectorizes" in op.traits
    if op.family != "elementwise" or op.variadic or len(outputs) != 1:
        raise errors.PluginError(
            f"{op.name} cannot have the expression {text or op.expression!r} for a kernel. That "
            "takes an op of family='elementwise', with named inputs and one output."
        )
    is_proven = text is None and "exact" in op.traits
    shared = [spec for i, spec in enumerate(inputs) if op.input_name(i) not in op.own_dtype]
    if (text := text or op.expression_for((shared or outputs)[0].dtype)) is None:
        return None
    text = text.strip()
    origin = "" if is_proven else f"the `expression` of {op.name}, {text!r}"
    used = [name for name in attrs if name in re.findall(r"\w+", text)]
    involved = [spec.dtype for spec in (*outputs, *inputs)]
    numbers = [_number(op, name, attrs[name], involved) for name in used]
    kinds = [spec.dtype.kind for spec in inputs] + [number.dtype.kind for number in numbers]
    for name, kind in zip((*op.inputs, *used), kinds, strict=True):
        if kind == "f" and not vectorizes:  # OpenCL takes no float as a condition.
            text = re.sub(rf"((?:^|[(,?:]|\breturn\b)\s*{name})(?=\s*\?)", r"\1 != 0", text)
    # Some names that Python allows are keywords in some C.
    names = {name: f"{name}_given" if name in _KEYWORDS else name for name in (*op.inputs, *used)}
    text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
    args = tuple(range(len(names)))
    return Apply(text, args, outputs[0].dtype, tuple(names.values()), vectorizes, origin), numbers


def _number(op: Op, name: str, value: Any, involved: Sequence[DType]) -> Constant:
    """An attribute as an operand. Among floats it is one too, so that `1 / n` is a fraction."""
    if not isinstance(value, int | float):
        raise errors.ArgumentTypeError(
            f"{op.name}: its C expression needs {name} to be a number, not {value!r}."
        )
    floating = next((dtype for dtype in involved if dtype.is_floating), None)
    if floating is None and isinstance(value, int):
        wide = dtypes.int64 in involved or abs(value) >= 2**31
        return Constant(value, dtypes.int64 if wide else dtypes.int32)
    return Constant(value, computed_as(floating or dtypes.float32))


def _cast(call: Call) -> Function:
    (shape, source), target = call.inputs[0], call.outputs[0].dtype
    if source is target:
        return lambda x: x
    return _kernel(call, Program.of(Input(source), Cast((0,), target)), shape, [shape])


def _reduction(call: Call) -> Any:
    (shape, dtype), name = call.inputs[0], call.op.name
    if name == "Mean" and not dtype.is_floating:
        return NotImplemented
    program = Program.of(Input(dtype), Reduce(name, 0, dtype))
    return _kernel(call, program, shape, [shape], call.attrs["axis"], call.attrs["keep_dims"])


def _iota(call: Call) -> Function:
    return _kernel(call, Program.of(Position(dtypes.int32)), call.outputs[0].shape, [])


def _extreme(call: Call, name: str) -> tuple[Function, list[Shape], list[Node]]:
    """A kernel for Max or Min along the axis; then the shapes and nodes of the input and that."""
    (shape, dtype), axis = call.inputs[0], call.attrs["axis"]
    reduces = {"Max": "Any", "Min": "All"}[name] if dtype.is_bool else name
    program = Program.of(Input(dtype), Reduce(reduces, 0, dtype))
    kept = (*shape[:axis], 1, *shape[axis + 1 :])
    return _kernel(call, program, shape, [shape], (axis,), True), [shape, kept], [Input(dtype)] * 2


def _position(call: Call) -> Function:
    """The least of the positions that hold the extreme or a NaN."""
    extreme, shapes, inputs = _extreme(call, call.op.name.removeprefix("Arg"))
    dtype, axis = call.outputs[0].dtype, call.attrs["axis"]
    program = Program.of(
        *inputs,
        Constant(shapes[0][axis], dtype),
        Position(dtype),
        Apply("x == y || x != x", (0, 1), dtypes.bool),
        Apply("x ? y : z", (4, 3, 2), dtype),
        Reduce("Min", 5, dtype),
    )
    first = _kernel(call, program, shapes[0], shapes, (axis,))
    return lambda x: first(x, extreme(x))


def _softmax(call: Call) -> Function:
    (shape, dtype), axis = call.inputs[0], call.attrs["axis"]
    largest, shapes, inputs = _extreme(call, "Max")
    wide = computed_as(dtype)
    summed = Program.of(*inputs, Apply("exp(x - y)", (0, 1), wide), Reduce("Sum", 2, wide))
    total = _kernel(call, summed, shape, shapes, (axis,), True)
    text = "exp(x - y) / z" if call.op.name == "Softmax" else "x - y - log(z)"
    scaled = Program.of(*inputs, Input(wide), Apply(text, (0, 1, 2), dtype))
    scale = _kernel(call, scaled, shape, [*shapes, shapes[1]])

    def kernel(x: Any) -> Any:
        peak = largest(x)
        return scale(x, peak, total(x, peak))

    return kernel


KERNELS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(expressions.REDUCTIONS, _reduction),
    "ArgMax": _position,
    "ArgMin": _position,
    "Cast": _cast,
    "Iota": _iota,
    "LogSoftmax": _softmax,
    "Softmax": _softmax,
}
"""The `prepare` functions that serve any device that `RunsPrograms`."""


def expression_kernel(expression: str) -> PreparedKernel:
    """A native kernel for an elementwise op, from one C expression.

        plugin.kernel("Softsign", "opencl")(expression_kernel("x / (1 + fabs(x))"))

    The expression names the op's inputs and its numeric attributes, and may call C's math
    functions. `T` is the type of the result. Broadcasting, strides and dtypes are handled. On a
    device that builds no C, the kernel declines.
    """
    if not isinstance(expression, str):
        raise errors.ArgumentTypeError(f"A C expression is a string, not {expression!r}.")
    if ";" in expression:
        raise errors.InvalidArgumentError(
            f"{expression!r} is not one C expression: it has ';'. "
            "For statements, write a whole kernel."
        )
    Op("expression_kernel", family="elementwise", expression=expression)  # It checks the rest.

    def prepare(call: Call) -> Any:
        builds = isinstance(call.device, RunsPrograms)
        return elementwise(call, expression) if builds else NotImplemented

    return PreparedKernel(prepare, direct=True)
