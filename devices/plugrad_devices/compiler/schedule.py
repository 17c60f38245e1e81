"""Puts tasks in order, and joins those that can run one block of rows at a time.

A launch runs all its tasks on a block before it starts the next. So what one task stores is still
in the cache when the next loads it, and a normalization and its gradient are one pass over memory.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from plugrad_devices.compiler import fusion, nests, values
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.expressions import Code
from plugrad_devices.compiler.render import render
from plugrad_devices.compiler.tasks import Function, Task
from plugrad_devices.compiler.values import Control, Input, Map, Template, Value

SMALL = 1 << 18
"""The work below which one of a CPU's threads is as fast as all."""

_BLOCK_BYTES = 1 << 18
_FEWEST_ROWS, _MOST_TASKS, _LOOKAHEAD = 8, 24, 16


@dataclass(eq=False)
class Launch:
    """Tasks with their operands. The units of each divide into `rows`, which are independent.

    Attributes:
        by_row: The operands of which each of `even_rows` equal blocks keeps to its own part.
    """

    tasks: list[tuple[Task, Sequence[Value]]]
    rows: int
    reads: set[Value]
    writes: set[Value]
    by_row: set[Value] = field(default_factory=set)
    even_rows: int = 1

    @property
    def work(self) -> int:
        return sum(task.work for task, _ in self.tasks)

    @property
    def operands(self) -> list[Value]:
        return [*dict.fromkeys(value for _, operands in self.tasks for value in operands)]

    @property
    def can_fault(self) -> bool:
        return any(task.function.can_fault for task, _ in self.tasks)

    def rows_per_block(self, blocks: int) -> int:
        """For about so many blocks, or more if several tasks would not share a CPU's cache."""
        if len(self.tasks) > 1:
            blocks = max(blocks, sum(v.size * v.dtype.size for v in self.by_row) // _BLOCK_BYTES)
        grain = max(-(-task.grain * self.rows // task.units) for task, _ in self.tasks)
        return -(-self.rows // (blocks * grain)) * grain


@dataclass
class Program:
    """Steps that write `outputs`. Those are distinct, and none is an input.

    Attributes:
        invariant: Of a loop's body, how many of the first steps need to run only once.
    """

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    steps: list[Launch | Control]
    invariant: int = 0

    def functions(self) -> Iterator[Function]:
        for step in self.steps:
            if isinstance(step, Launch):
                yield from (task.function for task, _ in step.tasks)
            else:
                for body in step.attrs["bodies"]:
                    yield from body.functions()

    def lifetimes(self) -> Iterator[tuple[Launch | Control, list[Value], list[Value]]]:
        """Each step, with the values that it first writes and those that it is the last to need."""
        operands = [
            step.operands
            if isinstance(step, Launch)
            else [*dict.fromkeys(step.args), *step.results]
            for step in self.steps
        ]
        last = {value: index for index, each in enumerate(operands) for value in each}
        for value in {value for each in operands[: self.invariant] for value in each}:
            if last[value] >= self.invariant:  # Each round needs it.
                last[value] = len(operands) - 1
        seen, outputs = set[Value](), {*self.outputs}
        for index, (step, each) in enumerate(zip(self.steps, operands, strict=True)):
            own = [v for v in each if not isinstance(v, Input) and v not in outputs]
            yield step, [v for v in own if v not in seen], [v for v in own if last[v] == index]
            seen.update(own)


def schedule(
    inputs: Sequence[Value],
    results: Sequence[Value],
    dialect: Dialect,
    changing: Collection[Value] = (),
) -> Program:
    """Of a loop's body, the `changing` inputs are those that differ from round to round."""
    outputs: dict[Value, None] = {}
    for result in map(values.flat, results):
        if not result.size:
            result = Input(result.shape, result.dtype)
        elif isinstance(result, Input) or result in outputs:
            result = Map(result.shape, result.dtype, (result,), code=Code("x"))
        outputs[result] = None
    steps = _in_order(_steps([value for value in outputs if value.size], dialect), None)
    varies, once, rest = {*changing, *outputs}, list[Launch | Control](), []
    for step in steps:
        if (
            changing
            and isinstance(step, Launch)
            and not step.can_fault
            and varies.isdisjoint(step.operands)
        ):
            once.append(step)
        else:
            rest.append(step)
            varies.update(step.writes if isinstance(step, Launch) else step.results)
    first = _in_order(once, dialect)
    return Program(inputs, [*outputs], first + _in_order(rest, dialect), len(first))


def _steps(outputs: Sequence[Value], dialect: Dialect) -> list[Launch | Control]:
    """What is not linear is stored, and all is fused again."""
    ordered, stored, alone = values.in_order(outputs), set[Value](), set[Value]()
    while True:
        groups = fusion.fuse(ordered, outputs, stored, alone, dialect.max_operands)
        written = {*outputs, *(value for group in groups for value in group.reads)}
        found, refused = {}, set[Value]()
        for group in groups:
            try:
                found[group] = nests.nests_of(group, written) if group.domain else []
            except nests.NotLinearError as error:
                refused.add(error.value)
        if not refused:
            return [step for pair in found.items() for step in _steps_of(*pair, dialect)]
        assert not refused <= alone, "A value that is alone in its own shape is linear."
        alone |= refused & stored
        stored |= refused


def _steps_of(
    group: fusion.Group, own: Sequence[nests.Nest], dialect: Dialect
) -> list[Launch | Control]:
    first = group.members[0]
    if isinstance(first, Control):
        return [first]
    if isinstance(first, Template):
        return [
            Launch([(first.task, [*first.args, first])], first.task.units, {*first.args}, {first})
        ]
    steps: list[Launch | Control] = []
    for nest in own:
        task, operands, rows, by_row = render(nest, dialect)
        writes = {store.buffer for store in nest.stores}
        steps.append(
            Launch([(task, operands)], task.units, {*operands} - writes, writes, by_row, rows)
        )
    return steps


def _joined(a: Launch, b: Launch, dialect: Dialect | None) -> Launch | None:
    """One launch that runs `a` and then `b`, if that is right and loses no threads."""
    if dialect is None:
        return None
    ours, theirs = a.reads | a.writes, b.reads | b.writes
    rows, shared = math.gcd(a.even_rows, b.even_rows), ours & theirs
    by_row = (a.by_row | b.by_row) - (shared - (a.by_row & b.by_row))
    fewest = _FEWEST_ROWS * (16 if dialect.threads else 1)  # It takes many groups to fill a GPU.
    if a.work + b.work <= dialect.max_serial_work:
        rows, by_row = 1, set()
    elif rows < fewest or not (shared & by_row and shared & a.writes <= by_row):
        return None
    if len(ours | theirs) > dialect.max_operands or len(a.tasks) >= _MOST_TASKS:
        return None
    return Launch([*a.tasks, *b.tasks], rows, a.reads | b.reads, a.writes | b.writes, by_row, rows)


def _in_order(steps: Sequence[Launch | Control], dialect: Dialect | None) -> list[Launch | Control]:
    """Keeps to the order given. With a `dialect`, a step that joins the last launch is first."""
    writers, followers = defaultdict(list), defaultdict(list)
    for index, step in enumerate(steps):
        for value in step.writes if isinstance(step, Launch) else step.results:
            writers[value].append(index)
    waits = []
    for index, step in enumerate(steps):
        reads = step.reads if isinstance(step, Launch) else step.args
        waits.append({writer for value in reads for writer in writers[value]})
        for writer in waits[-1]:
            followers[writer].append(index)
    ready, done = [index for index, each in enumerate(waits) if not each], list[Launch | Control]()
    while ready:
        chosen, last = ready[0], done[-1] if done else None
        for index in ready[:_LOOKAHEAD] if isinstance(last, Launch) else ():
            step = steps[index]
            if (
                isinstance(last, Launch)
                and isinstance(step, Launch)
                and (both := _joined(last, step, dialect))
            ):
                chosen, done[-1] = index, both
                # A step that shared nothing with the launch before it may now be tied to that.
                before = done[-2] if len(done) > 1 else None
                if isinstance(before, Launch) and (all_three := _joined(before, both, dialect)):
                    done[-2:] = [all_three]
                break
        else:
            done.append(steps[chosen])
        ready.remove(chosen)
        for index in followers[chosen]:
            waits[index].remove(chosen)
            if not waits[index]:
                insort(ready, index)
    return done
