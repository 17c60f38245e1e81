"""A translated graph, which runs by calling an importer for each node."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import onnx

import plugrad as pg


@dataclass(frozen=True, eq=False)
class Step:
    """A node.

    Attributes:
        static: The places of the inputs that are read into Python.
        on_host: It is shape arithmetic, for which no device should be waited.
        last_uses: The values that no later step needs.
    """

    label: str
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    bodies: Mapping[str, "Program"]
    static: frozenset[int] = frozenset()
    on_host: bool = False
    last_uses: tuple[str, ...] = ()

    def run(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        inputs: list[Any] = [values[name] if name else None for name in self.inputs]
        for place in self.static:
            if inputs[place] is not None:
                inputs[place] = inputs[place].numpy().tolist()
        bodies = {
            key: Body(program, {name: values[name] for name in program.captures})
            for key, program in self.bodies.items()
        }
        with pg.device("cpu") if self.on_host else nullcontext():
            results = self.function(*inputs, **self.attrs, **bodies)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(self.outputs):
            raise pg.errors.InvalidArgumentError(
                f"The node has {len(self.outputs)} outputs, and its op gives {len(results)}."
            )
        return results


@dataclass(frozen=True, eq=False)
class Program:
    """A graph, or a function's body.

    Attributes:
        stored: Its constants and weights.
        captures: The names that it takes from the graphs around it.
        static, frozen: The inputs and captures that have those roles. See `table.Rule`.
        known: The outputs that depend only on shapes and constants.
        passed_on: For an output that is an input unchanged, the input's place.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_types: tuple[onnx.TypeProto, ...]
    steps: tuple[Step, ...]
    stored: Mapping[str, Any]
    captures: frozenset[str]
    static: frozenset[str]
    frozen: frozenset[str]
    known: frozenset[str]
    passed_on: Mapping[str, int]

    def run(self, given: Mapping[str, Any]) -> tuple[Any, ...]:
        values = {
            name: pg.convert_to_tensor(value) if isinstance(value, pg.Variable) else value
            for name, value in self.stored.items()
        }
        values.update(given)
        for step in self.steps:
            try:
                values.update(zip(step.outputs, step.run(values), strict=False))
            except Exception as error:
                error.add_note(f"In the ONNX node {step.label}.")
                raise
            for name in step.last_uses:
                del values[name]
        return tuple(values[name] if name else None for name in self.outputs)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """As a function's body, whose last inputs may be left out."""
        return self.run(dict.fromkeys(self.inputs) | dict(zip(self.inputs, inputs, strict=False)))


@dataclass(frozen=True, eq=False)
class Body:
    """A graph attribute, as a function that returns a tuple."""

    program: Program
    captured: Mapping[str, Any]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if len(inputs) != len(self.program.inputs):
            raise pg.errors.InvalidArgumentError(
                f"The body takes {len(self.program.inputs)} inputs, and is given {len(inputs)}."
            )
        given = dict(zip(self.program.inputs, inputs, strict=True))
        return self.program.run({**self.captured, **given})
