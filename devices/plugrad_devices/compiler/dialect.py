"""`Dialect`: what differs between the kinds of C, and the processors, that the compiler serves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """How one kind of C spells things, and the shape of the processor that runs it.

    Attributes:
        prelude: Comes first. After it these must exist: the types `uchar`, `ushort`, `uint`,
            `ulong` and a 64-bit `long`; `INFINITY` and `NAN`; `as_float`, `as_uint`, `as_double`
            and `as_long`, which reinterpret bits; `FMA(a, b, c)` for floats; `MUL_HI(a, b)`, the
            high half of a product of two `ulong`; and `report(faults, fault, index, size)`, which
            keeps the first fault. `CONTRACTS` starts a block in which a product and a sum may be
            rounded as one, and `CONTRACTING` precedes a function that has such a block.
        function: What precedes a small function, which is to be inlined.
        task: What precedes a task's function.
        memory: The address space of buffers.
        library: For a math function, and whether it is for floats alone: the name to call, and
            what must precede that.
        float32: Bodies of functions of a float `x`, which take the place of the library's.
        sound_library: Its math functions need none of the workarounds in `expressions`.
        simd: What precedes a loop of independent rounds. It is given the variables that the loop
            accumulates, each with its operator.
        vector_bytes: The size of the processor's vectors, and `registers` how many it has.
        prefetch: Spells a hint that an address will soon be read. It may be empty.
        multiply_add: Spells a product and a sum that a GPU is to round as one.
        threads: If not 0, tasks take the form for GPUs, and a group of so many threads runs each.
        thread: A thread's number in its group.
        local: The address space of memory that a group shares.
        barrier: Waits for the group, and for what it has written to any memory.
        shared: What precedes such memory's declaration, in a kernel.
        kernel: What precedes a kernel's name.
        group: The number of a kernel's work item, or of its group.
        most_generic: Up to so many elements, a short nest has one source for any strides.
        most_serial: Up to so much work, any tasks join a launch for one thread or group.
        most_operands: The buffers of one kernel. Many more also take long to build.
    """

    prelude: str
    function: str
    task: str
    memory: str = ""
    library: Callable[[str, bool], tuple[str, str]] = lambda name, single: (name, "")
    float32: Mapping[str, str] = field(default_factory=dict, compare=False)
    sound_library: bool = False
    simd: Callable[[Mapping[str, str]], str] = lambda accumulators: ""
    vector_bytes: int = 32
    registers: int = 16
    prefetch: str = ""
    multiply_add: str = "{} * {} + {}"
    threads: int = 0
    thread: str = ""
    local: str = ""
    barrier: str = ""
    shared: str = ""
    kernel: str = ""
    group: str = ""
    most_generic: int = 1 << 10
    most_serial: int = 1 << 18
    most_operands: int = 96
