"""`expression_kernel`, which plugins use. It imports the compiler only when an op needs it."""

import warnings
from typing import Any

from plugrad_core.extend import Call, Op, PreparedKernel, compilers_of, errors


def expression_kernel(expression: str) -> PreparedKernel:
    """A native kernel for an elementwise op, from one C expression.

        plugin.kernel("Softsign", "opencl")(expression_kernel("x / (1 + fabs(x))"))

    The expression names the op's inputs and its numeric attributes, and may call C's math
    functions. `T` is the type of the result. Broadcasting, strides and dtypes are handled. Where
    nothing builds C for the call, the kernel declines with a warning.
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
        for compiler, _ in compilers_of(call.device):
            if (kernel := compiler._from_expression(call, expression)) is not NotImplemented:
                return kernel
        listed = ", ".join(str(spec.dtype) for spec in call.inputs)
        warnings.warn(
            f"The expression_kernel of {call.op.name}({listed}) is not used on {call.device}, "
            "which builds no C for it. That takes a KernelCompiler, or on the CPU a C compiler, "
            "and real numbers. The op runs as if it had no such kernel.",
            errors.PluginWarning,
            stacklevel=1,
        )
        return NotImplemented

    return PreparedKernel(prepare, direct=True)
