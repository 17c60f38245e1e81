"""Tasks that are no loop nests: random draws, and scatters into rows."""

import math

from plugrad_core.extend import Call, Spec
from plugrad_devices.arrays.structural import scatter_unit
from plugrad_devices.compiler import pcg64
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED, Writer, literal
from plugrad_devices.compiler.tasks import Task
from plugrad_devices.compiler.values import Template, Value, flat

_COLUMNS = 64

SCATTERS = {"ScatterAddRows": "total + x", "ScatterMaxRows": "x > total || x != x ? x : total"}
"""How each op combines an update with the total of those before it."""


def uniform(key: Value, spec: Spec, dialect: Dialect) -> Value:
    """A thread jumps to its own run of draws, which is long enough to pay for the jump."""
    writer, size, elements = Writer(dialect), math.prod(spec.shape), pcg64.VALUES[spec.dtype]
    run = 64 if dialect.threads else 4096
    writer.definitions[pcg64.SOURCE.replace("FUNCTION", dialect.function)] = None
    writer.numbers.name("size", size)
    draws = block(
        f"for (long i = unit * {run * len(elements)}, draw = 0; draw < {run} && i < size; draw++)",
        "const ulong bits = pcg_next(&generator);",
        *(f"if (i < size) p1[i++] = {writer.narrow(each, spec.dtype)};" for each in elements),
    )
    thread, step = dialect.thread or 0, dialect.threads or 1
    body = block(
        f"for (long unit = first + {thread}; unit < last; unit += {step})",
        f"Pcg generator = pcg_at(p0[0], p0[1], p0[2], p0[3], unit * {run});",
        draws,
    )
    function = writer.function(body, ["int", STORED[spec.dtype]])
    units = -(-size // (run * len(elements)))
    task = Task(function, tuple(writer.numbers.values), units, 32 * size, step)
    return Template(*spec, (flat(key),), task=task)


def scatter(call: Call, updates: Value, indices: Value, dialect: Dialect) -> Value:
    """For a CPU. Threads share out the columns, so each element's updates are taken in order."""
    shape, unit = call.outputs[0].shape, literal(scatter_unit(call), updates.dtype)
    writer, width = Writer(dialect), math.prod(shape[1:])
    writer.numbers.name_all({"rows": shape[0], "count": indices.size, "width": width})
    across = f"{dialect.simd({})}for (long j = first; j < last; j++)"
    body = "\n".join(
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
                    f"const {STORED[updates.dtype]} x = p0[i * width + j];",
                    f"const {STORED[updates.dtype]} total = p2[row * width + j];",
                    f"p2[row * width + j] = {SCATTERS[call.op.name]};",
                ),
            ),
        ]
    )
    function = writer.function(body, [STORED[each.dtype] for each in (updates, indices, updates)])
    work = 4 * (shape[0] + indices.size) * width
    task = Task(function, tuple(writer.numbers.values), width, work, _COLUMNS)
    return Template(shape, updates.dtype, (flat(updates), flat(indices)), task=task)
