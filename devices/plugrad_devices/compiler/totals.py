"""Tasks that take their terms in a fixed order: scatters into rows, and running sums or products.

No element has two writers, so none needs an atomic operation, and results repeat bit for bit.
"""

import math
from collections.abc import Mapping, Sequence
from textwrap import dedent

from plugrad_core.extend import Call, DType, dtypes
from plugrad_devices.arrays.structural import LONG_SUM, scatter_unit
from plugrad_devices.compiler.affine import Shape
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED, Writer, literal
from plugrad_devices.compiler.tasks import Task, each_unit
from plugrad_devices.compiler.values import Iota, Template, Value, flat

SCATTERS = {"ScatterAddRows": "+", "ScatterMaxRows": "max", "ScatterMulRows": "*"}
SCANS = {"Cumprod": "*", "Cumsum": "+"}

_COLUMNS = 64  # That one of a CPU's threads takes together.
_LONGEST_LINE = 256

# Kahan's sum, in which an infinite total loses nothing.
_COMPENSATED = """\
const T term = x - lost[j], sum = total[j] + term;
lost[j] = sum - sum == 0 ? (sum - total[j]) - term : 0;
total[j] = sum;"""


def _combined(operator: str, total: str, dtype: DType) -> str:
    """C for `total` with the term `x`. Integers wrap, which C promises only for unsigned ones."""
    if operator == "max":
        return f"x > {total}{' || x != x' * dtype.is_floating} ? x : {total}"
    return f"{'(ulong)' * dtype.is_integer}{total} {operator} x"


def _step(operator: str, dtype: DType, is_compensated: bool) -> str:
    """C that takes the term `x` into `total[j]`."""
    if is_compensated:
        return _COMPENSATED
    return f"total[j] = {_combined(operator, 'total[j]', dtype)};"


def _template(
    body: str,
    args: Sequence[Value],
    result: tuple[Shape, DType],
    numbers: Mapping[str, int],
    size: tuple[int, int, int],
    dialect: Dialect,
) -> Value:
    """`body` writes the result after `args`, and `T` is its type. `size` is units, work, grain."""
    writer, types = Writer(dialect), [STORED[x.dtype] for x in args] + [STORED[result[1]]]
    writer.numbers.name_all(numbers)
    function = writer.function(f"typedef {types[-1]} T;\n{dedent(body)}", types)
    task = Task(function, tuple(writer.numbers.values), *size)
    return Template(*result, tuple(map(flat, args)), task=task)


