"""Writes a program as one kernel, which serves every shape and layout up to a rank."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from textwrap import indent

from plugrad_core.extend import DType
from plugrad_devices.codegen import expressions, iteration
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.program import (
    Apply,
    Cast,
    Constant,
    Input,
    Literal,
    Position,
    Program,
    Reduce,
)
from plugrad_devices.codegen.writer import STORED, Value, Writer

NAME = "generated"


@dataclass(frozen=True)
class Source:
    """The kernel `NAME`. It takes a buffer of the program's `packed_constants` if there are any,
    the input and output buffers, `faults` if it `can_fault`, and then the `argument` of a
    `iteration.IterationSpace`.

    `faults` is three longs, zero until a fault is reported. If `threads` is above 1, each work
    item is a group of so many threads.
    """

    text: str
    can_fault: bool
    threads: int


def lanes(program: Program, dialect: Dialect) -> int:
    """The elements of one step, for a `iteration.Schedule`."""
    return dialect.width * (dialect.threads if program.reductions else 1)


@lru_cache(maxsize=2048)
def render(program: Program, dialect: Dialect, rank: int) -> Source:
    """The kernel for `program`, for spaces of `rank`."""
    return Kernel(program, dialect, rank).source()


def block(head: str, lines: list[str]) -> str:
    return f"{head} {{\n{indent(chr(10).join(lines), '    ')}\n}}"


class Kernel:
    """In the C, node i is `v{i}`, from `c{i}` if a constant. Operand k is at `p{k}[at{k}]`."""

    def __init__(self, program: Program, dialect: Dialect, rank: int) -> None:
        self.program, self.dialect, self.rank = program, dialect, rank
        self.writer = Writer(dialect, dialect.width)
        self.operands = [*program.sources, *program.outputs]
        self.first_output = len(program.sources)
        self.counter = len(self.operands)  # The operand that counts along the lanes' axis.
        self.reductions = {self.first_output + i: node for i, node in program.reductions.items()}
        self.threads = dialect.threads if self.reductions else 1
        self.slots = {index: slot for slot, index in enumerate(program.constants)}
        self.can_fault = any(
            isinstance(node, Apply) and expressions.can_fault(node.text) for node in program.nodes
        )

    def source(self) -> Source:
        dialect, nodes = self.dialect, self.program.nodes
        parameters = [f"{dialect.memory} const long *constants"] * bool(self.slots)
        parameters += [
            f"{dialect.memory} {'const ' * (k < self.first_output)}{STORED[nodes[i].dtype]} *p{k}"
            for k, i in enumerate(self.operands)
            if k >= self.first_output or isinstance(nodes[i], Input)
        ]
        parameters += [f"{dialect.memory} long *faults"] * self.can_fault
        functions = self._functions(parameters)
        members = [
            f"long {', '.join(iteration.FIELDS)}, size[{self.rank}];",
            f"struct {{ long offset, lane, stride[{self.rank}]; }} of[{self.counter + 1}];",
        ]
        parts = [self.writer.definitions(), f"{block('typedef struct', members)} IterationSpace;"]
        return Source("\n".join([*parts, *functions, ""]), self.can_fault, self.threads)

    def _functions(self, parameters: list[str]) -> list[str]:
        dialect, listed, work = self.dialect, ", ".join(parameters), ""
        body = [*self._read_constants(self.slots), *self._body()]
        if dialect.apart and self.threads == 1:
            work = block(
                f"{dialect.apart} void work({listed}, const IterationSpace *w, long item)", body
            )
            names = ", ".join(parameter.rpartition("*")[2] for parameter in parameters)
            body = [f"work({names}, &space, {dialect.item});"]
        else:
            item = dialect.group if self.threads > 1 else dialect.item
            body = ["const IterationSpace *w = &space;", f"const long item = {item};", *body]
        head = f"{dialect.kernel} {NAME}({listed}, const IterationSpace space)"
        return [work, block(head, body)]

    def _read_constants(self, indices: Iterable[int]) -> list[str]:
        """Before any loop, since a compiler cannot know that no store changes them."""
        types = {i: STORED[self.program.nodes[i].dtype] for i in indices if i in self.slots}
        memory = self.dialect.memory
        return [
            f"const {type_} c{i} = *({memory} const {type_} *)(constants + {self.slots[i]});"
            for i, type_ in types.items()
        ]

    def _body(self) -> list[str]:
        dialect, every = self.dialect, range(self.counter + 1)
        if self.threads > 1:
            lines = [f"const int thread = {dialect.thread};"]
            lines += [
                f"{dialect.shared} {self.writer.type(node.dtype)} lanes{k}[{self.threads}];"
                for k, node in self.reductions.items()
            ]
        else:
            lines = ["if (item >= w->items) return;"]
        if self.reductions:
            lines += [
                "const long part = item / w->groups, start = item % w->groups * w->span;",
                "long step = start + part * w->chunk, end = start + w->span;",
            ]
        else:
            lines += ["long step = item * w->chunk, end = w->span;"]
        lines += [
            "if (end > step + w->chunk) end = step + w->chunk;",
            f"long {', '.join(f'at{k} = 0' for k in every)};",
        ]
        steps = block(f"{dialect.plain}while (step < end)", [*self._locate(), self._run()])
        return lines + self._reducing(steps)

    def _run(self) -> str:
        moving = filter(self._moves, range(self.counter + 1))
        advance = ", ".join(f"at{k} += w->of[{k}].stride[0]" for k in moving)
        return block(f"{self.dialect.plain}for (; run > 0; run--, {advance})", self._step())

    def _reducing(self, steps: str) -> list[str]:
        """`steps` between the start and the end of each reduction."""
        reductions = self.reductions.items()
        starts = [line for k, node in reductions for line in self._totals(k, node)]
        return [*starts, steps, *(block("", self._finish(k, node)) for k, node in reductions)]

    def _totals(self, k: int, node: Reduce) -> list[str]:
        type_ = self.writer.type(node.dtype)
        lost = [f"{type_} lost{k} = total{k};"] * compensates(node)
        return [f"{type_} total{k} = {self._unit(self.writer, node)};", *lost]

    def _moves(self, operand: int) -> bool:
        return operand not in self.reductions

    def _locate(self) -> list[str]:
        """Finds `step` in each operand, and the `run` of steps along the innermost axis."""
        every = range(self.counter + 1)
        lines = [
            "long rest = step < w->size[0] ? 0 : step / w->size[0], i = step - rest * w->size[0];",
            "long run = w->size[0] - i < end - step ? w->size[0] - i : end - step;",
            "step += run;",
        ]
        for k in every:
            own = f" + thread * w->of[{k}].lane" * (self.threads > 1 and self._moves(k))
            lines += [f"at{k} = w->of[{k}].offset + i * w->of[{k}].stride[0]{own};"]
        inner = [
            "const long outer = rest < w->size[axis] ? 0 : rest / w->size[axis];",
            "i = rest - outer * w->size[axis], rest = outer;",
            *(f"at{k} += i * w->of[{k}].stride[axis];" for k in every),
        ]
        return [*lines, block(f"{self.dialect.plain}for (int axis = 1; rest; axis++)", inner)]

    def _live(self) -> str:
        left, width = f"w->extent - at{self.counter}", self.dialect.width
        return f"const int live = {left} < {width} ? {left} : {width};"

    def _value(self, index: int) -> Value:
        return f"v{index}", self.program.nodes[index].dtype

    def _step(self) -> list[str]:
        skip = ["if (live <= 0) continue;"] * bool(self.reductions)
        values = [self._define(index, self._stored(index)) for index in self.program.values]
        return [self._live(), *skip, *values, *self._outputs()]

    def _define(self, index: int, stored: str) -> str:
        """Half precision is rounded after each op, as it is when the ops run one by one."""
        writer, dtype = self.writer, self.program.nodes[index].dtype
        return (
            f"const {writer.lanes_of(STORED[dtype])} stored{index} = {stored};\n"
            f"const {writer.type(dtype)} v{index} = {writer.widen(f'stored{index}', dtype)};"
        )

    def _outputs(self) -> list[str]:
        nodes, lines = self.program.nodes, []
        for k in range(self.first_output, self.counter):
            index = self.operands[k]
            if k in self.reductions:
                lines += self._accumulate(k, self.reductions[k])
            else:
                lines += [self._store(k, f"stored{index}", nodes[index].dtype)]
        return lines

    def _store(self, k: int, stored: str, dtype: DType) -> str:
        place = (f"p{k} + at{k}", f"w->of[{k}].lane", "live")
        return f"{self.writer.store(STORED[dtype], stored, *place)};"

    def _stored(self, index: int) -> str:
        writer, node = self.writer, self.program.nodes[index]
        match node:
            case Input(dtype):
                k = self.operands.index(index)
                return writer.load(STORED[dtype], f"p{k} + at{k}", f"w->of[{k}].lane", "live")
            case Position(dtype):
                k, scalar = self.operands.index(index), STORED[dtype]
                numbers = writer.lane_numbers(scalar)
                return f"({scalar})at{k} + {numbers} * ({scalar})w->of[{k}].lane"
            case Constant(_, dtype):
                return f"({writer.lanes_of(STORED[dtype])})(c{index})"
            case Literal(value, dtype):
                text = writer.literal(value, dtype)
            case Cast((arg,), dtype):
                text = writer.cast(self._value(arg), dtype)
            case Apply():
                text = writer.apply(node, [*map(self._value, node.args)], "live")
        return writer.narrow(text, node.dtype)

    @staticmethod
    def _unit(writer: Writer, node: Reduce) -> str:
        return writer.literal(expressions.unit_of(node.op, node.dtype), node.dtype)

    @staticmethod
    def _combine(writer: Writer, node: Reduce, x: str, y: str) -> str:
        args = [(x, node.dtype), (y, node.dtype)]
        return writer.apply(
            Apply(expressions.combination(node.op, node.dtype), (), node.dtype), args
        )

    def _accumulate(self, k: int, node: Reduce) -> list[str]:
        writer, term = self.writer, f"v{node.arg}"
        if writer.width > 1:
            term = writer.where_live("live", term, self._unit(writer, node), node.dtype)
        return self._add(node, f"total{k}", f"lost{k}", term)

    def _add(self, node: Reduce, total: str, lost: str, term: str) -> list[str]:
        type_ = self.writer.type(node.dtype)
        if not compensates(node):
            return [f"{total} = {self._combine(self.writer, node, total, term)};"]
        exact = [  # What each addition rounds away is exactly known, and summed beside it.
            f"const {type_} term = {term}, sum = {total} + term, added = sum - {total};",
            f"{lost} += ({total} - (sum - added)) + (term - added);",
            f"{total} = sum;",
        ]
        return [block("", exact)]

    def _settle(self, node: Reduce, total: str, lost: str) -> str:
        """Adds the lost part back. Beside an infinite total it is NaN."""
        zero = self.writer.literal(0, node.dtype)
        return f"{total} += {lost} - {lost} == {zero} ? {lost} : {zero};"

    @staticmethod
    def _result(writer: Writer, node: Reduce, total: str) -> str:
        mean = f"({total} / ({writer.scalar.type(node.dtype)})w->count)"
        return writer.narrow(mean if node.op == "Mean" else total, node.dtype)

    def _finish(self, k: int, node: Reduce) -> list[str]:
        """Stores a reduction's results, after combining the lanes if they run along it."""
        writer, scalar, dtype, total = self.writer, self.writer.scalar, node.dtype, f"total{k}"
        lines = [f"at{k} += part * w->results;", self._live()]
        lines += [self._settle(node, total, f"lost{k}")] * compensates(node)
        if self.threads > 1:
            pair = self._combine(scalar, node, f"lanes{k}[thread]", f"lanes{k}[thread + half_]")
            fold = [
                f"{self.dialect.barrier};",
                f"if (w->along && thread < half_) lanes{k}[thread] = {pair};",
            ]
            return [
                *lines,
                f"lanes{k}[thread] = {total};",
                block(f"for (int half_ = {self.threads // 2}; half_; half_ /= 2)", fold),
                "if (w->along ? thread == 0 : live > 0)",
                f"    p{k}[at{k} + thread * w->of[{k}].lane] = "
                f"{self._result(scalar, node, f'lanes{k}[thread]')};",
            ]
        if writer.width == 1:
            return [*lines, f"p{k}[at{k}] = {self._result(scalar, node, total)};"]
        halves = [writer.width >> shift for shift in range(1, writer.width.bit_length())]
        fold = [
            f"{scalar.type(dtype)} lanes[{writer.width}];",
            f"{writer.unpack(total, 'lanes')};",
            *(
                f"for (int l = 0; l < {half}; l++) "
                f"lanes[l] = {self._combine(scalar, node, 'lanes[l]', f'lanes[l + {half}]')};"
                for half in halves
            ),
            f"p{k}[at{k}] = {self._result(scalar, node, 'lanes[0]')};",
        ]
        across = self._store(k, self._result(writer, node, total), dtype)
        return [*lines, block("if (w->along)", fold), f"else {across}"]


def compensates(node: Reduce) -> bool:
    return node.op in ("Sum", "Mean") and node.dtype.is_floating
