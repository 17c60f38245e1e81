"""`Program`: a straight line of nodes, each computed at every position of one common shape."""

from dataclasses import dataclass, field, replace

import numpy as np

from plugrad_core.extend import DType, dtypes


@dataclass(frozen=True)
class Input:
    """The element of the next input buffer."""

    dtype: DType


@dataclass(frozen=True)
class Position:
    """An input with no buffer. Its value is the place that its offset and strides lead to."""

    dtype: DType


@dataclass(frozen=True)
class Constant:
    """A number that the kernel is passed. Programs that differ only in these share their source."""

    value: float = field(compare=False)
    dtype: DType


@dataclass(frozen=True)
class Literal:
    """A number written into the source, so each new value costs a build."""

    value: float = field(compare=False)
    dtype: DType
    _text: str = field(init=False, repr=False)  # Unlike floats, it tells 0.0 from -0.0.

    def __post_init__(self) -> None:
        object.__setattr__(self, "_text", repr(self.value))


@dataclass(frozen=True)
class Apply:
    """C as in `expressions`, in which `names` stand for earlier nodes and `T` for its own type.

    Attributes:
        vectorizes: It is known to be right on vectors too.
        origin: Whose text it is, for a compiler's error.
    """

    text: str
    args: tuple[int, ...]
    dtype: DType
    names: tuple[str, ...] = ("x", "y", "z")
    vectorizes: bool = True
    origin: str = field(default="", compare=False)


@dataclass(frozen=True)
class Cast:
    """An earlier node in another dtype, which each dialect spells in its own way."""

    args: tuple[int]
    dtype: DType


@dataclass(frozen=True)
class Reduce:
    """An op of `expressions.REDUCTIONS` over the reduced axes. Only an output may be one."""

    op: str
    arg: int
    dtype: DType


Node = Input | Position | Constant | Literal | Apply | Cast | Reduce


@dataclass(frozen=True)
class Program:
    """Nodes, which refer to earlier ones by index, and the indices of those that are stored.

    A kernel's operands are the `Input` and `Position` nodes in order, and then the outputs.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(*nodes: Node) -> "Program":
        """The program whose one output is its last node."""
        return Program(nodes, (len(nodes) - 1,))

    @property
    def sources(self) -> list[int]:
        """The nodes that are operands."""
        return [i for i, node in enumerate(self.nodes) if isinstance(node, Input | Position)]

    @property
    def constants(self) -> dict[int, Constant]:
        """The `Constant` nodes, by index."""
        return {i: node for i, node in enumerate(self.nodes) if isinstance(node, Constant)}

    def packed_constants(self) -> bytes:
        """Their values in order, each stored as a buffer's element at the start of 8 bytes."""
        stored = (np.array(node.value, node.dtype.dtype) for node in self.constants.values())
        return b"".join(each.tobytes().ljust(8, b"\0") for each in stored)

    @property
    def values(self) -> list[int]:
        """The nodes that have a value at each position."""
        return [i for i, node in enumerate(self.nodes) if not isinstance(node, Reduce)]

    @property
    def reductions(self) -> dict[int, Reduce]:
        """The `Reduce` nodes, by their place among the outputs."""
        stored = enumerate(self.nodes[index] for index in self.outputs)
        return {place: node for place, node in stored if isinstance(node, Reduce)}

    def in_parts(self) -> "tuple[Program, dict[int, Program]]":
        """A program that gives partial results, and by output those that finish the reductions."""
        nodes, finishers = list(self.nodes), {}
        for place, node in self.reductions.items():
            wide = computed_as(node.dtype)
            nodes[self.outputs[place]] = Reduce(node.op.replace("Mean", "Sum"), node.arg, wide)
            finishers[place] = Program.of(Input(wide), replace(node, arg=0))
        return Program(tuple(nodes), self.outputs), finishers


def computed_as(dtype: DType) -> DType:
    """Half precision is only stored. It is computed in float32."""
    return dtypes.float32 if dtype in (dtypes.float16, dtypes.bfloat16) else dtype
