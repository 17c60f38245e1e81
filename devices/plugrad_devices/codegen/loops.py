"""The form of kernel for plain C, which has no vector types: a step is a loop over its lanes.

That loop has a fixed length and reads consecutive memory, so the C compiler makes vectors of it.
The last step along an axis moves back until it is full, and so repeats some lanes. Only lanes that
are strided, or on an axis shorter than one step, go through a small array. A long program is
cut into stages, each a function with such a loop.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.iteration import IterationSpace
from plugrad_devices.codegen.program import Apply, Cast, Input, Program, Reduce
from plugrad_devices.codegen.render import NAME, Kernel, Source, block, compensates
from plugrad_devices.codegen.writer import STORED

_STAGE = 256  # Nodes. A C compiler's time grows faster than a function's length.


class Form(NamedTuple):
    """The little about a space that is written into the source, since it saves much of each step.

    Attributes:
        lanes: A power of two.
        strides: Between each operand's lanes: 0, 1, or None for any other.
        short: The lanes' axis is shorter than one step.
    """

    rank: int
    lanes: int
    strides: tuple[int | None, ...]
    short: bool
    along: bool
    by_rows: bool

    @staticmethod
    def of(space: IterationSpace, lanes: int) -> "Form":
        strides = tuple(stride if stride in (0, 1) else None for stride in space.lane_strides)
        return Form(space.rank, lanes, strides, space.extent < lanes, space.along, space.by_rows)


@lru_cache(maxsize=2048)
def render(program: Program, dialect: Dialect, form: Form) -> Source:
    """Like `render.render`, for a dialect whose `width` is 1.

    After its buffers the kernel takes a pointer to the space, and the range of items to run.
    """
    return _Loops(program, dialect, form).source()


class _Stage(NamedTuple):
    """The nodes that it computes, and the earlier ones that it needs."""

    own: list[int]
    earlier: list[int]


def _stages(program: Program) -> tuple[list[_Stage], set[int]]:
    """A long program in parts, and the results that pass between those."""
    nodes, values = program.nodes, program.values
    parts = [values[start : start + _STAGE] for start in range(0, len(values), _STAGE)]
    needs = [{arg for i in part for arg in getattr(nodes[i], "args", ())} for part in parts]
    needs[-1].update(getattr(nodes[i], "arg", i) for i in program.outputs)
    stages = [_Stage(own, sorted(need - {*own})) for own, need in zip(parts, needs, strict=True)]
    return stages, {
        i for stage in stages for i in stage.earlier if isinstance(nodes[i], Apply | Cast)
    }


class _Loops(Kernel):
    """Operand k's lanes are at `q{k}`, and a reduction has one total for each lane.

    A step has `live` lanes. It has moved `back` by as many as the step before has done already.
    """

    def __init__(self, program: Program, dialect: Dialect, form: Form) -> None:
        super().__init__(program, dialect, form.rank)
        self.form, self.lanes = form, form.lanes
        self.uniform = [k for k in range(self.first_output) if form.strides[k] == 0]
        self._before: list[str] = []

    def _functions(self, parameters: list[str]) -> list[str]:
        listed = ", ".join([*parameters, "const IterationSpace *given", "long item", "long last"])
        head = "while (item < last)" if self.form.by_rows else "for (; item < last; item++)"
        items = block(head, self._rows() if self.form.by_rows else self._body())
        # No store can change a copy, so its members may stay in registers.
        body = ["const IterationSpace space = *given, *w = &space;"]
        body += [*self._read_constants(self.slots), items]
        return [*self._before, block(f"{self.dialect.kernel} {NAME}({listed})", body)]

    def _rows(self) -> list[str]:
        """Finding an item takes divisions, so the rows after it are reached by adding."""
        every = range(self.counter + 1)
        onward = [f"at{k} += w->of[{k}].stride[1] - w->span * w->of[{k}].stride[0];" for k in every]
        return [
            "const long part = 0, end = (item + 1) * w->span;",
            f"long step = item * w->span, {', '.join(f'at{k}' for k in every)};",
            *self._locate(),
            "long rows = w->size[1] - item % w->size[1];",
            "if (rows > last - item) rows = last - item;",
            "item += rows;",
            block("for (; rows > 0; rows--, run = w->span)", self._reducing(self._run()) + onward),
        ]

    def _each_lane(self, lines: list[str], count: int = 0) -> str:
        loop = block(f"for (int l = 0; l < {count or self.lanes}; l++)", lines)
        return f"#pragma omp simd\n{loop}"

    def _live(self) -> str:
        if self.form.short:
            return "const int live = w->extent, back = 0;"
        left = f"w->extent - at{self.counter}"
        return f"const int live = {self.lanes}, back = {left} < live ? live - ({left}) : 0;"

    def _totals(self, k: int, node: Reduce) -> list[str]:
        names = [f"total{k}", *[f"lost{k}"] * compensates(node)]
        arrays = ", ".join(f"{name}[{self.lanes}]" for name in names)
        start = "".join(f"{name}[l] = " for name in names) + self._unit(self.writer, node)
        return [f"{self.writer.type(node.dtype)} {arrays};", self._each_lane([f"{start};"])]

    def _move(self, k: int) -> str:
        """A call that copies operand k's live lanes between its memory and `q{k}`.

        Spare lanes repeat the first, so that they can raise no fault of their own.
        """
        loads, dense = k < self.first_output, self.form.strides[k] == 1
        if dense:  # As a masked load or store, where the processor has those.
            copy = "lanes[l] = l < live ? far[l] : first;"
            body = self._each_lane([copy if loads else "if (l < live) far[l] = lanes[l];"])
        elif loads:
            body = self._each_lane(["lanes[l] = first;"])
            body += "\nfor (int l = 1; l < live; l++) lanes[l] = far[l * stride];"
        else:
            body = "for (int l = 0; l < live; l++) far[l * stride] = lanes[l];"
        body = f"{'T first = *far;' * loads}\n{body}\nreturn;"
        scalar = STORED[self.program.nodes[self.operands[k]].dtype]
        parameters = [f"{scalar} *lanes", f"{scalar} *far", "long stride", "int live"]
        args = (f"q{k}", f"far{k}", f"w->of[{k}].lane", "live")
        return f"{self.writer.call('move', 'void', parameters, scalar, body, *args, inline=False)};"

    def _step(self) -> list[str]:
        before = [self._live()]
        after: list[str] = []
        for k, index in enumerate(self.operands):
            scalar = STORED[self.program.nodes[index].dtype]
            if k in self.reductions:
                continue
            if k in self.uniform:
                before += [f"const {scalar} q{k} = p{k}[at{k}];"]
            elif self.form.strides[k] == 1 and not self.form.short:
                before += [f"{scalar} *q{k} = ({scalar} *)p{k} + at{k} - back;"]
            else:
                far = f"({scalar} *)p{k} + at{k} - back * w->of[{k}].lane"
                before += [f"{scalar} q{k}[{self.lanes}], *far{k} = {far};"]
                (before if k < self.first_output else after).append(self._move(k))
        return [*before, *self._compute(), *after]

    def _compute(self) -> list[str]:
        """All but the last stage are functions, which hand values on in `kept`."""
        stages, kept = _stages(self.program)
        nodes, calls = self.program.nodes, []

        def lines(stage: _Stage) -> Iterator[str]:
            for i in stage.earlier:
                yield self._define(i, f"kept->v{i}[l]" if i in kept else self._stored(i))
            for i in stage.own:
                yield self._define(i, self._stored(i))
                if i in kept:
                    yield f"kept->v{i}[l] = stored{i};"

        if len(stages) > 1:
            members = [f"{STORED[nodes[i].dtype]} v{i}[{self.lanes}];" for i in sorted(kept)]
            self._before += [f"{block('typedef struct', members)} Kept;"]
            calls += ["Kept room, *kept = &room;"]
        parameters = ["Kept *kept", *["long *faults"] * self.can_fault]
        parameters += ["const long *constants"] * bool(self.slots)
        parameters += [
            f"const {STORED[nodes[i].dtype]} {'*' * (k not in self.uniform)}q{k}"
            for k, i in enumerate(self.program.sources)
        ]
        names = ", ".join(each.split()[-1].lstrip("*") for each in parameters)
        for number, stage in enumerate(stages[:-1]):
            head = f"{self.dialect.apart} void stage{number}({', '.join(parameters)})"
            constants = self._read_constants([*stage.earlier, *stage.own])
            self._before += [block(head, [*constants, self._each_lane([*lines(stage)])])]
            calls += [f"stage{number}({names});"]
        return [*calls, self._each_lane([*lines(stages[-1]), *self._outputs()])]

    def _stored(self, index: int) -> str:
        if not isinstance(self.program.nodes[index], Input):
            return super()._stored(index)
        k = self.operands.index(index)
        return f"q{k}" if k in self.uniform else f"q{k}[l]"

    def _store(self, k: int, stored: str, dtype: object) -> str:
        return f"q{k}[l] = {stored};"

    def _accumulate(self, k: int, node: Reduce) -> list[str]:
        term = f"((l >= back) & (l < live) ? v{node.arg} : {self._unit(self.writer, node)})"
        return self._add(node, f"total{k}[l]", f"lost{k}[l]", term)

    def _finish(self, k: int, node: Reduce) -> list[str]:
        total, place = f"total{k}", f"p{k}[at{k} + (l - back) * w->of[{k}].lane]"
        lines = [f"at{k} += part * w->results;", self._live()]
        if compensates(node):
            lines += [self._each_lane([self._settle(node, f"{total}[l]", f"lost{k}[l]")])]
        if not self.form.along:
            each = self._result(self.writer, node, f"{total}[l]")
            return [*lines, f"for (int l = back; l < live; l++) {place} = {each};"]
        for half in (self.lanes >> shift for shift in range(1, self.lanes.bit_length())):
            pair = self._combine(self.writer, node, f"{total}[l]", f"{total}[l + {half}]")
            lines += [self._each_lane([f"{total}[l] = {pair};"], half)]
        return [*lines, f"p{k}[at{k}] = {self._result(self.writer, node, f'{total}[0]')};"]
