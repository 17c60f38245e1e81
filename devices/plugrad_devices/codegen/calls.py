"""The programs of single ops, and kernels for every device that runs programs."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from plugrad_core.extend import Call, DType, PreparedKernel, dtypes, errors
from plugrad_devices.codegen import expressions
from plugrad_devices.codegen.program import (
    Apply,
    Expression,
    Input,
    Node,
    Position,
    Program,
    Reduce,
    check_expression,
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


def _mapping(call: Call, node: Callable[[Shape], Node], numbers: Sequence[Any] = ()) -> Function:
    """The kernel for one node on the call's inputs and on `numbers`, which are NumPy scalars."""
    specs = [*call.inputs, *(((), dtypes.as_dtype(number.dtype)) for number in numbers)]
    program = Program.of(*(Input(dtype) for _, dtype in specs), node(tuple(range(len(specs)))))
    kernel = _kernel(call, program, call.outputs[0].shape, [shape for shape, _ in specs])
    if not numbers:
        return kernel
    extra = [call.device.upload(np.asarray(number)) for number in numbers]
    return lambda *buffers: kernel(*buffers, *extra)


def _elementwise(call: Call) -> Function:
    name, dtype = call.op.name, call.outputs[0].dtype
    if name == "Cast" and dtype is call.inputs[0].dtype:
        return lambda x: x
    numbers = [computed_as(dtype).as_numpy_dtype(call.attrs["alpha"])] if "Leaky" in name else []
    return _mapping(call, lambda args: Apply(name, args, dtype), numbers)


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
        Input(dtype),
        Position(dtype),
        Apply("Equal", (0, 1), dtypes.bool),
        Apply("NotEqual", (0, 0), dtypes.bool),
        Apply("LogicalOr", (4, 5), dtypes.bool),
        Apply("SelectV2", (6, 3, 2), dtype),
        Reduce("Min", 7, dtype),
    )
    first = _kernel(call, program, shapes[0], [*shapes, ()], (axis,))
    beyond = call.device.upload(np.asarray(shapes[0][axis], dtype.dtype))
    return lambda x: first(x, extreme(x), beyond)


def _softmax(call: Call) -> Function:
    (shape, dtype), axis = call.inputs[0], call.attrs["axis"]
    largest, shapes, inputs = _extreme(call, "Max")
    wide = computed_as(dtype)
    weights = [*inputs, Apply("Sub", (0, 1), wide), Apply("Exp", (2,), wide)]
    summed = Program.of(*weights, Reduce("Sum", 3, wide))
    total = _kernel(call, summed, shape, shapes, (axis,), True)
    if call.op.name == "Softmax":
        scaled = Program.of(*weights, Input(wide), Apply("RealDiv", (3, 4), dtype))
    else:
        logarithm: list[Node] = [Input(wide), Apply("Log", (3,), wide)]
        scaled = Program.of(*weights[:3], *logarithm, Apply("Sub", (2, 4), dtype))
    scale = _kernel(call, scaled, shape, [*shapes, shapes[1]])

    def kernel(x: Any) -> Any:
        peak = largest(x)
        return scale(x, peak, total(x, peak))

    return kernel


KERNELS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(expressions.OPS, _elementwise),
    **dict.fromkeys(expressions.REDUCTIONS, _reduction),
    "ArgMax": _position,
    "ArgMin": _position,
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
    check_expression(expression)
    used = set(re.findall(r"\w+", expression))

    def prepare(call: Call) -> Any:
        if not isinstance(call.device, RunsPrograms):
            return NotImplemented
        if call.op.family != "elementwise" or call.op.variadic or len(call.outputs) != 1:
            raise errors.PluginError(
                f"{call.op.name} cannot have the expression {expression!r} for a kernel. That "
                "takes an op of family='elementwise', with named inputs and one output."
            )
        dtype, attrs = call.outputs[0].dtype, [name for name in call.attrs if name in used]
        floats = [spec.dtype for spec in (*call.outputs, *call.inputs) if spec.dtype.is_floating]
        numbers = [_number(call, name, floats[0] if floats else None) for name in attrs]
        text, names = _without_keywords(expression, (*call.op.inputs, *attrs))
        return _mapping(call, lambda args: Expression(text, names, args, dtype), numbers)

    return PreparedKernel(prepare, direct=True)


def _without_keywords(text: str, names: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Renames the parameters that Python allows and some C does not."""
    new = {name: f"{name}_given" if name in _KEYWORDS else name for name in names}
    return re.sub(r"\w+", lambda word: new.get(word[0], word[0]), text), tuple(new.values())


def _number(call: Call, name: str, floating: DType | None) -> Any:
    """An attribute as an operand. Among floats it is one too, so that `1 / n` is a fraction."""
    value = call.attrs[name]
    if not isinstance(value, int | float):
        raise errors.ArgumentTypeError(
            f"{call.op.name}: its C expression needs {name} to be a number, not {value!r}."
        )
    if floating is None and isinstance(value, int):
        wide = any(spec.dtype is dtypes.int64 for spec in call.inputs) or abs(value) >= 2**31
        return np.int64(value) if wide else np.int32(value)
    return computed_as(floating or dtypes.float32).as_numpy_dtype(value)
