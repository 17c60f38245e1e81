"""The form of kernel for plain C, which has no vector types: a step is a loop over its lanes.

That loop has a fixed length and reads consecutive memory, so the C compiler makes vectors of it.
The last step along an axis moves back until it is full, and so repeats some lanes. Only lanes that
are strided, or on an axis shorter than one step, go through a small array.
"""

from functools import lru_cache

from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.program import Input, Program, Reduce
from plugrad_devices.codegen.render import Kernel, Source, block, compensates
from plugrad_devices.codegen.writer import STORED


@lru_cache(maxsize=2048)
def render(
    program: Program, dialect: Dialect, rank: int, lanes: int, uniform: tuple[int, ...]
) -> Source:
    """Like `render.render`, for a dialect whose `width` is 1.

    `lanes` is a power of two. The inputs numbered in `uniform` are the same in all lanes.
    """
    return _Loops(program, dialect, rank, lanes, uniform).source()


class _Loops(Kernel):
    """Operand k's lanes are at `q{k}`, and a reduction has one total for each lane.

    A step has `live` lanes. It has moved `back` by as many as the step before has done already.
    """

    def __init__(
        self, program: Program, dialect: Dialect, rank: int, lanes: int, uniform: tuple[int, ...]
    ) -> None:
        super().__init__(program, dialect, rank)
        self.lanes, self.uniform = lanes, uniform

    def _each_lane(self, lines: list[str], count: int = 0) -> str:
        loop = block(f"for (int l = 0; l < {count or self.lanes}; l++)", lines)
        return f"#pragma omp simd\n{loop}"

    def _live(self) -> str:
        left, lanes = f"w->extent - at{self.counter}", self.lanes
        return (
            f"const int live = w->extent < {lanes} ? w->extent : {lanes};\n"
            f"const int back = {left} < live ? live - ({left}) : 0;"
        )

    def _totals(self, k: int, node: Reduce) -> list[str]:
        names = [f"total{k}", *[f"lost{k}"] * compensates(node)]
        arrays = ", ".join(f"{name}[{self.lanes}]" for name in names)
        start = "".join(f"{name}[l] = " for name in names) + self._unit(self.writer, node)
        return [f"{self.writer.type(node.dtype)} {arrays};", self._each_lane([f"{start};"])]

    def _move(self, name: str, k: int, body: str) -> str:
        """A call that copies operand k's live lanes between its memory and `lanes{k}`."""
        scalar = STORED[self.program.nodes[self.operands[k]].dtype]
        parameters = [f"{scalar} *lanes", f"{scalar} *far", "long stride", "int live"]
        args = (f"lanes{k}", f"far{k}", f"w->of[{k}].lane", "live")
        body = f"{body}\nreturn lanes;"
        return self.writer.call(name, f"{scalar} *", parameters, scalar, body, *args, inline=False)

    def _step(self) -> list[str]:
        # Spare lanes repeat the first, so that they can raise no fault of their own.
        gather = (
            f"T first = *far;\n{self._each_lane(['lanes[l] = first;'])}\n"
            "for (int l = 1; l < live; l++) lanes[l] = far[l * stride];"
        )
        scatter = "for (int l = 0; l < live; l++) far[l * stride] = lanes[l];"
        before, after = [self._live(), "if (live <= 0) continue;"], []
        for k, index in enumerate(self.operands):
            scalar, lane = STORED[self.program.nodes[index].dtype], f"w->of[{k}].lane"
            if k in self.uniform:
                before += [f"const {scalar} q{k} = p{k}[at{k}];"]
            elif k not in self.reductions:
                other = self._move("gather", k, gather) if k < self.first_output else f"lanes{k}"
                before += [
                    f"{scalar} lanes{k}[{self.lanes}];",
                    f"{scalar} *far{k} = ({scalar} *)p{k} + at{k} - back * {lane};",
                    f"{scalar} *q{k} = {lane} == 1 && live == {self.lanes} ? far{k} : {other};",
                ]
                if k >= self.first_output:
                    after += [f"if (q{k} == lanes{k}) {self._move('scatter', k, scatter)};"]
        return [*before, self._each_lane(self._compute()), *after]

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
        fold = []
        for half in (self.lanes >> shift for shift in range(1, self.lanes.bit_length())):
            pair = self._combine(self.writer, node, f"{total}[l]", f"{total}[l + {half}]")
            fold += [self._each_lane([f"{total}[l] = {pair};"], half)]
        first, each = (self._result(self.writer, node, f"{total}[{lane}]") for lane in "0l")
        return [
            *lines,
            block("if (w->along)", [*fold, f"p{k}[at{k}] = {first};"]),
            f"else for (int l = back; l < live; l++) {place} = {each};",
        ]
