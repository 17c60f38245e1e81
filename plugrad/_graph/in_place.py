"""Lets a loop on the host write rows of what it carries in place, so that it takes linear time.

That serves a `TensorArray`, and the gradient of `x[i]`. The loop copies such a carry once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad._graph import passes
from plugrad._graph.draft import Draft, users_in
from plugrad._graph.graph import FUSED, Placed
from plugrad_core.engine import execution
from plugrad_core.host import placement
from plugrad_core.types.errors import OutOfRangeError

_MOST_ROWS = 16  # Of one scatter, which Python adds one by one.


def _checked(x: Any, index: Any) -> int:
    if not 0 <= index < len(x):
        raise OutOfRangeError(f"Index {index} is not in the range [0, {len(x)}).")
    return int(index)


def _set_row(x: Any, index: Any, row: Any) -> list[Any]:
    x[_checked(x, index), ...] = row
    return [x]


def _add_rows(x: Any, *pairs: Any) -> list[Any]:
    with np.errstate(all="ignore"):
        for rows, indices in zip(pairs[::2], pairs[1::2], strict=True):
            for row, index in zip(
                rows.reshape(indices.size, *x.shape[1:]), indices.flat, strict=True
            ):
                x[_checked(x, index), ...] += row
    return [x]


def write_in_place(
    draft: Draft, carried: Sequence[tuple[int, int]], outputs: Sequence[int], plans: passes.Plans
) -> list[int]:
    """Returns which of the `carried` pairs of an input and an output are now written in place."""
    finder = _Finder(draft, outputs, plans)
    chains = [finder.chain(first, last) for first, last in carried]
    writes = {old: new for chain in chains for old, new in chain.items()}
    draft.nodes = [writes.get(node, node) for node in draft.nodes]
    draft.nodes = draft.needed((), outputs)
    return [index for index, chain in enumerate(chains) if chain]


class _Finder:
    def __init__(self, draft: Draft, outputs: Sequence[int], plans: passes.Plans) -> None:
        self._types, self._plans = draft.types, plans
        self._users = users_in(draft.nodes, ())
        self._makers = {value: node for node in draft.nodes for value in node.outputs}
        self._outputs = [*outputs]

    def chain(self, value: int, last: int) -> dict[Placed, Placed]:
        """The writes that lead from `value` to `last`, if nothing else needs what they destroy."""
        writes: dict[Placed, Placed] = {}
        while self._types[value].device is placement.host():
            users: list[Any] = self._users.get(value, [])
            reads = users if value == last else users[:-1]
            if self._outputs.count(value) != (value == last) or not all(
                self._is(node, "Gather") and node.inputs[1] != value for node in reads
            ):
                break
            if value == last:
                return writes
            if not users or (write := self._write(users[-1], value)) is None:
                break
            writes[users[-1]], value = write, write.outputs[0]
        return {}

    def _is(self, node: Placed, name: str) -> bool:
        """With the built-in kernel or formula. That of Gather copies what it takes."""
        if node.op.name != name:
            return False
        plan = self._plans.of(node)
        return passes.is_compilable(plan) or execution.routes_of(plan)[0].kernel is None

    def _write(self, node: Placed, value: int) -> Placed | None:
        kernel: Callable[..., Any] = _set_row
        rest = [each for each in node.inputs if each != value]
        if self._is(node, "AddV2") and len(rest) == 1 and (rows := self._rows(rest[0], value)):
            kernel, rest = _add_rows, rows
        elif not (self._is(node, "SetRow") and node.inputs[0] == value and len(rest) == 2):
            return None
        attrs = {"kernel": kernel, "plugin": "cpu", "members": [node]}
        return Placed(FUSED, (value, *rest), node.outputs, attrs).at(node.site)

    def _rows(self, value: int, like: int) -> list[int]:
        """Rows and their indices in turn, if `value` is a sum of a few rows among zeros."""
        node = self._makers.get(value)
        if node is None or self._types[value] is not self._types[like]:
            return []
        if (
            self._is(node, "ScatterAddRows")
            and self._types[node.inputs[1]].shape.num_elements() <= _MOST_ROWS
        ):
            return [*node.inputs]
        terms = [self._rows(each, like) for each in node.inputs] if self._is(node, "AddV2") else []
        return [each for term in terms for each in term] if all(terms) else []
