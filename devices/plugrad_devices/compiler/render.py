"""Spells a nest in a dialect: as plain loops for a CPU, or for a group of a GPU's threads.

Extents, strides and constants are arguments. The source depends only on which strides are zero or
equal, and on which of the innermost are one. For a small nest it does not even depend on those.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import indent
from typing import NamedTuple

from plugrad_devices.compiler.affine import Affine, Shape, coalesce, row_major
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.nests import Apply, Load, Nest, Position, Store
from plugrad_devices.compiler.scalars import STORED, Writer, c_type, literal
from plugrad_devices.compiler.tasks import Task, each_unit
from plugrad_devices.compiler.values import Constant, Value

# A sum adds so many terms plainly, and then adds that to a compensated total.
_ROW_CHUNK, _CHUNK = 512, 16
_STRIP = 32
_MOST_INLINED = 256  # A longer body calls the library: with our own math it would build slowly.
_TILE = 256  # Columns that are reduced together, or four times that for a few totals.
_ENOUGH_UNITS, _TOTALS_AT_ONCE = 16, 4


class Rendered(NamedTuple):
    """A nest as a task.

    Attributes:
        rows: The units divide into so many equal rows, or into any divisor of that.
        by_row: The operands that also divide so, each row of the task keeping to its own part.
    """

    task: Task
    operands: list[Value]
    rows: int
    by_row: set[Value]


def render(nest: Nest, dialect: Dialect) -> Rendered:
    return (_ForGroups if dialect.threads else _ForCores)(nest, dialect).rendered()


def block(head: str, *lines: str) -> str:
    body = indent("\n".join(filter(None, lines)), "    ")
    return f"{head} {{\n{body}\n}}".lstrip()


def _unit(store: Store) -> str:
    """The total of no elements."""
    dtype = store.buffer.dtype
    units = {"+": 0, "*": 1, "max": dtype.min, "min": dtype.max}
    return literal(units[store.operator], dtype)


def _combined(store: Store, total: str, term: str) -> str:
    if store.operator in "+*":
        return f"{total} {store.operator}= {term};"
    return f"{total} = {term} {'>' if store.operator == 'max' else '<'} {total} ? {term} : {total};"


def _generic_axes(is_kept: Shape, reduces: bool) -> list[tuple[int | None, bool]]:
    """Each axis, and whether it is kept. Axes of one element, as None, make up a usual rank."""
    kept: list[int | None] = [axis for axis, each in enumerate(is_kept) if each]
    reduced: list[int | None] = [axis for axis, each in enumerate(is_kept) if not each]
    if reduces:
        kept, reduced = kept + [None] * (2 - len(kept)), [None] * (2 - len(reduced)) + reduced
    else:
        kept[1:1] = [None] * (4 - len(kept))
    return [*((axis, True) for axis in kept), *((axis, False) for axis in reduced)]


class _Form:
    """Counter `i0` runs along axis 0, up to `e0`. Node 0 is `v0`."""

    def __init__(self, nest: Nest, dialect: Dialect) -> None:
        self.cost = sum(node.code.cost for node in nest.nodes if isinstance(node, Apply))
        dialect = dialect if self.cost <= _MOST_INLINED else replace(dialect, float32={})
        self.nest, self.dialect, self.writer = nest, dialect, Writer(dialect)
        self.operands = {v: k for k, v in enumerate(dict.fromkeys(a.buffer for a in nest.accesses))}
        self.totals = {k: store for k, store in enumerate(nest.stores) if store.operator}
        places = [
            x.place for x in (*nest.nodes, *nest.stores) if not isinstance(x, Apply | Constant)
        ]
        given = [*dict.fromkeys(place.strides for place in places)]
        kept = [1 if r else size for size, r in zip(nest.extents, nest.reduced, strict=True)]
        self.extents, (is_kept, *strides) = coalesce(nest.extents, [row_major(kept), *given])
        if not self.extents:
            self.extents, is_kept, strides = (1,), (1,), [(1,)] * len(given)
        self.is_generic = (
            math.prod(self.extents) * (1 + self.cost // 32) <= dialect.max_generic_size
        )
        if self.is_generic:
            order = _generic_axes(is_kept, bool(self.totals))
            is_kept = tuple([kept for _, kept in order])
            self.extents = tuple([1 if axis is None else self.extents[axis] for axis, _ in order])
            strides = [tuple([0 if a is None else each[a] for a, _ in order]) for each in strides]
        self.strides = dict(zip(given, strides, strict=True))
        axes = range(len(self.extents))
        self.kept = [axis for axis in axes if is_kept[axis]]
        self.reduced = [axis for axis in axes if not is_kept[axis]]
        # To scatter a vector takes longer than to gather one, so stores count twice.
        steps = [self.strides[p.strides] for p in (*places, *(x.place for x in nest.stores))]

        def time_along(axis: int) -> float:
            """For each element: to gather what is not contiguous, and to start the loop."""
            return (
                sum(abs(each[axis]) > 1 for each in steps) + (4 + len(steps)) / self.extents[axis]
            )

        self.inner = axes[-1] if self.is_generic else min(reversed(axes), key=time_along)
        self.writer.numbers.name_all({f"e{axis}": self.extents[axis] for axis in axes})
        self._indices: dict[Shape, str] = {}
        self._pointers: dict[tuple[Value, int], str] = {}
        self._once: list[str] = []

    def loops(self) -> tuple[str, int, int]:
        """The loops, their units, and how many of those are best kept together."""
        raise NotImplementedError

    def rows_axis(self) -> int | None:
        return self.kept[0] if self.kept else None

    def shared_bytes(self) -> int:
        return 0

    def rendered(self) -> Rendered:
        loops, units, grain = self.loops()
        pointers = [STORED[value.dtype] for value in self.operands]
        body = "\n".join([*self._once, loops])
        function = self.writer.function(body, pointers, self.shared_bytes())
        work = math.prod(self.extents) * (self.cost + 2 * len(self.nest.accesses))
        task = Task(function, tuple(self.writer.numbers.values), units, work, grain)
        if (axis := self.rows_axis()) is None:
            return Rendered(task, [*self.operands], 1, set())
        crossing = {
            each.buffer for each in self.nest.accesses if not self._keeps_to_row(each, axis)
        }
        return Rendered(task, [*self.operands], self.extents[axis], self.operands.keys() - crossing)

    def _keeps_to_row(self, access: Load | Store, axis: int) -> bool:
        strides = self.strides[access.place.strides]
        one_row = [1 if each == axis else extent for each, extent in enumerate(self.extents)]
        low, high = Affine(access.place.offset, strides).bounds(one_row)
        is_even = strides[axis] * self.extents[axis] == access.buffer.size
        return is_even and low >= 0 and high < strides[axis] and not getattr(access, "row", None)

    def _index(self, place: Affine, is_total: bool = False) -> str:
        strides = self.strides[place.strides]
        if self.is_generic:
            axes = self.kept if is_total else range(len(strides))
            return " + ".join(f"i{a} * {self.writer.numbers.add(strides[a])}" for a in axes)
        if strides not in self._indices:
            name, number = self.writer.numbers.name, len(self._indices)
            terms = [
                f"i{axis}"
                if axis == self.inner and stride == 1
                else f"i{axis} * {name(f's{number}_{axis}', stride)}"
                for axis, stride in enumerate(strides)
                if stride
            ]
            self._indices[strides] = " + ".join(terms) or "0"
        return self._indices[strides]

    def element(self, access: Load | Store) -> str:
        buffer, numbers = access.buffer, self.writer.numbers
        if (key := (buffer, access.place.offset)) not in self._pointers:
            name = self._pointers[key] = f"q{len(self._pointers)}"
            start = f"p{self.operands[buffer]} + {numbers.add(access.place.offset)}"
            self._once.append(f"{self.dialect.memory} {STORED[buffer.dtype]} *{name} = {start};")
        index = self._index(access.place, isinstance(access, Store) and bool(access.operator))
        if isinstance(access, Load) and access.row:
            index += (
                f" + v{access.row[0]} * {numbers.name(f'l{len(numbers.values)}', access.row[1])}"
            )
        return f"{self._pointers[key]}[{index}]"

    def body(self, accumulator: str = "") -> str:
        """One round, but for what is the same in all. Total 0 goes to `a0{accumulator}`."""
        writer, nodes, lines, same = self.writer, self.nest.nodes, list[str](), set[int]()
        elements = {}
        for index, node in enumerate(nodes):
            if isinstance(node, Constant):
                write = literal if node.is_literal else writer.constant
                text, is_same = write(node.value, node.dtype), True
            elif isinstance(node, Position):
                start = writer.numbers.name(f"o{index}", node.place.offset)
                text, is_same = (
                    f"({c_type(node.dtype)})({start} + {self._index(node.place)})",
                    False,
                )
            elif isinstance(node, Load):
                elements[index] = self.element(node)
                text = writer.widen(elements[index], node.dtype)
                is_same = not (self.is_generic or node.row or any(self.strides[node.place.strides]))
            else:
                args = [(f"v{arg}", nodes[arg].dtype) for arg in node.args]
                text, is_same = writer.apply(node.code, args, node.dtype), same >= {*node.args}
            same.update([index] * is_same)
            (self._once if is_same else lines).append(
                f"const {c_type(node.dtype)} v{index} = {text};"
            )
        for k, store in enumerate(self.nest.stores):
            node, value = nodes[store.node], f"v{store.node}"
            if store.operator:
                lines.append(_combined(store, f"a{k}{accumulator}", value))
            else:
                moved = isinstance(node, Load) and node.dtype.size <= 2
                value = elements[store.node] if moved else writer.narrow(value, node.dtype)
                lines.append(f"{self.element(store)} = {value};")
        return "\n".join(lines)

    def declare(self, names: str, size: str = "") -> str:
        """For each total: `a` takes terms, `t` takes chunks of them, and `c` is its error."""
        return "\n".join(
            f"{c_type(store.buffer.dtype)} {', '.join(f'{name}{k}{size}' for name in names)};"
            for k, store in self.totals.items()
        )

    def start(self, at: str = "") -> str:
        pairs = self.totals.items()
        return "\n".join(f"a{k}{at} = t{k}{at} = {_unit(s)}; c{k}{at} = 0;" for k, s in pairs)

    def flush(self, at: str = "") -> str:
        lines = []
        for k, store in self.totals.items():
            a, t, c, type_ = f"a{k}{at}", f"t{k}{at}", f"c{k}{at}", c_type(store.buffer.dtype)
            if store.operator == "+" and store.buffer.dtype.is_floating:
                # Once the total is infinite, its error is NaN and must not be passed on.
                lines += [
                    f"{{ {type_} term = {a} - {c}, sum = {t} + term, lost = sum - {t} - term;",
                    f"  {c} = lost - lost == 0 ? lost : 0; {t} = sum; {a} = 0; }}",
                ]
            else:
                lines.append(f"{_combined(store, t, a)} {a} = {_unit(store)};")
        return "\n".join(lines)

    def finish(self, at: str = "") -> str:
        return "\n".join(f"{self.element(store)} = t{k}{at};" for k, store in self.totals.items())


class _ForCores(_Form):
    """One axis runs from `first` to `last`. The C compiler makes vectors of the innermost loop."""

    def rows_axis(self) -> int | None:
        if self.is_generic:
            return self.kept[0]
        outer = [axis for axis in self.kept if axis != self.inner]
        enough = [axis for axis in outer if self.extents[axis] >= _ENOUGH_UNITS // 2]

        def units(axis: int) -> int:
            return self.extents[axis] // (_TILE if axis == self.inner else 1)

        return enough[0] if enough else max([*outer, *self.kept], key=units, default=None)

    def _transposed_axis(self) -> int | None:
        """One along which an operand is contiguous, if it is not along the innermost. Strips of
        the two together use all of each line of the cache."""
        scattered = [each for each in self.strides.values() if abs(each[self.inner]) > 1]
        found = (axis for each in scattered for axis, stride in enumerate(each) if stride == 1)
        return None if self.is_generic else next(found, None)

    def _ends(self, axis: int) -> tuple[str, str]:
        return ("first", "last") if axis == self.rows_axis() else ("0", f"e{axis}")

    def _nested(self, axes: Iterable[int], *lines: str) -> str:
        text = "\n".join(filter(None, lines))
        for axis in reversed([axis for axis in axes if axis != self.inner]):
            first, last = self._ends(axis)
            text = block(f"for (long i{axis} = {first}; i{axis} < {last}; i{axis}++)", text)
        return text

    def _vectors(self, ends: Sequence[str], body: str, totals: bool = False) -> str:
        accumulators = {f"a{k}": store.operator for k, store in self.totals.items() if totals}
        hint, i = (
            "" if "faults" in body or self.is_generic else self.dialect.simd(accumulators),
            f"i{self.inner}",
        )
        return block(f"{hint}for (long {i} = {ends[0]}; {i} < {ends[1]}; {i}++)", body)

    def _in_pieces(self, size: int, *lines: str) -> str:
        first, last = self._ends(self.inner)
        end = f"const long to = from + {size} < {last} ? from + {size} : {last};"
        return block(f"for (long from = {first}; from < {last}; from += {size})", end, *lines)

    def loops(self) -> tuple[str, int, int]:
        axis, piece = self.rows_axis(), ("from", "to")
        if not self.totals and (across := self._transposed_axis()) is not None:
            strip = self._in_pieces(
                _STRIP, self._nested([across], self._vectors(piece, self.body()))
            )
            text = self._nested([each for each in self.kept if each != across], strip)
        elif not self.totals:
            text = self._nested(self.kept, self._vectors(self._ends(self.inner), self.body()))
        elif self.inner in self.reduced:
            chunk = _CHUNK if self.is_generic else _ROW_CHUNK  # Only vectors spread a longer one.
            row = self._in_pieces(chunk, self._vectors(piece, self.body(), True), self.flush())
            terms = self._nested(self.reduced, row)
            text = self._nested(self.kept, self.declare("atc"), self.start(), terms, self.finish())
        else:
            at, columns = f"[i{self.inner} - from]", _TILE if len(self.totals) > 4 else 4 * _TILE
            flush = block(f"if (!(++terms % {_CHUNK}))", self._vectors(piece, self.flush(at)))
            tile = self._in_pieces(
                columns,
                self.declare("atc", f"[{columns}]"),
                "ulong terms = 0;",
                self._vectors(piece, self.start(at)),
                self._nested(self.reduced, self._vectors(piece, self.body(at)), flush),
                self._vectors(piece, f"{self.flush(at)}\n{self.finish(at)}"),
            )
            text = self._nested(self.kept, tile)
        return text, 1 if axis is None else self.extents[axis], 64 if axis == self.inner else 1


def counters(number: str, axes: Sequence[int], counter: str = "i", extent: str = "e") -> str:
    """Declares the counters of `axes` at their row-major place `number`."""
    lines = []
    for axis in reversed(axes[1:]):
        rest = f"{counter}{axis}_rest"
        lines += [
            f"const long {rest} = {number} / {extent}{axis}, "
            f"{counter}{axis} = {number} - {rest} * {extent}{axis};"
        ]
        number = rest
    return "\n".join([*lines, *(f"const long {counter}{axis} = {number};" for axis in axes[:1])])


class _ForGroups(_Form):
    """A unit is an element of the result. Along a contiguous row, `width` threads share each."""

    def _width(self) -> int:
        terms = math.prod(self.extents[axis] for axis in self.reduced)
        wanted = 1 << max(terms // 4 - 1, 0).bit_length() if self.inner in self.reduced else 1
        return min(wanted, self.dialect.threads)

    def shared_bytes(self) -> int:
        return 8 * self.dialect.threads * min(len(self.totals), _TOTALS_AT_ONCE)

    def _batches(self) -> list[list[int]]:
        keys = [*self.totals]
        return [keys[i : i + _TOTALS_AT_ONCE] for i in range(0, len(keys), _TOTALS_AT_ONCE)]

    def loops(self) -> tuple[str, int, int]:
        dialect, units = self.dialect, math.prod(self.extents[axis] for axis in self.kept)
        threads, thread, here = dialect.threads, dialect.thread, counters("unit", self.kept)
        if not self.totals:
            return block(each_unit(dialect), here, self.body()), units, threads
        terms = math.prod(self.extents[axis] for axis in self.reduced)
        self.writer.numbers.name_all({"terms": terms, "width": self._width()})
        each_term = block(
            "for (long term = lane, done = 1; term < terms && unit < last; term += width, done++)",
            counters("term", self.reduced),
            self.body(),
            block(f"if (!(done & {_CHUNK - 1}))", self.flush()),
        )
        text = block(
            f"for (long base = first; base < last; base += {threads} / (int)width)",
            f"const int thread = {thread}, lane = thread % (int)width;",
            "const long unit = base + thread / (int)width;",
            here,
            self.declare("atc"),
            self.start(),
            each_term,
            self.flush(),
            *map(self._across_lanes, self._batches()),
            block("if (!lane && unit < last)", self.finish()),
        )
        return text, units, threads // self._width()

    def _across_lanes(self, keys: Sequence[int]) -> str:
        """Sixteen lanes add up the others, and the first adds up those. A tree would have its
        barriers in a loop, over which a CPU's driver takes many times as long to build."""
        puts, adds, barrier = [], [], f"{self.dialect.barrier};"
        for place, k in enumerate(keys):
            type_ = f"{self.dialect.local} {c_type(self.totals[k].buffer.dtype)}"
            slots = f"(({type_} *)(shared + {place * self.dialect.threads}) + thread)"
            puts.append(f"{slots}[0] = t{k};")
            adds.append(_combined(self.totals[k], f"t{k}", f"{slots}[other]"))
        others = block("for (int other = 16; lane + other < width; other += 16)", *adds)
        sixteen = block("for (int other = 1; !lane && other < 16 && other < width; other++)", *adds)
        return "\n".join(
            [*puts, barrier, block("if (lane < 16)", others, *puts), barrier, sixteen, barrier]
        )
