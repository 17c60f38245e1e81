"""Passes that remove work from a trace. Each is one walk over its steps."""

from typing import Any

from plugrad._graph.trace import Step, Trace


def simplify(trace: Trace) -> None:
    for each in (functionalize, eliminate_common_subexpressions, eliminate_dead_code):
        each(trace)


def _rename(step: Step, names: dict[int, int]) -> None:
    step.inputs = tuple([names.get(value, value) for value in step.inputs])


def functionalize(trace: Trace) -> None:
    """Between barriers, read each variable once at the start and write it once at the end.

    That leaves one pure run for a compiler, and a call that fails there changes no variable. A
    read after a write takes the value written. Random keys are drawn at the start too, in order.
    """
    names: dict[int, int] = {}
    steps: list[Step] = []
    early: list[Step] = []
    pure: list[Step] = []
    held: dict[int, int] = {}  # The value in each variable, by the variable's id.
    writes: dict[int, Step] = {}
    drawn: set[int] = set()

    def flush() -> None:
        steps.extend([*early, *pure, *writes.values()])
        for collection in (early, pure, held, writes, drawn):
            collection.clear()

    for step in trace.steps:
        _rename(step, names)
        key = id(step.variable and step.variable())
        if step.reads and key in held:
            names[step.outputs[0]] = held[key]
        elif step.reads:
            held[key] = step.outputs[0]
            early.append(step)
        elif step.writes:
            held[key], writes[key] = step.inputs[0], step
        elif step.is_barrier:
            flush()
            steps.append(step)
        elif step.plan is not None and step.plan.op.on_host and drawn.issuperset(step.inputs):
            drawn.update(step.outputs)
            early.append(step)
        else:
            pure.append(step)
    flush()
    trace.steps, trace.results = steps, [names.get(value, value) for value in trace.results]


def eliminate_common_subexpressions(trace: Trace) -> None:
    """Skip identities, and ops that have run already on the same values."""
    names: dict[int, int] = {}
    seen: dict[tuple[Any, ...], Step] = {}
    steps = []
    for step in trace.steps:
        _rename(step, names)
        if step.compilable and step.has("identity"):
            names.update(zip(step.outputs, step.inputs, strict=False))
            continue
        # Calls with equal attributes and input types share one plan.
        first = seen.setdefault((step.plan, step.inputs, step.repeat), step)
        if first is step or step.is_stateful:
            steps.append(step)
        else:
            names.update(zip(step.outputs, first.outputs, strict=True))
    trace.steps, trace.results = steps, [names.get(value, value) for value in trace.results]


def eliminate_dead_code(trace: Trace) -> None:
    """Drop the steps and constants that no result and no effect depends on."""
    needed, steps = set(trace.results), []
    for step in reversed(trace.steps):
        if (step.is_stateful and not step.reads) or not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            steps.append(step)
    trace.steps = steps[::-1]
    trace.constants = {value: each for value, each in trace.constants.items() if value in needed}
