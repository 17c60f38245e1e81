"""What the compiler hands to a device: C functions, and the calls to make of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import indent
from typing import NamedTuple

from plugrad_devices.compiler.dialect import Dialect


@dataclass(frozen=True)
class Function:
    """C that works on the units from `first` up to `last`, whatever the sizes.

    Its `body` finds sizes, strides and constants in `const long *n`, and its operands in `p0`,
    `p1` and so on. Where a group of threads runs it together, they share the memory `shared`.

    Attributes:
        pointers: The C type of each operand's elements.
        definitions: What must precede it. Functions in one file may have some in common.
        origins: The ops of plugins whose text is in it, for a compiler's error.
    """

    body: str
    pointers: tuple[str, ...]
    definitions: tuple[str, ...] = ()
    can_fault: bool = False
    shared_bytes: int = 0
    origins: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def name(self) -> str:
        return name_for("task", self.body, *self.pointers, *self.definitions)

    def text(self, dialect: Dialect) -> str:
        memory = dialect.memory
        parameters = [f"{memory} const long *n", "long first", "long last"]
        parameters += [f"{memory} {type_} *p{k}" for k, type_ in enumerate(self.pointers)]
        parameters += [f"{memory} long *faults"] * self.can_fault
        parameters += [f"{dialect.local} long *shared"] * bool(self.shared_bytes)
        kind = "CONTRACTING" * ("CONTRACTS" in self.body)
        head = f"{dialect.task} {kind} void {self.name}({', '.join(parameters)})"
        return f"{head} {{\n{indent(self.body, '    ')}\n}}"


def name_for(kind: str, *texts: str) -> str:
    """A C name that is the same for the same texts, in every process."""
    return f"{kind}_{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}"


def source_of(functions: Sequence[Function], dialect: Dialect) -> str:
    definitions = dict.fromkeys(text for each in functions for text in each.definitions)
    texts = [each.text(dialect) for each in dict.fromkeys(functions)]
    return "\n".join([dialect.prelude, *definitions, *texts, ""])


def each_unit(dialect: Dialect) -> str:
    """The head of a loop over a task's units, which the threads of a group share out."""
    thread, step = dialect.thread or 0, dialect.threads or 1
    return f"for (long unit = first + {thread}; unit < last; unit += {step})"


class Task(NamedTuple):
    """A call of a function. Any threads may share out its `units`, which are independent.

    Attributes:
        work: About how many additions would take as long.
        grain: Units that are best kept together.
    """

    function: Function
    numbers: tuple[int, ...]
    units: int
    work: int
    grain: int = 1


class Numbers:
    """Collects a task's numbers, while its source is written with names for them."""

    def __init__(self) -> None:
        self.values: list[int] = []
        self.declarations: list[str] = []

    def add(self, value: int) -> str:
        """C that reads `value`."""
        self.values.append(value)
        return f"n[{len(self.values) - 1}]"

    def name(self, name: str, value: int) -> str:
        self.declarations.append(f"const long {name} = {self.add(value)};")
        return name

    def name_all(self, values: Mapping[str, int]) -> None:
        for name, value in values.items():
            self.name(name, value)
