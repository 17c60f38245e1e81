"""ONNX nodes for one set of sizes, as exporters make them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

import plugrad as pg
from plugrad.extend import DType, Spec

OPSET, OPSET_WITH_DRAWS = 23, 21  # onnxruntime 1.32 has no random ops in later opsets.
LARGEST = 2**63 - 1

# onnxruntime's Where and Expand lack some dtypes, which others can stand in for.
_EXPANDED_AS = dict.fromkeys([pg.bfloat16, pg.float8_e4m3fn, pg.float8_e5m2], pg.float32)
_SELECTED_AS = _EXPANDED_AS | {
    pg.float16: pg.float32,
    pg.int16: pg.int32,
    pg.uint16: pg.int32,
    pg.uint64: pg.int64,
}


class Origin(NamedTuple):
    """The plugrad op that a node stands for, and the user's line."""

    op: str
    location: str

    def refusal(self, reason: str) -> pg.errors.UnimplementedError:
        place = f" at {self.location}" if self.location else ""
        return pg.errors.UnimplementedError(f"{self.op}{place} cannot be exported: {reason}.")


def element_type(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype.dtype))


def _operator(op_type: str, is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(x: Value, y: Any) -> Value:
        return x.builder.op(op_type, *((y, x) if is_reflected else (x, y)))

    return apply


@dataclass(eq=False)
class Value:
    """A tensor in the model: a constant if it has an `array`, and a weight if a `variable`.

    Attributes:
        shape: Known for constants, and for what the plugrad graph has too, such as an op's inputs.
    """

    builder: Builder = field(repr=False)
    dtype: DType
    shape: Any = None
    array: NDArray[Any] | None = None
    variable: pg.Variable | None = None

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __neg__(self) -> Value:
        return self.builder.op("Neg", self)

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    def __abs__(self) -> Value:
        return self.builder.op("Abs", self)

    def __bool__(self) -> bool:
        raise pg.errors.ArgumentTypeError("A value in an ONNX model has no elements to test yet.")


@dataclass
class Node:
    """One with no `op_type` stands for what cannot be expressed, and `attrs` has the `reason`.

    Attributes:
        choices: Further attributes. The first set that is the same at all sizes is used.
    """

    op_type: str
    domain: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    origin: Origin
    choices: Sequence[dict[str, Any] | None] = ({},)

    @property
    def bodies(self) -> dict[str, Body]:
        return {name: each for name, each in self.attrs.items() if isinstance(each, Body)}


@dataclass
class Body:
    """A graph, or a branch or loop's body, which may use the values around it.

    Attributes:
        checks: Zeros whose computation fails unless some condition holds.
    """

    inputs: list[Value]
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    checks: list[Value] = field(default_factory=list)

    def prune(self, needed: set[Value | None]) -> None:
        """Drop the nodes that nothing needs, and add to `needed` what the others take."""
        needed.update(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                if not node.op_type:
                    raise node.origin.refusal(node.attrs["reason"])
                kept.append(node)
                needed.update(node.inputs)
                for body in node.bodies.values():
                    body.prune(needed)
        self.nodes = kept[::-1]


@cache
def _types(op_type: str, opset: int) -> tuple[list[str], list[str]]:
    """The type variables of a standard op's inputs and outputs, or their types if those are set."""
    if not onnx.defs.has(op_type, opset):
        raise pg.errors.NotFoundError(
            f"ONNX's opset {opset} has no op {op_type!r}. For one of your own, give its domain."
        )
    schema = onnx.defs.get_schema(op_type, opset)
    inputs, outputs = (
        [next(iter(each.types)) if len(each.types) == 1 else each.type_str for each in side]
        for side in (schema.inputs, schema.outputs)
    )
    return inputs, outputs


def _extended(types: list[str], count: int) -> list[str]:
    return [*types, *types[-1:] * count][:count]


class Builder:
    """What an exporter adds its nodes to.

    Attributes:
        results: The shape and dtype of each output of the op that is being exported.
        draws: The results of random ops, by their key.
        streams: The states that random streams have after those.
    """

    def __init__(self, opset: int, shared: dict[Any, NDArray[Any]]) -> None:
        """`shared` has the large constants of other traces, so that each is held only once."""
        self.opset, self._shared = opset, shared
        self.origin, self.results = Origin("The function", ""), list[Spec]()
        self.bodies: list[Body] = []
        self.draws: dict[Value, Any] = {}
        self.streams: set[Value] = set()

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """Numbers, which may depend on the inputs' sizes. Integers are int64 by default."""
        array = np.asarray(value, dtype and pg.as_dtype(dtype).dtype)
        if array.size > 1024 and array.dtype != object:
            key = array.dtype, array.shape, array.flat[:: array.size // 256].tobytes()
            known = self._shared.setdefault(key, array)
            array = known if known.tobytes() == array.tobytes() else array
        return Value(self, pg.as_dtype(array.dtype), array.shape, array)

    def op(self, op_type: str, *inputs: Any, **attrs: Any) -> Value:
        """The output of a new node. See `node`."""
        return self.node(op_type, *inputs, **attrs)[0]

    def node(
        self,
        op_type: str,
        *inputs: Any,
        domain: str = "",
        dtypes: Sequence[DType | None] = (None,),
        **attrs: Any,
    ) -> list[Value]:
        """The outputs of a new node, one for each of `dtypes`. None leaves that to ONNX's schema.

        An input may be None, or numbers. Those get the dtype of the inputs that they must agree
        with, and else int64 or float32.
        """
        takes, gives = (["T"], ["T"]) if domain else _types(op_type, self.opset)
        pairs = [*zip(inputs, _extended(takes, len(inputs)), strict=True)]
        known = {"tensor(bool)": pg.bool, "tensor(int64)": pg.int64, "tensor(float)": pg.float32}
        known |= {kind: x.dtype for x, kind in reversed(pairs) if isinstance(x, Value)}

        def operand(x: Any, kind: str) -> Value | None:
            if x is None or isinstance(x, Value):
                return x
            is_float = np.size(x) and np.asarray(x).dtype.kind == "f"
            return self.constant(x, known.setdefault(kind, pg.float32 if is_float else pg.int64))

        taken = [operand(*pair) for pair in pairs]
        first = taken[0].dtype if taken and taken[0] is not None else pg.float32
        outputs = [
            Value(self, dtype or known.get(kind, first))
            for dtype, kind in zip(dtypes, _extended(gives, len(dtypes)), strict=True)
        ]
        self.bodies[-1].nodes.append(Node(op_type, domain, taken, outputs, attrs, self.origin))
        return outputs

    def refuse(self, reason: str) -> list[Value]:
        """Stands for the op's results. The export fails if they turn out to be needed."""
        outputs = [Value(self, spec.dtype) for spec in self.results]
        self.bodies[-1].nodes.append(Node("", "", [], outputs, {"reason": reason}, self.origin))
        return outputs

    @contextmanager
    def body(self, specs: Iterable[Spec | Value] = ()) -> Iterator[Body]:
        """Collects the block's nodes in a graph with inputs like `specs`. Set its `outputs`."""
        body = Body([Value(self, each.dtype, each.shape) for each in specs])
        self.bodies.append(body)
        yield body
        if body.checks:  # A runtime may drop whatever no output depends on.
            first = body.outputs[0]
            body.outputs[0] = self.reshape(first, sum(body.checks, self.op("Shape", first)))
            body.outputs[0].shape = first.shape
        self.bodies.pop()

    def check(self, failed: Value) -> Value:
        """An int64 zero in the shape of `failed`, or an error at run time if any of it is true."""
        return self.op("Gather", [0], self.cast(failed, pg.int64))

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype is dtype:
            return x
        overflow: Any = {"saturate": 0} if dtype.name.startswith("float8") else {}
        y = self.op("Cast", x, to=element_type(dtype), dtypes=[dtype], **overflow)
        y.shape = x.shape
        return y

    def reshape(self, x: Value, shape: Any) -> Value:
        return self.op("Reshape", x, shape, allowzero=1)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        perm = [*perm]
        return x if perm == sorted(perm) else self.op("Transpose", x, perm=perm)

    def expand(self, x: Value, shape: Any) -> Value:
        wide = self.cast(x, _EXPANDED_AS.get(x.dtype, x.dtype))
        return self.cast(self.op("Expand", wide, shape), x.dtype)

    def full(self, value: Any, shape: Any, dtype: DType) -> Value:
        return self.expand(self.constant(value, dtype), shape)

    def where(self, condition: Value, x: Any, y: Any) -> Value:
        """One of `x` and `y` may be a number."""
        dtype = (x if isinstance(x, Value) else y).dtype
        if dtype.is_bool:
            return self.op("Or", condition & x, ~condition & y)
        wide = _SELECTED_AS.get(dtype, dtype)
        x, y = (self.cast(each, wide) if isinstance(each, Value) else each for each in (x, y))
        return self.cast(self.op("Where", condition, x, y), dtype)

    def indices(self, x: Value) -> Value:
        """As int64. ONNX would count a negative one from the end, so that is put out of range."""
        x = self.cast(x, pg.int64)
        return self.where(x < 0, LARGEST, x)
