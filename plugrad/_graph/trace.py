"""`Trace`: one plain list of steps over numbered values, each of which is made once."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.values import TensorType


@dataclass(slots=True, eq=False)
class Step:
    """An op (`plan`), a read or write (`variable`), or a compiled run of `members` (`kernel`).

    Attributes:
        compilable: A compiler may take it: a compilable op whose kernel no plugin has replaced.
        is_barrier: It has state, or runs Python that may use any. Nothing moves across it.
        repeat: Steps that differ in this are repeated on purpose, to save memory.
    """

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    plan: Plan | None = None
    variable: weakref.ref[Variable] | None = None
    compilable: bool = False
    is_barrier: bool = False
    repeat: int = 0
    kernel: Callable[..., Sequence[Any]] | None = None
    plugin: str = ""
    members: Sequence["Step"] = ()

    def has(self, trait: str) -> bool:
        return self.plan is not None and trait in self.plan.op.traits

    @property
    def reads(self) -> bool:
        return self.variable is not None and not self.inputs

    @property
    def writes(self) -> bool:
        return self.variable is not None and not self.outputs

    @property
    def is_stateful(self) -> bool:
        return self.variable is not None or self.is_barrier or self.has("draws_key")


@dataclass
class Trace:
    """The first `arguments` values are the call's tensors. `types` has every value's type."""

    arguments: int = 0
    types: list[TensorType] = field(default_factory=list)
    constants: dict[int, Tensor] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    # The ids of the constants from before the call.
    captured: set[int] = field(default_factory=set)

    def add_value(self, type_: TensorType) -> int:
        self.types.append(type_)
        return len(self.types) - 1

    def users(self) -> dict[int, list[Step | None]]:
        """The steps that take each value. None stands for the caller."""
        found: dict[int, list[Step | None]] = {value: [None] for value in self.results}
        for step in self.steps:
            for value in step.inputs:
                found.setdefault(value, []).append(step)
        return found


def taken_from_outside(steps: Sequence[Step]) -> list[int]:
    made = {value for step in steps for value in step.outputs}
    return [*dict.fromkeys(value for step in steps for value in step.inputs if value not in made)]


def needed_outside(steps: Sequence[Step], users: dict[int, list[Step | None]]) -> list[int]:
    inside: set[Step | None] = set(steps)
    made: Iterable[int] = (value for step in steps for value in step.outputs)
    return [value for value in made if not inside.issuperset(users.get(value, ()))]
