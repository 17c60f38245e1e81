"""Walks the objects and a file's graph together, and restores all that exists, or nothing."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from plugrad._api import random_state
from plugrad._checkpoint import naming
from plugrad._checkpoint.graph import Node, reachable
from plugrad._data.dataset import Dataset, DatasetIterator
from plugrad._nn.building import undone_on_failure
from plugrad._nn.layer import Layer
from plugrad._nn.optimizers import Optimizer
from plugrad_core.engine import scope
from plugrad_core.extend import dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.variable import Variable, assign_together
from plugrad_core.types.errors import InvalidArgumentError

_MOST_DIFFERENCES = 40


class DeferredBuild:
    """Stands in for the `build` of one layer that was read before it was built, until then."""

    def __init__(self, layer: Layer, node: Node, path: str) -> None:
        self.layer, self.node, self.path = layer, node, path

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        layer = self.layer
        # The run that wrote the file drew its initial values long ago. Drawing them again must
        # not move the streams on, or the dropout that follows would differ from that run's.
        before = random_state.capture()
        try:
            with undone_on_failure(layer):
                del vars(layer)["build"]
                layer.build(*args, **kwargs)
                layer.built = True
                match = Match(layer, self.node, self.path)
                match.check(
                    f"{layer.name}, as it is being built",
                    "The layer stays unbuilt, and keeps the file's values for an input that fits.",
                )
                match.apply()
        finally:
            random_state.install(random_state.revive(before))


def deferred(value: object) -> DeferredBuild | None:
    found = vars(value).get("build") if isinstance(value, Layer) else None
    return found if isinstance(found, DeferredBuild) else None


def _described(value: Any) -> str:
    if isinstance(value, Variable | np.ndarray):
        return f"{dtypes.as_dtype(value.dtype)} of shape {tuple(value.shape)}"
    kind = "a dataset" if isinstance(value, Dataset) else "an iterator"
    return f"{kind} with {len(value._state()) // 2} shuffles, so {_described(value._state())}"


class Match:
    """Pairs the objects below `root` with the nodes below `top`. Nothing changes until `apply`."""

    def __init__(self, root: object, top: Node, path: str) -> None:
        self.path = path
        self.differences: list[str] = []
        self.leaves: dict[Node, Any] = {}
        self.optimizers: dict[Node, Optimizer] = {}
        self.layers: dict[int, tuple[Node, Layer]] = {}  # By the id of the layer.
        self._is_whole_file = not top.key
        self._stand_ins: set[Node] = set()  # For the layers of which the file has nothing.
        self._nodes: dict[int, Node] = {}  # By the id of the leaf.
        absent: dict[int, tuple[str, Any]] = {}
        growing: list[Node] = []
        # Each entry keeps its object alive, so that no id is used twice.
        visited: dict[tuple[int, Node | None], object] = {}
        waiting: deque[tuple[str, Any, Node | None]] = deque([(top.key, root, top)])
        while waiting:
            key, value, node = waiting.popleft()
            if (id(value), node) in visited:
                continue
            visited[id(value), node] = value
            if isinstance(value, naming.Leaf):
                if node is None or (node.value is None and node.restored is None):
                    absent.setdefault(id(value), (key, value))
                else:
                    self._pair(key, value, node)
                continue
            if isinstance(value, Layer):
                self._pair_layer(key, value, node)
                if node is not None and naming.can_grow(value) and not node.unbuilt:
                    growing.append(node)
            elif isinstance(value, Optimizer) and node is not None and node.restored is None:
                self._pair_optimizer(key, value, node)
            children = node.children if node else {}
            for name, member in naming.members(value).items():
                waiting.append((naming.join(key, name), member, children.get(name)))
        self.differences += [
            f"{key} is not in the file; here it is {_described(value)}"
            for key, value in absent.values()
            if id(value) not in self._nodes
        ]
        # A layer without variables has no key, so only a whole object that is missing tells.
        lacking = [
            node.key.partition("/")[0]
            for node, layer in self.layers.values()
            if self._is_whole_file and node in self._stand_ins and naming.can_grow(layer)
        ]
        self.differences += [
            f"{name} is not in the file; here it has a layer that is not built yet"
            for name in dict.fromkeys(lacking)
            if name not in top.children
        ]
        accounted = {*self.leaves, *reachable(growing)}
        self.differences += [
            f"{node.key} is only in the file, as {_described(node.value)}"
            for node in reachable([top])
            if node.value is not None and node not in accounted
        ]

    def _pair(self, key: str, leaf: Any, node: Node) -> None:
        first = self._nodes.setdefault(id(leaf), node)
        owner = self.leaves.setdefault(node, leaf) if node.restored is None else node.restored
        if first is not node:
            self.differences.append(f"{first.key} and {key} are tied here, and not in the file")
        elif owner is not leaf:
            self.differences.append(f"{key} is tied to another key in the file, and not here")
        elif node.value is not None:
            own = leaf if isinstance(leaf, Variable) else leaf._state()
            if _described(own) != _described(node.value) or (
                own is not leaf and (node.slots or (node.value < 0).any())
            ):
                self.differences.append(
                    f"{key} is {_described(node.value)} in the file, and {_described(leaf)} here"
                )
            elif isinstance(leaf, DatasetIterator):
                self._compare_pipelines(key, leaf, node.pipeline, int(node.value[0]))

    def _compare_pipelines(
        self, key: str, iterator: DatasetIterator, outline: str | None, position: int
    ) -> None:
        own, size = iterator._pipeline.outline(), iterator._pipeline.size
        if own != outline:
            self.differences.append(f"{key} runs through {outline} in the file, and {own} here")
        elif size is not None and position > size:
            self.differences.append(
                f"{key} has handed out {position} elements in the file, and has only {size} here"
            )

    def _pair_layer(self, key: str, layer: Layer, node: Node | None) -> None:
        """Of the ways to a shared layer, keep the one at which the file has its values."""
        if not self._is_whole_file and (waiting := deferred(layer)):
            self.layers.setdefault(id(layer), (waiting.node, layer))
        if node is None:
            self._stand_ins.add(node := Node(key))
        first = self.layers.setdefault(id(layer), (node, layer))[0]
        if node in self._stand_ins:
            return
        if first in self._stand_ins or (node.children and not first.children):
            self.layers[id(layer)] = node, layer
        elif naming.can_grow(layer) and node.children and node.children != first.children:
            self.differences.append(f"{first.key} and {key} are tied here, and not in the file")

    def _pair_optimizer(self, key: str, optimizer: Optimizer, node: Node) -> None:
        self.optimizers[node] = optimizer
        names = sorted(optimizer._slot_names())
        if names != node.slot_names:
            self.differences.append(
                f"{key} has the slots {node.slot_names or []} in the file, and {names} here"
            )

    def check(self, what: str, advice: str) -> None:
        if self.differences:
            lines = self.differences[:_MOST_DIFFERENCES]
            if more := len(self.differences) - len(lines):
                lines.append(f"and {more} more")
            listed = "".join(f"\n  {line}" for line in lines)
            raise InvalidArgumentError(
                f"The checkpoint {self.path} does not match {what}:{listed}\n{advice}"
            )

    def apply(self) -> None:
        with scope.unseen():
            for node, optimizer in self.optimizers.items():
                node.restored = optimizer
            # All values reach their devices first, since that can fail for want of memory.
            assignments = [
                (variable, conversion.convert(array, device=variable._type.device))
                for variable, array in self._values()
            ]
            assign_together(assignments)
        # A dataset goes last: it knows best how many iterators it has had.
        for node, leaf in sorted(self.leaves.items(), key=lambda p: isinstance(p[1], Dataset)):
            if not isinstance(leaf, Variable) and node.value is not None:
                leaf._restore(node.value.tolist())
            node.restored, node.value, node.slots = leaf, None, {}
        for node, layer in self.layers.values():
            node.restored = layer
            if earlier := deferred(layer):
                self._inherit_slots(earlier.node, node)
                del vars(layer)["build"]
            if naming.can_grow(layer) and not node.unbuilt:
                vars(layer)["build"] = DeferredBuild(layer, node, self.path)

    def _inherit_slots(self, earlier: Node, later: Node) -> None:
        """Reading weights leaves other optimizers' state alone, also while that still waits."""
        waiting, seen = [(earlier, later)], set()
        while waiting:
            old, new = pair = waiting.pop()
            if old is new or pair in seen:
                continue
            seen.add(pair)
            waiting += [
                (old.children[n], new.children[n]) for n in old.children.keys() & new.children
            ]
            if (
                old.value is None
                or new.value is None
                or _described(old.value) != _described(new.value)
            ):
                continue
            for owner, slots in old.slots.items():
                if owner.restored is not None and owner.restored not in self.optimizers.values():
                    new.slots[owner] = slots

    def _values(self) -> list[tuple[Variable, Any]]:
        values = []
        variables = [pair for pair in self.leaves.items() if isinstance(pair[1], Variable)]
        # In the order in which they were made, so that an optimizer lists its slots as usual.
        for node, variable in sorted(variables, key=lambda pair: pair[1]._id):
            values.append((variable, node.value))
            saved = node.slots_by_optimizer()
            for optimizer, slots in saved.items():
                optimizer._make_slots([variable])
                own = optimizer._slots[variable._id][1]
                values += [(own[name], array) for name, array in slots.items()]
            for optimizer in self.optimizers.values():
                if optimizer not in saved and variable._id in optimizer._slots:
                    # It had not trained this variable when the file was written.
                    own = optimizer._slots[variable._id][1]
                    values += [(slot, np.zeros(slot.shape, slot.dtype)) for slot in own.values()]
        return values