def scatter(call: Call, updates: Value, indices: Value, dialect: Dialect) -> Value:
    """`indices` are in range, and there are some."""
    operator, (rows, *rest), dtype = SCATTERS[call.op.name], call.outputs[0].shape, updates.dtype
    width, count, unit = math.prod(rest), indices.size, literal(scatter_unit(call), dtype)
    result, work = ((rows, *rest), dtype), 4 * (rows + count) * width
    is_compensated = operator == "+" and dtype.is_floating
    if not (dialect.threads or (is_compensated and count >= LONG_SUM)):
        numbers = {"rows": rows, "count": count, "width": width}
        body = _by_columns(unit, _combined(operator, "total", dtype), dialect)
        return _template(
            body, [updates, indices], result, numbers, (width, work, _COLUMNS), dialect
        )
    group = _sort_by_merging if dialect.threads else _sort_by_counting
    starts, order = group(indices, rows, dialect)
    columns = 1 if dialect.threads or width == 1 else _COLUMNS
    blocks = -(-width // columns)
    step = _step(operator, dtype, is_compensated)
    across = "for (int j = 0; j < columns; j++)"
    body = block(
        each_unit(dialect),
        f"const long row = unit / blocks, start = (unit - row * blocks) * {columns};",
        f"const int columns = width - start < {columns} ? width - start : {columns};",
        f"T total[{columns}], lost[{columns}];",
        f"{across} total[j] = {unit}, lost[j] = 0;",
        block(
            "for (long at = p1[row]; at < p1[row + 1]; at++)",
            "const long from = p2[skipped + at] * width + start;",
            block(across, "const T x = p0[from + j];", step),
        ),
        f"{across} p3[row * width + start + j] = total[j];",
    )
    numbers = {"width": width, "blocks": blocks, "skipped": order.size - count}
    size = rows * blocks, work, dialect.threads or 1
    return _template(body, [updates, starts, order], result, numbers, size, dialect)


def _by_columns(unit: str, combined: str, dialect: Dialect) -> str:
    """Threads share out the columns, and each takes all updates in order."""
    across = f"{dialect.simd({})}for (long j = first; j < last; j++)"
    return "\n".join(
        [
            # Whole rows are filled in one sweep, since they may be short.
            block(
                "if (last - first == width)",
                f"for (long i = 0; i < rows * width; i++) p2[i] = {unit};",
            ),
            block("else for (long i = 0; i < rows; i++)", f"{across} p2[i * width + j] = {unit};"),
            block(
                "for (long i = 0; i < count; i++)",
                "const long row = p1[i];",
                block(
                    across,
                    "const T x = p0[i * width + j], total = p2[row * width + j];",
                    f"p2[row * width + j] = {combined};",
                ),
            ),
        ]
    )


def _sort_by_counting(indices: Value, rows: int, dialect: Dialect) -> tuple[Value, Value]:
    """Groups the updates by row, keeping their order. It gives `starts` and `order`.

    The last `indices.size` elements of `order` list them: those of row r from `starts[r]` up to
    `starts[r + 1]`. Here the two are one buffer.
    """
    body = """\
        for (long row = 0; row <= rows; row++) p1[row] = 0;
        for (long i = 0; i < count; i++) p1[p0[i]]++;
        for (long row = 0; row < rows; row++) p1[row + 1] += p1[row];
        for (long i = count - 1; i >= 0; i--) p1[rows + 1 + --p1[p0[i]]] = i;"""
    numbers, size = {"rows": rows, "count": indices.size}, rows + 1 + indices.size
    both = _template(body, [indices], ((size,), dtypes.int64), numbers, (1, 8 * size, 1), dialect)
    return both, both


def _sort_by_merging(indices: Value, rows: int, dialect: Dialect) -> tuple[Value, Value]:
    """`_sort_by_counting` for a GPU. Runs are merged in pairs: each update finds its own place."""

    def searching(count: int, before: str, after: str, order: Value, run: int) -> Value:
        """Between them, `low` moves on to the first update below `high` with a row of `key` up."""
        search = """\
            while (low < high) {
                const long probe = low + (high - low) / 2;
                if (p0[p1[probe]] < key) low = probe + 1;
                else high = probe;
            }"""
        body = block(each_unit(dialect), *map(dedent, (before, search, after)))
        numbers, size = {"count": indices.size, "run": run}, (count, 16 * count, dialect.threads)
        return _template(body, [indices, order], ((count,), dtypes.int64), numbers, size, dialect)

    other_run = """\
        const long pair = unit / (2 * run) * (2 * run), is_second = unit >= pair + run;
        const long start = is_second ? pair : pair + run, key = p0[p1[unit]] + is_second;
        long low = start, high = start + run < count ? start + run : count;"""
    merge = "p2[unit - is_second * run + low - start] = p1[unit];"
    order: Value = Iota((indices.size,), dtypes.int64)
    for power in range((indices.size - 1).bit_length()):
        order = searching(indices.size, other_run, merge, order, 1 << power)
    whole = "const long key = unit;\nlong low = 0, high = count;"
    return searching(rows + 1, whole, "p2[unit] = low;", order, 0), order


def is_scan_parallel(call: Call, dialect: Dialect) -> bool:
    """A thread does a line. On a GPU, for a few long lines the decomposition is faster."""
    shape = call.inputs[0].shape
    size = shape[call.attrs["axis"]]
    return not dialect.threads or size <= max(_LONGEST_LINE, math.prod(shape) // max(size, 1))


def scan(call: Call, x: Value, dialect: Dialect) -> Value:
    """Floats are accumulated in double precision, or sums with compensation if there is none."""
    operator, axis, dtype = SCANS[call.op.name], call.attrs["axis"], x.dtype
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    columns = 1 if dialect.threads or inner == 1 else _COLUMNS
    blocks, across = -(-inner // columns), "for (int j = 0; j < columns; j++)"
    is_wide = dtype.is_floating and dtypes.float64 in call.device.dtypes
    is_compensated = operator == "+" and dtype.is_floating and not is_wide
    step = _step(operator, dtype, is_compensated)
    left = f"inner - start < {columns} ? inner - start : {columns}" if columns > 1 else "1"
    body = block(
        each_unit(dialect),
        f"const long outer = unit / blocks, start = (unit - outer * blocks) * {columns};",
        f"const int columns = {left};",
        f"{'double' if is_wide else 'T'} total[{columns}], lost[{columns}];",
        f"{across} total[j] = {int(operator == '*')}, lost[j] = 0;",
        block(
            "for (long i = 0; i < size; i++)",
            "const long at = (outer * size + (reverse ? size - 1 - i : i)) * inner + start;",
            block(
                across,
                "const T x = p0[at + j], before = (T)total[j];",
                step,
                "p1[at + j] = exclusive ? before : (T)total[j];",
            ),
        ),
    )
    numbers = {"size": x.shape[axis], "inner": inner, "blocks": blocks}
    numbers |= {name: int(call.attrs[name]) for name in ("exclusive", "reverse")}
    size = outer * blocks, 4 * x.size, dialect.threads or 1
    return _template(body, [x], (x.shape, dtype), numbers, size, dialect)
