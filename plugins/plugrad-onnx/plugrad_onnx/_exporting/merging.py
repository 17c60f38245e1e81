"""Makes one ONNX graph of the nodes for several sizes, with formulas for constants that differ."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import helper

import plugrad as pg
from plugrad_onnx._exporting import formulas
from plugrad_onnx._exporting.builder import Body, Node, Origin, Value, element_type
from plugrad_onnx._exporting.formulas import Array, Formula, Size


def _outline(body: Body, numbers: dict[Value | None, Any]) -> Iterator[tuple[Any, Origin | None]]:
    """All about its nodes that must be the same at every size."""

    def number(x: Value | None) -> Any:
        if x is not None and x.array is not None:
            return x.dtype, x.array.ndim
        return (
            numbers.setdefault(x, len(numbers))
            if x is None or x.variable is None
            else str(id(x.variable))
        )

    yield [*map(number, body.inputs)], None
    for node in body.nodes:
        plain = repr({name: each for name, each in node.attrs.items() if name not in node.bodies})
        yield (
            (node.op_type, node.domain, plain, [*map(number, node.inputs + node.outputs)]),
            node.origin,
        )
        for inner in node.bodies.values():
            yield from ((line, origin or node.origin) for line, origin in _outline(inner, numbers))
    yield [*map(number, body.outputs)], None


def first_difference(first: Body, second: Body) -> Origin | None:
    """The op at which two traces part, other than by their constants."""
    last = Origin("The function", "")
    for one, other in zip_longest(
        _outline(first, {}), _outline(second, {}), fillvalue=(None, None)
    ):
        last = one[1] or other[1] or last
        if one[0] != other[0]:
            return last
    return None


@dataclass
class _Scope:
    """A graph that is being written.

    Attributes:
        sizes: An axis of some value in reach, for each way in which a size varies over the traces.
        made: The names of the formulas that have been computed.
    """

    sizes: dict[tuple[int, ...], Size] = field(default_factory=dict)
    made: dict[Any, str] = field(default_factory=dict)
    nodes: list[onnx.NodeProto] = field(default_factory=list)


class Merger:
    """It must fit the first `required` traces. If it does not fit the others, there is `doubt`.

    Attributes:
        doubt: The first op that does not fit them.
        arrays: The initializers.
        domains: Those of the ops that are not ONNX's own.
    """

    def __init__(
        self, required: int, axes: dict[tuple[int, ...], str], taken: Sequence[str]
    ) -> None:
        """`axes` names the dynamic axes by their sizes in the traces."""
        self.arrays: dict[str, Array] = {}
        self.domains: set[str] = set()
        self.doubt: Origin | None = None
        self._required, self._axes, self._taken = required, axes, set(taken)
        self._counts: Counter[str] = Counter()
        self._names: dict[Any, str] = {None: ""}  # Of values, variables' ids and arrays' digests.

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def variable(self, variable: pg.Variable) -> str:
        if id(variable) not in self._names:
            name = self._names[id(variable)] = self.fresh(
                variable.name.removesuffix(":0") or "Variable"
            )
            self.arrays[name] = np.asarray(variable.numpy(), variable.dtype.dtype)
        return self._names[id(variable)]

    def graph(
        self,
        bodies: Sequence[Body],
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        outer: _Scope | None = None,
    ) -> onnx.GraphProto:
        """The traces' `bodies` as one graph. Names that are not given are made up."""
        scope = _Scope({**outer.sizes}, {**outer.made}) if outer else _Scope()
        taken, given = [], []
        for values, name in zip_longest(zip(*(b.inputs for b in bodies), strict=True), inputs):
            self._define(scope, values, name := name or self.fresh("carried"))
            taken.append(self._declared(name, values))
        for nodes in zip(*(body.nodes for body in bodies), strict=True):
            self._add(scope, nodes)
        for values, name in zip_longest(zip(*(b.outputs for b in bodies), strict=True), outputs):
            source = self._name(scope, values, Origin("A result", ""), scope.sizes)
            scope.nodes.append(
                helper.make_node("Identity", [source], [name := name or self.fresh("result")])
            )
            given.append(self._declared(name, values))
        return helper.make_graph(scope.nodes, self.fresh("graph"), taken, given)

    def _declared(self, name: str, values: Sequence[Value]) -> onnx.ValueInfoProto:
        shape = values[0].shape and [
            sizes[0] if len(set(sizes)) == 1 else self._axes.get(sizes) for sizes in _sizes(values)
        ]
        return helper.make_tensor_value_info(name, element_type(values[0].dtype), shape)

    def _define(self, scope: _Scope, values: Sequence[Value], name: str) -> None:
        self._names[values[0]] = name
        for axis, sizes in enumerate(_sizes(values)):
            if len(set(sizes)) > 1 and not (sizes in self._axes and sizes in scope.sizes):
                scope.sizes.pop(sizes, None)  # The latest is the likeliest to be meant.
                scope.sizes[sizes] = Size(name, axis)

    def _add(self, scope: _Scope, nodes: Sequence[Node]) -> None:
        node, columns = nodes[0], [*zip(*(each.inputs for each in nodes), strict=True)]
        near = [
            *self._axes,
            *(s for values in columns for s in _sizes(values)),
            *reversed(scope.sizes),
        ]
        sizes = {each: scope.sizes[each] for each in near if each in scope.sizes}
        inputs = [self._name(scope, values, node.origin, sizes) for values in columns]
        attrs = node.attrs | self._choice(nodes)
        for name in node.bodies:
            attrs[name] = self.graph([each.attrs[name] for each in nodes], outer=scope)
        stem = node.origin.op.replace(" ", "_")
        outputs = [self.fresh(stem) for _ in node.outputs]
        for values, name in zip(
            zip(*(n.outputs for n in nodes), strict=True), outputs, strict=True
        ):
            self._define(scope, values, name)
        self.domains.update([node.domain] if node.domain else [])
        made = helper.make_node(
            node.op_type, inputs, outputs, outputs[0], None, node.domain or None, **attrs
        )
        scope.nodes.append(made)

    def _choice(self, nodes: Sequence[Node]) -> dict[str, Any]:
        for count in (len(nodes), self._required):
            for first, *others in zip(*(node.choices for node in nodes[:count]), strict=True):
                if first is not None and all(each == first for each in others):
                    return first  # type: ignore[no-any-return]
            self.doubt = self.doubt or nodes[0].origin
        raise nodes[0].origin.refusal(
            "its padding changes with a dynamic axis. Give that axis a fixed size"
        )

    def _name(self, scope: _Scope, values: Sequence[Any], origin: Origin, sizes: Any) -> str:
        if values[0] is not None and values[0].variable is not None:
            return self.variable(values[0].variable)
        if values[0] is None or values[0].array is None:
            return self._names[values[0]]
        arrays = [each.array for each in values]
        if formulas.are_equal(arrays):
            return self._computed(scope, arrays[0])
        for count in (len(arrays), self._required):
            with suppress(formulas.NoFormulaError):
                formula = formulas.formula_for(arrays[:count], formulas.terms(sizes, count))
                return self._computed(scope, formula)
            self.doubt = self.doubt or origin
        first = arrays[0]
        second = next(each for each in arrays if not formulas.are_equal([first, each]))
        shown = (x.tolist() if x.size < 9 else f"of the shape {x.shape}" for x in (first, second))
        raise origin.refusal(
            "it takes a constant that depends on a dynamic axis, and fits no formula of the sizes: "
            f"it is {' in one trace, and '.join(map(str, shown))} in another. Compute it with "
            "plugrad's ops, such as pg.range and pg.shape, or give that axis a fixed size"
        )

    def _computed(self, scope: _Scope, formula: Formula) -> str:
        if isinstance(formula, np.ndarray):
            key = _digest(formula)
            if key not in self._names:
                self.arrays[self._names.setdefault(key, self.fresh("constant"))] = formula
            return self._names[key]
        if isinstance(formula, Size):
            shape = self._node(scope, "Shape", formula.name)
            return self._node(scope, "Gather", shape, self._computed(scope, np.array(formula.axis)))
        attrs = {"axis": 0} if formula.op_type == "Concat" else {}
        attrs |= {} if formula.to is None else {"to": helper.np_dtype_to_tensor_dtype(formula.to)}
        return self._node(
            scope, formula.op_type, *(self._computed(scope, x) for x in formula.inputs), **attrs
        )

    def _node(self, scope: _Scope, op_type: str, *inputs: str, **attrs: Any) -> str:
        if (key := (op_type, inputs, *attrs.values())) not in scope.made:
            name = scope.made[key] = self.fresh("size")
            scope.nodes.append(helper.make_node(op_type, inputs, [name], name, **attrs))
        return scope.made[key]


def _sizes(values: Sequence[Value | None]) -> list[tuple[int, ...]]:
    """Each axis's size in each trace, if that is known."""
    shapes: list[Any] = [None if x is None else x.shape for x in values]
    return [] if None in shapes or len({*map(len, shapes)}) > 1 else [*zip(*shapes, strict=True)]


def _digest(array: Array) -> tuple[Any, ...]:
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, hashlib.sha256(content).digest()
