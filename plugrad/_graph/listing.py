"""A trace as text."""

from collections.abc import Iterator

from plugrad._graph.trace import Step, Trace
from plugrad_core.frontend import conversion


def listing(trace: Trace) -> str:
    def name(value: int) -> str:
        constant = trace.constants.get(value)
        number = None if constant is None else conversion.literal_value(constant)
        if number is not None:
            return f"{number:.7g}"
        return f"%{value}" if constant is None else f"constant{value}"

    def typed(values: tuple[int, ...]) -> str:
        return ", ".join(f"%{value}: {trace.types[value].spec}" for value in values)

    def lines(step: Step) -> Iterator[str]:
        arguments = [*map(name, step.inputs)]
        if step.variable is not None:
            variable = repr(getattr(step.variable(), "name", "?"))
            yield (
                f"{typed(step.outputs)} = read {variable}"
                if step.reads
                else f"assign {arguments[0]} to {variable}"
            )
        elif step.plan is not None:
            defaults = step.plan.op.attrs
            arguments += [
                f"{k}={v!r:.40}" for k, v in step.plan.attrs.items() if v is not defaults[k]
            ]
            yield f"{typed(step.outputs)} = {step.name}({', '.join(arguments)})"
        else:
            what = f"fused kernel of {len(step.members)} ops from {step.plugin!r}"
            yield f"{typed(step.outputs)} = {what}:"
            yield from (f"    {line}" for member in step.members for line in lines(member))

    kernels = [step for step in trace.steps if step.variable is None]
    ops = sum(len(step.members) or 1 for step in kernels)
    return "\n".join(
        [
            f"{ops} op{'s' * (ops != 1)} in {len(kernels)} kernel{'s' * (len(kernels) != 1)}",
            f"arguments {typed(tuple(range(trace.arguments))) or 'none'}",
            *(line for step in trace.steps for line in lines(step)),
            f"return {', '.join(map(name, trace.results)) or 'nothing'}",
        ]
    )
