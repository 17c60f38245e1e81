"""Collects the objects' values, and those that still wait for a layer to be built."""

from collections import deque
from typing import Any

from plugrad._checkpoint import naming
from plugrad._checkpoint.format import Contents
from plugrad._checkpoint.graph import Node
from plugrad._checkpoint.reading import deferred
from plugrad._data.dataset import DatasetIterator
from plugrad._nn.optimizers import Optimizer
from plugrad_core.frontend.variable import Variable, transaction
from plugrad_core.types import locations
from plugrad_core.types.errors import InvalidArgumentError, PlugradWarning


def collect(root: object) -> tuple[Contents, list[Any]]:
    """The contents of a file, and the objects in it. Each goes by the shortest key to it."""
    contents = Contents()
    found: dict[int, tuple[str, Any]] = {}
    # An object, or a node in place of one that does not exist yet; and the object's own node, if
    # something may be missing from it.
    waiting: deque[tuple[str, Any, Node | None]] = deque([("", root, None)])
    while waiting:
        key, value, node = waiting.popleft()
        if isinstance(value, Node) and value.restored is not None:
            value = value.restored
        if id(value) in found:
            contents.aliases[key] = found[id(value)][0]
            continue
        found[id(value)] = key, value
        members = {}
        if isinstance(value, Node):
            node = value
            if node.value is not None:
                contents.arrays[key] = node.value
            if node.slot_names is not None:
                contents.optimizers[key] = node.slot_names
            if node.pipeline is not None:
                contents.pipelines[key] = node.pipeline
            if node.unbuilt:
                contents.unbuilt.append(key)
        elif isinstance(value, naming.Leaf):
            contents.arrays[key] = value if isinstance(value, Variable) else value._state()
            if isinstance(value, DatasetIterator):
                contents.pipelines[key] = value._pipeline.outline()
        else:
            members = naming.members(value)
            if build := deferred(value):
                node = build.node
            elif naming.can_grow(value):
                contents.unbuilt.append(key)
            elif isinstance(value, Optimizer):
                contents.optimizers[key] = sorted(value._slot_names())
        children = node.children if node else {}
        for name, member in sorted({**children, **members}.items()):
            waiting.append((naming.join(key, name), member, children.get(name)))
    _refuse_sets(found)
    _add_slots(contents, found)
    # All at one moment, so that another thread's step is in the file whole or not at all.
    variables = {key: each for key, each in contents.arrays.items() if isinstance(each, Variable)}
    values = transaction(variables.values(), lambda: {k: v._value for k, v in variables.items()})
    contents.arrays.update({key: value._read(False) for key, value in values.items()})
    return contents, [value for _, value in found.values()]


def _refuse_sets(found: dict[int, tuple[str, Any]]) -> None:
    for key, value in found.values():
        if isinstance(value, naming.Saved):
            for where, item in naming.in_sets(value, key, set(), False):
                if id(item) not in found:
                    raise InvalidArgumentError(
                        f"The set {where} holds an object of type {type(item).__name__}, and a set "
                        "has no order to name it by in a checkpoint. Use a list or a dict."
                    )


def _add_slots(contents: Contents, found: dict[int, tuple[str, Any]]) -> None:
    def add(optimizer: object, name: str, variable: object, array: Any) -> None:
        key = f"{found[id(optimizer)][0]}/{naming.SLOT}{name}/{found[id(variable)][0]}"
        contents.arrays[key] = array

    for key, value in found.values():
        if isinstance(value, Node):
            for node, arrays in value.slots.items():
                if id(owner := node.restored or node) in found:
                    for name, array in arrays.items():
                        add(owner, name, value, array)
        elif isinstance(value, Optimizer):
            unsaved = []
            for variable, slots in list(value._slots.values()):
                if id(variable) in found:
                    for name, slot in slots.items():
                        add(value, name, variable, slot)
                elif slots:
                    unsaved.append(variable.name)
            if unsaved:
                locations.warn(
                    f"The state that {key} has for {unsaved} is not saved, since those variables "
                    "are not in the checkpoint. Add them, or their model, to the Checkpoint.",
                    PlugradWarning,
                )
