"""What compilers are offered: a run of pure ops on one device. This is provisional."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from plugrad_core.types.ops import Call, Op
from plugrad_core.types.shapes import Spec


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


class Compiler(Protocol):
    """What `plugrad_compiler` gives."""

    def takes(self, call: Call) -> bool:
        """Whether a region may hold this call. Of a loop or a branch, all calls inside must too."""

    def compile(self, region: Region) -> Callable[..., Sequence[Any]] | None:
        """The region's kernel, or None to run its ops one by one.

        Among the attributes of `Cond`, `While` and `Scan`, regions stand for the graphs.
        """
