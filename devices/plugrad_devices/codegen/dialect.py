"""`Dialect`: the little that differs between the kinds of C that kernels are written in."""

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Dialect:
    """How one kind of C spells things. Vectors are spelt as in OpenCL C.

    Attributes:
        prelude: Comes first. After it these must exist: the types `uchar`, `ushort`, `uint`,
            `ulong` and a 64-bit `long`; `INFINITY`, `NAN` and C's math functions for both
            `float` and `double`; `as_float` and `as_uint`, which reinterpret bits; and
            `report(faults, fault, index, size)`, which keeps the first of `expressions`' faults.
        function: What precedes a function's definition.
        kernel: What precedes the kernel's name.
        memory: The address space of buffers.
        item: The number of the work item.
        declare: Gives the declaration of a math function, if the prelude has none.
        apart: If set, a kernel without barriers only calls a function that this precedes.
        plain: What precedes a loop that the compiler should neither unroll nor vectorise.
        sound_library: C's math functions need none of the workarounds in `expressions`.
        width: The lanes of a vector, or 1 to compute on scalars.
        threads: If above 1, a group of so many threads takes the place of lanes in a reduction,
            and combines its results in shared memory. `width` is then 1.
    """

    prelude: str
    function: str
    kernel: str
    memory: str
    item: str = ""
    declare: Callable[[str], str] | None = None
    apart: str = ""
    plain: str = ""
    sound_library: bool = False

    width: int = 1

    threads: int = 1
    group: str = ""
    thread: str = ""
    shared: str = ""
    barrier: str = ""


OPENCL = Dialect(
    prelude="""\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF
#define report(faults, fault, index, size) do { \\
    if (!atomic_cmpxchg((volatile __global int *)(faults), 0, fault)) \\
        (faults)[1] = (index), (faults)[2] = (size); \\
} while (0)
""",
    function="static inline __attribute__((always_inline))",
    kernel="__kernel void",
    memory="__global",
    item="get_global_id(0)",
    group="get_group_id(0)",
    thread="get_local_id(0)",
    shared="__local",
    barrier="barrier(CLK_LOCAL_MEM_FENCE)",
)
"""OpenCL C 1.2. A device replaces `width` or `threads`."""

OPENCL_ON_CPU = replace(
    OPENCL,
    apart="static __attribute__((noinline))",
    plain='_Pragma("clang loop vectorize(disable) unroll(disable)") ',
)
"""A CPU's driver wraps a kernel in loops over work items, and optimises several copies of that.
Keeping the work out of those makes a build four times as fast."""
