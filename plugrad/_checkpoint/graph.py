"""A file's keys as a graph, in which aliases lead to one node, as shared objects do."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from plugrad._checkpoint.format import Contents
from plugrad._checkpoint.naming import SLOT
from plugrad._nn.optimizers import Optimizer

Slots = dict[str, NDArray[Any]]


@dataclass(eq=False, repr=False)
class Node:
    """One key, or a part of some.

    Attributes:
        value: A leaf's array, until it is restored.
        restored: The object that has taken `value`, or that stands for this node.
        slots: A variable's slots, by the node of their optimizer.
        slot_names: An optimizer's, else None.
        unbuilt: It is a layer that had not been built.
        pipeline: An iterator's outline, else None.
    """

    key: str
    children: dict[str, Node] = field(default_factory=dict)
    value: NDArray[Any] | None = None
    restored: Any = None
    slots: dict[Node, Slots] = field(default_factory=dict)
    slot_names: list[str] | None = None
    unbuilt: bool = False
    pipeline: str | None = None

    def at(self, key: str) -> Node:
        """The node below this one, which is made if need be."""
        node = self
        for name in key.split("/") if key else ():
            if name not in node.children:
                node.children[name] = Node(f"{node.key}/{name}".lstrip("/"))
            node = node.children[name]
        return node

    def slots_by_optimizer(self) -> dict[Optimizer, Slots]:
        """The slots of the optimizers that were read."""
        return {n.restored: slots for n, slots in self.slots.items() if n.restored is not None}


def parse(contents: Contents) -> Node:
    """The root. Raises one of `format.MALFORMED` if the contents contradict themselves."""
    root = Node("")
    for key, names in contents.optimizers.items():
        root.at(key).slot_names = sorted(names)
    for key in contents.unbuilt:
        root.at(key).unbuilt = True
    for key, outline in contents.pipelines.items():
        root.at(key).pipeline = outline
    for key, array in sorted(contents.arrays.items()):
        owner, is_slot, rest = key.partition(f"/{SLOT}")
        if not is_slot:
            root.at(key).value = array
            continue
        name, _, variable = rest.partition("/")
        like = contents.arrays[variable]
        dtype = "float32" if like.itemsize < 4 else like.dtype
        if array.shape != like.shape or array.dtype != dtype:
            raise ValueError(f"{key} does not fit its variable")
        root.at(variable).slots.setdefault(root.at(owner), {})[name] = array
    for node in reachable([root]):
        for optimizer, slots in node.slots.items():
            if sorted(slots) != optimizer.slot_names:
                raise ValueError(f"{optimizer.key} has the slots {sorted(slots)} for {node.key}")
    for alias, key in contents.aliases.items():
        parent, _, name = alias.rpartition("/")
        root.at(parent).children[name] = root.at(key)
    return root


def only_optimizers(top: Node) -> bool:
    """Whether `top` is an optimizer, or holds optimizers and no other value."""
    nodes = set(reachable([top]))
    within = set(reachable(node for node in nodes if node.slot_names is not None))
    return bool(within) and all(node.value is None for node in nodes - within)


def reachable(starts: Iterable[Node]) -> Iterator[Node]:
    waiting = deque(starts)
    seen = set(waiting)
    while waiting:
        yield (node := waiting.popleft())
        for child in node.children.values():
            if child not in seen:
                seen.add(child)
                waiting.append(child)
