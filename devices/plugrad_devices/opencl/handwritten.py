"""The frame around the kernels that the compiler does not write."""

import re
from string import Template

import numpy as np

from plugrad_core.extend import DType
from plugrad_devices.compiler.scalars import STORED, Writer, c_type
from plugrad_devices.opencl.runtime import Launch, Runtime

_FRAME = """\
${definitions}
typedef ${stored} Stored;
typedef ${computed} T;
typedef struct { long ${numbers}; } Numbers;
#define WIDEN(x) ${widen}
#define NARROW(x) ${narrow}
#define LESSER(x, y) ((x) < (y) ? (x) : (y))
#define EACH_TASK(i) \\
    ${plain}for (long i = item * n.chunk, end = LESSER(i + n.chunk, n.tasks); i < end; i++)
"""
_PLAIN = '_Pragma("clang loop vectorize(disable) unroll(disable)") '
_HEAD = re.compile(r"__kernel void run\((.*?)\) \{", re.DOTALL)

ADD = """
/* Kahan's sum, in which an infinite total loses nothing. For integers it is a plain sum. */
#define ADD(total, lost, x) { \\
    const T term = (x) - lost, sum = total + term; \\
    lost = sum - sum == 0 ? (sum - total) - term : 0; \\
    total = sum; \\
}
"""


def _with_item(runtime: Runtime, source: str) -> str:
    """`source` with its kernel made a function, which a new kernel tells the work item's number."""
    (parameters,) = _HEAD.findall(source)
    names = ", ".join(re.findall(r"(\w+),", f"{parameters},"))
    work = _HEAD.sub(
        rf"{runtime.dialect.task} void work(const Numbers n, \1, long item) {{", source
    )
    head = f"__kernel void run(__global const Numbers *n, {parameters})"
    return f"{work}{head} {{ work(*n, {names}, get_global_id(0)); }}\n"


def launcher(
    runtime: Runtime,
    source: str,
    dtype: DType,
    tasks: int,
    cost: int,
    numbers: dict[str, int],
    **constants: object,
) -> Launch:
    """A function that launches the kernel `run` of `source` on buffers.

    The kernel finds `numbers` in `n`, and its last parameter is `faults` if it reports any. It
    covers `tasks` of `cost` elements each with `EACH_TASK`.
    `Stored` and `T` are the types of `dtype`, and `$name` stands for one of the `constants`.
    """
    if not tasks:
        return lambda *buffers: None
    items, chunk = runtime.share(tasks, cost)
    numbers = {"tasks": tasks, "chunk": chunk, **numbers}
    writer = Writer(runtime.dialect)
    text = Template(_FRAME + _with_item(runtime, source)).substitute(
        widen=writer.widen("(x)", dtype),
        narrow=writer.narrow(writer.rounded("(x)", dtype), dtype),
        definitions="\n".join([runtime.dialect.prelude, *writer.definitions]),
        plain=_PLAIN * (not runtime.tiled),
        stored=STORED[dtype],
        computed=c_type(dtype),
        numbers=", ".join(numbers),
        **constants,
    )
    kernel = runtime.compiler.kernel(text, "run", own=True)
    held = runtime.allocator.holding(np.array([*numbers.values()], np.int64))
    return runtime.launcher(kernel, items, held, "*faults" in source)
