"""Turns a trace into a Python function with one line for each step.

The source is made of numbered names alone. Each value is deleted after its last use, which hands
its buffer back to the device's pool for the next step.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plugrad._graph.trace import Step, Trace
from plugrad_core.engine import execution
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import transaction
from plugrad_core.types.errors import PluginError


class Replay:
    """Runs a trace on the buffers of new arguments."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names: dict[str, Any] = {f"v{v}": each._buffer for v, each in trace.constants.items()}
        self._names["wrap"] = wrap
        self._lines = ["def replay(" + ", ".join(f"v{v}" for v in range(trace.arguments)) + "):"]
        self._steps_by_line: dict[int, Step] = {}
        written = {
            v._id: s.variable
            for s in trace.steps
            if s.writes and s.variable and (v := s.variable()) is not None
        }
        self._written = list(written.values())
        self._write()
        exec(compile("\n    ".join(self._lines), "<plugrad.function>", "exec"), self._names)
        self._function: Callable[..., list[Tensor] | None] = self._names.pop("replay")

    def _write(self) -> None:
        trace, lines = self._trace, self._lines
        variables: dict[int, str] = {}
        for step in trace.steps:
            if step.variable is not None and id(step.variable()) not in variables:
                name = variables[id(step.variable())] = f"x{len(variables)}"
                self._names[f"find_{name}"] = step.variable
                lines.append(f"if ({name} := find_{name}()) is None: return None")
        last_use = {
            v: index
            for index, step in enumerate(trace.steps)
            for v in (*step.inputs, *step.outputs)
        }
        dying: dict[int, list[str]] = {}
        for value in last_use.keys() - trace.constants.keys() - set(trace.results):
            dying.setdefault(last_use[value], []).append(f"v{value}")
        for index, step in enumerate(trace.steps):
            inputs, outputs = (
                ", ".join(f"v{v}" for v in each) for each in (step.inputs, step.outputs)
            )
            variable = variables.get(id(step.variable and step.variable()))
            if step.reads:
                lines.append(f"{outputs} = {variable}._value._buffer")
            elif step.writes:
                lines.append(f"{variable}._swap({inputs})")
            else:
                self._names[f"k{index}"] = self._kernel(f"k{index}", step)
                targets = outputs if step.plan and step.plan.single else f"[{outputs}]"
                lines.append(f"{targets} = k{index}({inputs})")
                self._steps_by_line[len(lines)] = step
            if index in dying:
                lines.append(f"del {', '.join(dying[index])}")
        self._names.update({f"t{value}": trace.types[value] for value in trace.results})
        lines.append(f"return [{', '.join(f'wrap(v{v}, t{v})' for v in trace.results)}]")

    def _kernel(self, name: str, step: Step) -> Callable[..., Any]:
        if step.plan is not None:
            return step.plan.run or partial(execution.run_checked, step.plan)
        return partial(_first_call, weakref.ref(self), name, step)

    def __call__(self, buffers: Sequence[Any]) -> list[Tensor] | None:
        """The results, or None if a variable of the trace is gone."""
        if not self._written:
            return self._run(buffers)
        # After an error, the writes that came before it stay, as they would eagerly.
        variables = [variable for find in self._written if (variable := find()) is not None]
        return transaction(variables, partial(self._run, buffers), survives=Exception)

    def _run(self, buffers: Sequence[Any]) -> list[Tensor] | None:
        try:
            return self._function(*buffers)
        except Exception as error:
            inner = error.__traceback__ and error.__traceback__.tb_next
            step = self._steps_by_line.get(inner.tb_lineno if inner else 0)
            if step is not None and step.plan is not None:
                execution.blame(step.plan, error)
            elif step is not None:
                error.add_note(f"Raised in a kernel that plugin {step.plugin!r} compiled.")
            raise


def _first_call(owner: "weakref.ref[Replay]", name: str, step: Step, *buffers: Any) -> Any:
    """Checks a compiled kernel's results once, and then steps aside."""
    replay = owner()
    assert replay is not None and step.kernel is not None
    results = step.kernel(*buffers)
    types = [replay._trace.types[value] for value in step.outputs]
    try:
        got: Any = [t.device.describe(each) for t, each in zip(types, results, strict=True)]
    except (AttributeError, TypeError, ValueError):
        got = None
    if type(results) not in (list, tuple) or got != [type_.spec for type_ in types]:
        raise PluginError(
            f"The kernel that plugin {step.plugin!r} compiled must return a list of buffers of "
            f"{', '.join(str(type_.spec) for type_ in types)}, and it returned "
            f"{', '.join(map(str, got)) if got else repr(results)[:60]}."
        )
    replay._names[name] = step.kernel
    return results
