"""The loops of a product: tiles in a CPU's registers, or in the shared memory of a GPU's group."""

import math
from typing import NamedTuple

from plugrad_core.extend import DType
from plugrad_devices.compiler.affine import Shape
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import Writer, c_type
from plugrad_devices.compiler.tasks import Task

_DEPTH, _MOST_ROWS = 256, 96  # Of a block of the first operand, which stays in the cache.
_CACHED = 1 << 15  # The elements of a second operand that is not worth prefetching.
_NARROWEST = 48  # Columns of a unit. Neighbouring panels may share cache lines.
_PER_THREAD, _GROUP_DEPTH = 4, 16


class Axes(NamedTuple):
    """Several axes that count as one, with their strides in each operand that has them."""

    extents: Shape
    strides: list[Shape]


class Product(NamedTuple):
    """Its operands are `a`, `b` and the contiguous result.

    Attributes:
        offsets: Of the first elements of `a` and `b`.
        b_strides: From one tile's columns to the next one's, along the depth, and along a row.
    """

    batch: Axes
    rows: Axes
    depth: Axes
    columns: int
    offsets: tuple[int, int]
    b_strides: Shape


class Tile(NamedTuple):
    rows: int
    columns: int


def tile_for(rows: int, columns: int, dtype: DType, dialect: Dialect) -> Tile:
    """On a CPU, as many vectors as leave registers for a row of `b` and an element of `a`."""
    if dialect.threads:
        side = math.isqrt(dialect.threads) * _PER_THREAD
        return Tile(side, side)
    lanes = dialect.vector_bytes // dtype.size
    needed = -(-columns // lanes)

    def time(vectors: int) -> float:
        return -(-needed // vectors) * max(vectors + 0.3, 1.6)  # One vector waits for its loads.

    vectors = min(range(1, dialect.registers // 8 + 1), key=time)
    most = min((dialect.registers - 2) // vectors - 1, 8)
    # Fewer than a dozen sums cannot hide the latency of a multiply-add.
    few = 32 if 4 * vectors >= 12 else 16
    return Tile(4 if rows <= few and -rows % 4 < -rows % most else most, vectors * lanes)


# The place of element `index` of `rank` axes, whose extents and strides alternate from the last.
_PLACE = """\
T place = 0;
for (; rank > 1; rank--, axes += 2) {
    place += index % axes[0] * axes[1];
    index /= axes[0];
}
return place + index * axes[1];"""


def task_for(product: Product, tile: Tile, dtype: DType, dialect: Dialect) -> Task:
    writer, type_ = Writer(dialect), c_type(dtype)
    batches, m, k = (math.prod(axes.extents) for axes in product[:3])
    n, numbers = product.columns, writer.numbers
    height, width = tile if dialect.threads else _block(batches, m, n, tile)
    numbers.name_all({"M": m, "N": n, "K": k, "height": height, "width": width})
    numbers.name_all(dict(zip(("a_start", "b_start"), product.offsets, strict=True)))
    numbers.name_all(dict(zip(("b_panel", "b_down", "b_across"), product.b_strides, strict=True)))
    # Where each list of axes is among the numbers, and its rank. So one source serves all ranks.
    lists = {"a_batch": (product.batch, 0), "b_batch": (product.batch, 1)}
    lists |= {"a_rows": (product.rows, 0), "a_depth": (product.depth, 0)}
    start, listed = len(numbers.values) + 2 * len(lists), list[int]()
    for name, (axes, operand) in lists.items():
        pairs = [*zip(axes.extents, axes.strides[operand], strict=True)][::-1] or [(1, 0)]
        numbers.name_all({name: start + len(listed), f"{name}_rank": len(pairs)})
        listed += [number for pair in pairs for number in pair]
    numbers.values += listed
    parameters = ["long index", f"{dialect.memory} const long *axes", "long rank"]
    place = writer.define("place", "long", parameters, _PLACE)
    writer.definitions[f"#define PLACE(index, axes) {place}(index, n + axes, axes##_rank)"] = None
    memory = dialect.memory
    if dialect.threads:
        loops, shared = _for_groups(tile, type_, dialect), 2 * _GROUP_DEPTH * tile.rows * dtype.size
    else:
        # Rows of `a` that lie side by side, while each step along them is a page, would all
        # compete for the same few places in the cache.
        is_far = abs(product.depth.strides[0][-1]) * dtype.size >= 1024 if k > 1 else False
        copies = is_far and product.rows.strides[0] == (1,)
        loops, shared = _for_cores(tile, dtype, writer, copies), 0
    body = block(
        "for (long unit = first; unit < last; unit++)",
        "const long across = (N + width - 1) / width, down = (M + height - 1) / height;",
        "const long batch = unit / across / down;",
        "const long top = unit / across % down * height, left = unit % across * width;",
        f"{memory} const {type_} *a = p0 + a_start + PLACE(batch, a_batch);",
        f"{memory} const {type_} *b = p1 + b_start + PLACE(batch, b_batch);",
        f"{memory} {type_} *c = p2 + batch * M * N;",
        loops,
    )
    units = batches * -(-m // height) * -(-n // width)
    function = writer.function(body, [type_] * 3, shared)
    return Task(function, tuple(numbers.values), units, batches * m * n * k // 2)


def _block(batches: int, m: int, n: int, tile: Tile) -> tuple[int, int]:
    """The rows and columns of a unit: large, but with several units for each of a few threads."""

    def evened(size: int, step: int, parts: int) -> int:
        return -(-size // (step * parts)) * step

    down = -(-m // (_MOST_ROWS // tile.rows * tile.rows))
    across = min(-(-24 // (batches * down)), -(-n // _NARROWEST))
    return evened(m, tile.rows, down), evened(n, tile.columns, across)


def _for_cores(tile: Tile, dtype: DType, writer: Writer, copies: bool) -> str:
    dialect, type_, simd = writer.dialect, c_type(dtype), writer.dialect.simd({})
    memory, lanes = dialect.memory, dialect.vector_bytes // dtype.size
    rows, vectors, vector = range(tile.rows), range(tile.columns // lanes), f"{type_}_vector"
    attributes = f"vector_size({dialect.vector_bytes}), aligned({dtype.size}), may_alias"
    writer.definitions[f"typedef {type_} {vector} __attribute__(({attributes}));"] = None
    sums = [(i, j, f"c{i}_{j}") for i in rows for j in vectors]
    depth = min(_DEPTH, (32 << 10) // (tile.columns * dtype.size))  # A panel fills the first cache.
    if copies:
        prepare = block(
            "for (long k = 0; k < deep; k++)",
            f"{memory} const {type_} *from = a + top + PLACE(front + k, a_depth);",
            block(
                f"{simd}for (long i = 0; i < high; i++)", f"copy[k * {_MOST_ROWS} + i] = from[i];"
            ),
        )
        before = f"{type_} copy[{depth} * {_MOST_ROWS}];"
        start = [f"const {type_} *a{i} = copy + (i + {i} < high ? i + {i} : i);" for i in rows]
        at = f"k * {_MOST_ROWS}"
    else:
        prepare, at = _places("places", "front", "deep", "a_depth"), "places[k]"
        before = f"long starts[{_MOST_ROWS}], places[{depth}];\n"
        before += _places("starts", "top", "high", "a_rows")
        start = [
            f"{memory} const {type_} *a{i} = a + starts[i + {i} < high ? i + {i} : i];"
            for i in rows
        ]
    multiply = block(
        "for (long k = 0; k < deep; k++, row += b_down)",
        "CONTRACTS",
        f"const long at = {at};",
        *(f"const {vector} b{j} = (({memory} const {vector} *)row)[{j}];" for j in vectors),
        *(f"{name} += a{i}[at] * b{j};" for i, j, name in sums),
    )

    def target(i: int, j: int) -> str:
        return f"(({memory} {vector} *)(to + {i} * N))[{j}]"

    whole = block(
        f"if (i + {tile.rows} <= high && j + {tile.columns} <= N)",
        block("if (front)", *(f"{name} += {target(i, j)};" for i, j, name in sums)),
        *(f"{target(i, j)} = {name};" for i, j, name in sums),
    )
    edge = block(
        "else",
        f"const {vector} sums[] = {{{', '.join(name for *_, name in sums)}}};",
        f"const long wide = N - j < {tile.columns} ? N - j : {tile.columns};",
        block(
            f"for (long r = 0; r < {tile.rows} && i + r < high; r++, to += N)",
            f"const {type_} *from = (const {type_} *)sums + r * {tile.columns};",
            f"if (front) {simd}for (long s = 0; s < wide; s++) to[s] += from[s];",
            f"else {simd}for (long s = 0; s < wide; s++) to[s] = from[s];",
        ),
    )
    # With few rows, a panel is used for less time than it takes to arrive from memory. So each tile
    # asks for its share of the next, whose rows may be too far apart for the processor to guess.
    lines = range(0, tile.columns, 64 // dtype.size)
    fetch = block(
        "for (long end = ahead + share < coming ? ahead + share : coming; ahead < end; ahead++)",
        *(dialect.prefetch.format(f"next + ahead * b_down + {at}") + ";" for at in lines),
    )
    upcoming = [
        f"const int is_last = j + {tile.columns} >= left + width || j + {tile.columns} >= N;",
        "const long rest = K - front - deep, coming = !is_last ? deep : rest < step ? rest : step;",
        f"{memory} const {type_} *next = b + (is_last ? left : j + {tile.columns}) "
        f"/ {tile.columns} * b_panel + (is_last ? front + deep : front) * b_down;",
        f"long ahead = K * N > {_CACHED} ? 0 : coming, share = coming * {tile.rows} / high + 1;",
    ]
    down = block(
        f"for (long i = 0; i < high; i += {tile.rows})",
        *start,
        fetch,
        f"{memory} const {type_} *row = b + j / {tile.columns} * b_panel + front * b_down;",
        f"{memory} {type_} *to = c + (top + i) * N + j;",
        *(f"{vector} {name} = {{{', '.join('0' * lanes)}}};" for *_, name in sums),
        multiply,
        whole,
        edge,
    )
    blocks = block(
        "for (long front = 0; front < K; front += step)",
        "const long deep = K - front < step ? K - front : step;",
        prepare,
        block(
            f"for (long j = left; j < left + width && j < N; j += {tile.columns})", *upcoming, down
        ),
    )
    sizes = f"const long blocks = (K + {depth - 1}) / {depth}, step = (K + blocks - 1) / blocks;"
    return f"{sizes}\nconst long high = M - top < height ? M - top : height;\n{before}\n{blocks}"


def _places(table: str, first: str, count: str, axes: str) -> str:
    """Fills a table of places. Along the last axis that takes no division."""
    return block(
        f"for (long i = 0; i < {count};)",
        f"long place = PLACE({first} + i, {axes}), run = n[{axes}] - ({first} + i) % n[{axes}];",
        f"for (; run && i < {count}; run--, i++, place += n[{axes} + 1]) {table}[i] = place;",
    )


def _for_groups(tile: Tile, type_: str, dialect: Dialect) -> str:
    """The group copies a slab of each operand, and each thread sums a few rows and columns."""
    side, few, deep = tile.rows // _PER_THREAD, _PER_THREAD, _GROUP_DEPTH
    each = f"for (int i = 0; i < {few}; i++) for (int j = 0; j < {few}; j++)"
    fetch = block(
        f"for (int e = thread; e < {deep * tile.rows}; e += {dialect.threads})",
        f"const long row = top + e / {deep}, column = left + e % {tile.rows};",
        f"const long a_k = front + e % {deep}, b_k = front + e / {tile.rows};",
        "a_slab[e] = row < M && a_k < K ? a[PLACE(row, a_rows) + PLACE(a_k, a_depth)] : 0;",
        "b_slab[e] = column < N && b_k < K ? b[b_k * b_down + column * b_across] : 0;",
    )
    factors = f"a_slab[(y + i * {side}) * {deep} + k]", f"b_slab[k * {tile.rows} + x + j * {side}]"
    multiply = block(
        f"for (int k = 0; k < {deep}; k++)",
        "CONTRACTS",
        f"{each} sums[i][j] = {dialect.multiply_add.format(*factors, 'sums[i][j]')};",
    )
    return "\n".join(
        [
            f"const int thread = {dialect.thread}, x = thread % {side}, y = thread / {side};",
            f"{dialect.local} {type_} *a_slab = ({dialect.local} {type_} *)shared;",
            f"{dialect.local} {type_} *b_slab = a_slab + {deep * tile.rows};",
            f"{type_} sums[{few}][{few}] = {{{{0}}}}, totals[{few}][{few}] = {{{{0}}}};",
            block(
                f"for (long front = 0; front < K; front += {deep})",
                fetch,
                f"{dialect.barrier};",
                multiply,
                f"{dialect.barrier};",
                f"if (front % {_DEPTH} == {_DEPTH - deep}) {each} "
                "{ totals[i][j] += sums[i][j]; sums[i][j] = 0; }",
            ),
            block(
                each,
                f"const long row = top + y + i * {side}, column = left + x + j * {side};",
                "if (row < M && column < N) c[row * N + column] = totals[i][j] + sums[i][j];",
            ),
        ]
    )
