"""`expression_kernel`, which plugins use. It imports the compiler only when an op needs it."""

from typing import Any

from plugrad_core.extend import Call, Op, PreparedKernel, errors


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
        compiled = getattr(call.device, "_compiled", None)
        return compiled(call, expression) if compiled else NotImplemented

    return PreparedKernel(prepare, direct=True)
