"""What compilers are offered: a run of pure ops on one device. This is provisional."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plugrad_core.types.devices import Device
from plugrad_core.types.ops import Call, Op, PreparedKernel
from plugrad_core.types.shapes import Spec

CONTROL_FLOW = ("Cond", "Scan", "While")
"""The ops with bodies that a compiler may take."""


class Node(NamedTuple):
    """One op in a region. Values are known by number, and `attrs` are as a kernel sees them."""

    op: Op
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class Region:
    """Built-in ops in an order in which they can run.

    Its kernel takes a buffer for each of `inputs`, and returns a list with one for each of
    `outputs`. Like any kernel it never writes to an input, nor later to what it has returned.

    Attributes:
        specs: The shape and dtype of each value.
        constants: The values that are neither inputs nor computed: scalars, as NumPy arrays.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    specs: Mapping[int, Spec]
    constants: Mapping[int, NDArray[Any]]
    _lower: Callable[["Region"], "Region"] = field(repr=False, compare=False)

    def lowered(self) -> "Region":
        """The same computation in primitives alone. It may have constants that are not scalars."""
        return self._lower(self)


class CompilerKernel(PreparedKernel):
    """One that a compiler gives. A kernel that a plugin has written beats it, with no clash."""


class Compiler(ABC):
    """What `plugrad_compiler` gives. Plugins subclass `KernelCompiler` or `GraphCompiler`."""

    keep: Collection[str] | None = None
    """The names of the ops that are not decomposed for it. None means those that have a kernel."""
    replaces_kernels = True
    """Whether its regions may hold an op for which the device's plugin has another kernel."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def takes(self, call: Call) -> bool:
        """Whether a region may hold this call. Of a loop or a branch, all calls inside must too."""

    @abstractmethod
    def compile(self, region: Region) -> Callable[..., Sequence[Any]] | None:
        """The region's kernel, or None to run its ops one by one.

        Among the attributes of `Cond`, `While` and `Scan`, regions stand for the graphs.
        """

    def kernel(self, op: Op) -> PreparedKernel | None:
        """The kernel for eager calls of `op`, if it gives one. This answers `plugrad_kernel`."""
        return None

    def _from_expression(self, call: Call, expression: str) -> Any:
        """The kernel of an elementwise call that has this C, or NotImplemented."""
        return NotImplemented
