"""What differs between the kinds of C that the compiler writes, and a kernel in one of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from plugrad_core.extend import errors

GROUP_SIZES = (256, 64, 16, 4, 1)
"""Squares, for the tiles of a product."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one kind of C spells things, and the shape of the processor that runs it.

    The fields from `library` on only tune the source, and are provisional.

    Attributes:
        prelude: Comes first. After it these must exist: the types `uchar`, `ushort`, `uint`,
            `ulong` and a 64-bit `long`; `INFINITY` and `NAN`; C's math functions, each under one
            name for both floats; `as_float`, `as_uint`, `as_double` and `as_long`, which
            reinterpret bits; `MUL_HI(a, b)`, the high half of a product of two `ulong`; and
            `report(faults, fault, index, size)`, which stores the last three in the `long
            faults[3]` unless `faults[0]` is set already. `CONTRACTS` starts a block in which a
            product and a sum may be rounded as one, and `CONTRACTING` precedes a function that has
            such a block. Both may be empty.
        kernel: What precedes a kernel's name, with its result type `void`.
        group: In a kernel, the number of its group, from 0.
        function: What precedes a small function, which is to be inlined.
        task: What precedes a function with loops, which a kernel calls.
        memory: The address space of buffers.
        threads: The threads of a group: 1, 4, 16, 64 or 256, for source in the form for GPUs.
            With 0 a group is one thread, whose loops the C compiler is to make vectors of.
        thread: A thread's number in its group.
        barrier: Waits for the group, and for what it has written to any memory.
        shared: What precedes the declaration of memory that a group shares, in a kernel.
        local: The address space of such memory.
        library: For a math function's name, and whether it is for floats alone: the name to call,
            and what must precede that.
        float32: Bodies of functions of a float `x`, which take the place of the library's.
            plugrad's own need `FMA(a, b, c)` in the prelude.
        sound_library: Its `tanh` reaches 1, so that needs no workaround.
        simd: What precedes a loop of independent rounds. It is given the variables that the loop
            accumulates, each with its operator.
        vector_bytes: The size of the processor's vectors, and `registers` how many it has.
        prefetch: Spells a hint that an address will soon be read. It may be empty.
        multiply_add: Spells a product and a sum that a GPU is to round as one.
        max_generic_size: Up to so many elements, a short nest has one source for any strides.
        max_serial_work: Up to so much work, any tasks join a launch for one group.
        max_operands: The buffers of one kernel. Many more also take long to build.
        max_joined_groups: Independent launches of up to so many groups each become one.
        max_scratch_bytes: A program's temporaries of up to so many bytes each lie in one buffer.
    """

    prelude: str
    kernel: str = "void"
    group: str = ""
    function: str = "static inline"
    task: str = "static"
    memory: str = ""
    threads: int = 0
    thread: str = ""
    barrier: str = ""
    shared: str = ""
    local: str = ""
    library: Callable[[str, bool], tuple[str, str]] = lambda name, single: (name, "")
    float32: Mapping[str, str] = field(default_factory=dict, compare=False)
    sound_library: bool = False
    simd: Callable[[Mapping[str, str]], str] = lambda accumulators: ""
    vector_bytes: int = 32
    registers: int = 16
    prefetch: str = ""
    multiply_add: str = "{} * {} + {}"
    max_generic_size: int = 1 << 10
    max_serial_work: int = 1 << 18
    max_operands: int = 96
    max_joined_groups: int = 0
    max_scratch_bytes: int = 0

    def __post_init__(self) -> None:
        if self.threads not in (0, *GROUP_SIZES):
            raise errors.InvalidArgumentError(
                f"A Dialect's threads is 0, 1, 4, 16, 64 or 256, not {self.threads!r}."
            )
        if self.threads and not (self.thread and self.barrier):
            raise errors.InvalidArgumentError(
                "A Dialect with threads must also spell `thread` and `barrier`."
            )

    @classmethod
    def for_c(cls, **changes: Any) -> "Dialect":
        """Plain C as GCC and clang take it, tuned for this processor, with `changes` to any field.

        Build it with `-ffp-contract=off -fwrapv -fopenmp-simd`, and without fast-math.
        """
        from plugrad_devices.compiler import c_dialect

        return cls(**c_dialect.fields() | changes)


@dataclass(frozen=True)
class KernelSource:
    """What `KernelCompiler.build` is given: `text`, which defines the kernel `name`.

    Attributes:
        buffers: How many parameters the kernel has. Each is a pointer to a buffer's memory.
        threads: The threads of each of its groups.
        has_plugin_text: Whether it holds C from a plugin, which may call any function.
    """

    text: str
    name: str
    buffers: int
    threads: int
    has_plugin_text: bool
