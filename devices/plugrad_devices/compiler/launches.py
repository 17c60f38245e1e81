"""A program as calls of a device's kernels, each with its source, its numbers and its groups.

On a GPU a call or an allocation costs the host more than a small launch costs the GPU. So there,
small launches that are independent run side by side, and small temporaries lie in one buffer.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import dtypes
from plugrad_devices.compiler.arena import Arena
from plugrad_devices.compiler.dialect import Dialect, KernelSource
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED
from plugrad_devices.compiler.schedule import SMALL, Launch, Program
from plugrad_devices.compiler.tasks import source_of
from plugrad_devices.compiler.values import Input, Value

_ALIGNMENT = 256
_MOST_TASKS = 16  # Side by side. A build takes as long as all of theirs.
_LOOKBACK = 32  # A launch that runs far earlier than planned holds its memory for longer.


class KernelCall(NamedTuple):
    """The kernel takes `numbers`, then `operands`, and the record of faults if it `can_fault`."""

    source: KernelSource
    groups: int
    numbers: NDArray[np.int64]
    operands: list[Value]
    can_fault: bool


class _Part(NamedTuple):
    """A launch within a kernel. Each of its groups does a block of `rows`."""

    launch: Launch
    rows: int

    @property
    def groups(self) -> int:
        return -(-self.launch.rows // self.rows)


def calls_of(program: Program, dialect: Dialect, target_groups: int) -> list[KernelCall]:
    parts = []
    for step in program.steps:
        assert isinstance(step, Launch)
        blocks = target_groups if dialect.threads else min(target_groups, 1 + step.work // SMALL)
        parts.append(_Part(step, step.rows_per_block(blocks)))
    stages = _side_by_side(parts, dialect)
    scratch, offsets = _scratch_for(stages, program.outputs, dialect)
    return [_call(stage, scratch, offsets, dialect) for stage in stages]


def _operands(stage: Sequence[_Part]) -> list[Value]:
    return [*dict.fromkeys(value for part in stage for value in part.launch.operands)]


def _side_by_side(parts: Sequence[_Part], dialect: Dialect) -> list[list[_Part]]:
    """A small launch joins the first stage of small ones that comes after all that it reads."""

    def fit(stage: Sequence[_Part]) -> bool:
        return (
            all(part.groups <= dialect.max_joined_groups for part in stage)
            and sum(len(part.launch.tasks) for part in stage) <= _MOST_TASKS
            and len(_operands(stage)) <= dialect.max_operands
        )

    stages, ready = list[list[_Part]](), dict[Value, int]()
    for part in parts:
        first = max(0, len(stages) - _LOOKBACK, *(ready.get(v, 0) for v in part.launch.reads))
        at = next((i for i in range(first, len(stages)) if fit([part, *stages[i]])), len(stages))
        stages += [[]] * (at == len(stages))
        stages[at].append(part)
        ready |= {value: max(at + 1, ready.get(value, 0)) for value in part.launch.writes}
    return stages


def _scratch_for(
    stages: Sequence[Sequence[_Part]], outputs: Sequence[Value], dialect: Dialect
) -> tuple[Value, dict[Value, int]]:
    """The buffer of the small temporaries, and the byte at which each starts."""
    last = {
        value: index
        for index, stage in enumerate(stages)
        for value in _operands(stage)
        if 0 < value.size * value.dtype.size <= dialect.max_scratch_bytes
        and not (isinstance(value, Input) or value in outputs)
    }
    arena, offsets = Arena(_ALIGNMENT), dict[Value, int]()
    for index, stage in enumerate(stages if len(last) > 1 else ()):
        own = [value for value in _operands(stage) if value in last]
        offsets |= {v: arena.take(v.size * v.dtype.size) for v in own if v not in offsets}
        for value in own:
            if last[value] == index:
                arena.free(offsets[value])
    return Value((arena.size // 4,), dtypes.int32), offsets


def _call(
    stage: Sequence[_Part], scratch: Value, offsets: Mapping[Value, int], dialect: Dialect
) -> KernelCall:
    """With several parts, the numbers start with each one's groups, branch and own first number.

    Parts that differ only in their numbers share a branch.
    """
    memory = dialect.memory
    operands = [*dict.fromkeys(scratch if v in offsets else v for v in _operands(stage))]
    names = {value: f"b{k}" for k, value in enumerate(operands)}
    names |= dict.fromkeys(offsets, names.get(scratch, ""))
    if len(stage) == 1:
        body, numbers = _run_part(stage[0], dialect.group, names, offsets, dialect)
    else:
        branches, table, numbers = dict[str, int](), list[int](), []
        for part in stage:
            text, own = _run_part(part, "group", names, offsets, dialect)
            table += [part.groups, branches.setdefault(text, len(branches))]
            table.append(3 * len(stage) + len(numbers))
            numbers += own
        lines = [
            f"long group = {dialect.group}, part = 0;",
            "for (; group >= n[part]; part += 3) group -= n[part];",
            "const long branch = n[part + 1];",
            "n += n[part + 2];",
            *(block(f"if (branch == {index})", text) for text, index in branches.items()),
        ]
        body, numbers = "\n".join(lines), table + numbers
    functions = [task.function for part in stage for task, _ in part.launch.tasks]
    can_fault, shared = any(f.can_fault for f in functions), max(f.shared_bytes for f in functions)
    parameters = [f"{memory} const long *n", *(f"{memory} void *{names[v]}" for v in operands)]
    parameters += [f"{memory} long *faults"] * can_fault
    text = source_of(functions, dialect) + block(
        f"{dialect.kernel} run({', '.join(parameters)})",
        f"{dialect.shared} long shared[{shared // 8}];" * bool(shared),
        body,
    )
    is_foreign = any(function.origins for function in functions)
    source = KernelSource(text, "run", len(parameters), dialect.threads or 1, is_foreign)
    groups = sum(part.groups for part in stage)
    return KernelCall(source, groups, np.array(numbers, np.int64), operands, can_fault)


def _run_part(
    part: _Part,
    group: str,
    names: Mapping[Value, str],
    offsets: Mapping[Value, int],
    dialect: Dialect,
) -> tuple[str, list[int]]:
    """C that runs a launch, and its numbers.

    They are the rows, the rows of a block, the offsets in the scratch buffer, and for each task
    where its own numbers start and its units in a row. The tasks' own numbers follow.
    """
    launch, memory = part.launch, dialect.memory
    numbers, own, pointers = [launch.rows, part.rows], list[int](), {}
    for value in launch.operands:
        pointers[value] = names[value]
        if value in offsets:
            pointers[value] = f"(({memory} char *){names[value]} + n[{len(numbers)}])"
            numbers.append(offsets[value])
    lines = [
        f"const long first = {group} * n[1];",
        "const long last = first + n[1] < n[0] ? first + n[1] : n[0];",
    ]
    start = len(numbers) + 2 * len(launch.tasks)
    for index, (task, operands) in enumerate(launch.tasks):
        function, units = task.function, f"n[{len(numbers) + 1}]"
        args = [f"n + n[{len(numbers)}]", f"first * {units}", f"last * {units}"]
        args += [f"({memory} {STORED[value.dtype]} *){pointers[value]}" for value in operands]
        args += ["faults"] * function.can_fault + ["shared"] * bool(function.shared_bytes)
        lines += [f"{dialect.barrier};"] * bool(index and dialect.threads)
        lines.append(f"{function.name}({', '.join(args)});")
        numbers += [start + len(own), task.units // launch.rows]
        own += task.numbers
    return "\n".join(lines), numbers + own
