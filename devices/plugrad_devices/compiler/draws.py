"""The task that draws uniform random numbers."""

import math

from plugrad_core.extend import Spec
from plugrad_devices.compiler import pcg64
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED, Writer
from plugrad_devices.compiler.tasks import Task, each_unit
from plugrad_devices.compiler.values import Template, Value, flat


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
    body = block(
        each_unit(dialect),
        f"Pcg generator = pcg_at(p0[0], p0[1], p0[2], p0[3], unit * {run});",
        draws,
    )
    function = writer.function(body, ["int", STORED[spec.dtype]])
    units = -(-size // (run * len(elements)))
    task = Task(function, tuple(writer.numbers.values), units, 32 * size, dialect.threads or 1)
    return Template(*spec, (flat(key),), task=task)
