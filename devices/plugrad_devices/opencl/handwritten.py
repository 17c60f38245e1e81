"""The frame around the kernels that the generator does not write."""

import re
import struct
from string import Template

from plugrad_core.extend import DType
from plugrad_devices.codegen.program import computed_as
from plugrad_devices.codegen.writer import STORED, Writer
from plugrad_devices.opencl.runtime import Launch, Runtime

_FRAME = """\
${definitions}
#pragma OPENCL FP_CONTRACT ${contract}
typedef ${stored} Stored;
typedef ${computed} T;
typedef struct { long ${numbers}; } Numbers;
#define WIDEN(x) ${widen}
#define NARROW(x) ${narrow}
#define LESSER(x, y) ((x) < (y) ? (x) : (y))
#define PLAIN ${plain}
#define EACH_TASK(i) \\
    PLAIN for (long i = item * n.chunk, end = LESSER(i + n.chunk, n.tasks); i < end; i++)
"""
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
    qualifier = runtime.dialect.apart or runtime.dialect.function
    work = _HEAD.sub(rf"{qualifier} void work(\1, long item) {{", source)
    return f"{work}__kernel void run({parameters}) {{ work({names}, get_global_id(0)); }}\n"


def launcher(
    runtime: Runtime,
    source: str,
    dtype: DType,
    tasks: int,
    cost: int,
    numbers: dict[str, int],
    contracts: bool = False,
    group: int | None = None,
    **constants: object,
) -> Launch:
    """A function that launches the kernel `run` of `source` on blocks of memory.

    The kernel's last parameter is `Numbers n`, after `faults` if it reports any. It covers `tasks`
    of `cost` elements each with `EACH_TASK`; with `group`, each task is so many threads.
    `Stored` and `T` are the types of `dtype`, and `$name` stands for one of the `constants`.
    """
    if not tasks:
        return lambda *memories: None
    items, chunk = (tasks, 1) if group else runtime.share(tasks, cost)
    numbers = {"tasks": tasks, "chunk": chunk, **numbers}
    writer = Writer(runtime.dialect, 1)
    text = Template(_FRAME + (source if group else _with_item(runtime, source))).substitute(
        widen=writer.widen("(x)", dtype),
        narrow=writer.narrow("(x)", dtype),
        definitions=writer.definitions(),
        plain=runtime.dialect.plain,
        contract="ON" if contracts else "OFF",
        stored=STORED[dtype],
        computed=STORED[computed_as(dtype)],
        numbers=", ".join(numbers),
        **constants,
    )
    kernel = runtime.compiler.kernel(text, "run", own=True)
    argument = struct.pack(f"{len(numbers)}q", *numbers.values())
    return runtime.launcher(kernel, items, argument, "*faults" in source, group)
