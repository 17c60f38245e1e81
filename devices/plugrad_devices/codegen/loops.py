"""The form of kernel for plain C, which has no vector types: a step is a loop over its lanes.

That loop has a fixed length and reads consecutive memory, so the C compiler makes vectors of it.
Lanes that are strided, or that run past the end, go through a small array.
"""

from functools import lru_cache

from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.program import Input, Program, Reduce
from plugrad_devices.codegen.render import Kernel, Source, block, compensates
from plugrad_devices.codegen.writer import STORED


def lanes(program: Program) -> int:
    """More lanes for a reduction, which may walk down columns and should use whole cache lines."""
    return 64 if program.reductions else 32


@lru_cache(maxsize=2048)
def render(program: Program, dialect: Dialect, rank: int) -> Source:
    """Like `render.render`, for a dialect whose `width` is 1."""
    return _Loops(program, dialect, rank).source()


class _Loops(Kernel):
    """Operand k's lanes are at `q{k}`, and a reduction has one total for each lane."""

    def _each_lane(self, lines: list[str], count: str = "") -> str:
        loop = block(f"for (int l = 0; l < {count or lanes(self.program)}; l++)", lines)
        return f"#pragma omp simd\n{loop}"

    def _live(self) -> str:
        left, width = f"w->extent - at{self.counter}", lanes(self.program)
        return f"const int live = {left} < {width} ? {left} : {width};"

    def _totals(self, k: int, node: Reduce) -> list[str]:
        names = [f"total{k}", *[f"lost{k}"] * compensates(node)]
        arrays = ", ".join(f"{name}[{lanes(self.program)}]" for name in names)
        start = "".join(f"{name}[l] = " for name in names) + self._unit(self.writer, node)
        return [f"{self.writer.type(node.dtype)} {arrays};", self._each_lane([f"{start};"])]

    def _move(self, name: str, k: int, body: str) -> str:
        """A call that copies operand k's live lanes between its memory and `lanes{k}`."""
        scalar = STORED[self.program.nodes[self.operands[k]].dtype]
        parameters = [f"{scalar} *lanes", f"{scalar} *far", "long stride", "int live"]
        args = (f"lanes{k}", f"({scalar} *)p{k} + at{k}", f"w->of[{k}].lane", "live")
        return self.writer.call(
            name, f"{scalar} *", parameters, scalar, f"{body}\nreturn lanes;", *args, inline=False
        )

    def _step(self) -> list[str]:
        width, nodes = lanes(self.program), self.program.nodes
        # Spare lanes repeat the first, so that they can raise no fault of their own.
        gather = (
            f"T first = *far;\n{self._each_lane(['lanes[l] = first;'])}\n"
            "if (stride == 1) __builtin_memcpy(lanes, far, live * sizeof(T));\n"
            "else if (stride) for (int l = 1; l < live; l++) lanes[l] = far[l * stride];"
        )
        scatter = (
            "if (stride == 1) __builtin_memcpy(far, lanes, live * sizeof(T));\n"
            "else for (int l = 0; l < live; l++) far[l * stride] = lanes[l];"
        )
        before, after = [self._live(), "if (live <= 0) continue;"], []
        for k, index in enumerate(self.operands):
            if k not in self.reductions:
                scalar, whole = (
                    STORED[nodes[index].dtype],
                    f"w->of[{k}].lane == 1 && live == {width}",
                )
                other = self._move("gather", k, gather) if k < self.first_output else f"lanes{k}"
                const = "const " * (k < self.first_output)
                before += [
                    f"{scalar} lanes{k}[{width}];",
                    f"{const}{scalar} *q{k} = {whole} ? p{k} + at{k} : {other};",
                ]
                if k >= self.first_output:
                    after += [f"if (q{k} == lanes{k}) {self._move('scatter', k, scatter)};"]
        return [*before, self._each_lane(self._compute()), *after]

    def _stored(self, index: int) -> str:
        if isinstance(self.program.nodes[index], Input):
            return f"q{self.operands.index(index)}[l]"
        return super()._stored(index)

    def _store(self, k: int, stored: str, dtype: object) -> str:
        return f"q{k}[l] = {stored};"

    def _accumulate(self, k: int, node: Reduce) -> list[str]:
        term = f"(l < live ? v{node.arg} : {self._unit(self.writer, node)})"
        return self._add(node, f"total{k}[l]", f"lost{k}[l]", term)

    def _finish(self, k: int, node: Reduce) -> list[str]:
        total, width = f"total{k}", lanes(self.program)
        lines = [f"at{k} += part * w->results;", self._live()]
        if compensates(node):
            lines += [self._each_lane([self._settle(node, f"{total}[l]", f"lost{k}[l]")])]
        fold = []
        for half in (width >> shift for shift in range(1, width.bit_length())):
            pair = self._combine(self.writer, node, f"{total}[l]", f"{total}[l + {half}]")
            fold += [self._each_lane([f"{total}[l] = {pair};"], str(half))]
        result = self._result(self.writer, node, f"{total}[l]")
        store = f"p{k}[at{k} + l * w->of[{k}].lane] = {result};"
        return [
            *lines,
            block("if (w->along)", fold),
            f"for (int l = 0; l < (w->along ? 1 : live); l++) {store}",
        ]
