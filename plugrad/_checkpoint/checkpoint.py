"""Saving the state of training, and resuming from it."""

import os
from typing import Any

from plugrad._api import random_state
from plugrad._api.module import contents as contents_of
from plugrad._api.module import unwrapped
from plugrad._checkpoint import format, graph, naming, reading, writing
from plugrad._data.dataset import DatasetIterator
from plugrad._nn.optimizers import Optimizer
from plugrad_core.engine import scope
from plugrad_core.types import locations
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    PlugradWarning,
)


class Checkpoint(naming.Group):
    """Writes objects' state to one safetensors file, and reads it back.

        checkpoint = pg.train.Checkpoint(model=model, optimizer=optimizer)
        checkpoint.write("run.safetensors")
        checkpoint.read("run.safetensors")

    It takes variables, modules, layers, optimizers, datasets and their iterators, other
    checkpoints, and lists, tuples, dicts and dataclasses of these. Each becomes an attribute. With
    an optimizer or an iterator among them, the state of `pg.random` is saved and restored too.
    """

    def __init__(self, root: Any = None, **objects: Any) -> None:
        for name, value in (objects if root is None else {"root": root, **objects}).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("read", "write"):
            raise InvalidArgumentError(f"{name!r} is a method of Checkpoint. Choose another name.")
        _check_savable(name, value, set())
        vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        instead = {"save": " Use write(path).", "restore": " Use read(path)."}.get(name, "")
        raise AttributeError(f"This Checkpoint has no attribute {name!r}.{instead}")

    def write(self, path: str | os.PathLike[str]) -> str:
        """Write the file, and return its path. A write that fails leaves the old file whole."""
        scope.announce_effect("writes a checkpoint")
        path = _as_path(path)
        for name, value in vars(self).items():
            _check_savable(name, value, set())
        contents, objects = writing.collect(self)
        if not contents.arrays:
            raise FailedPreconditionError(
                f"This Checkpoint has nothing to save, so {path} was not written. A layer has no "
                "variables until it is built or called."
            )
        if any(isinstance(each, Optimizer | DatasetIterator) for each in objects):
            contents.random = random_state.capture()
        format.save(path, contents)
        return path

    def read(self, path: str | os.PathLike[str], *, partial: bool = False) -> None:
        """Restore the objects. A layer that is not built yet gets its values when it is.

        A file that does not match is refused, and nothing changes. At its top level it may hold
        optimizers that this checkpoint does not name, and with `partial` any other such objects.
        """
        scope.announce_effect("reads a checkpoint")
        path = _as_path(path)
        contents = format.load(path)
        try:
            root = graph.parse(contents)
            random = None if contents.random is None else random_state.revive(contents.random)
        except format.MALFORMED as error:
            raise format.damaged(path, error) from error
        named = naming.members(self)
        in_file, listed = list(graph.reachable([root])), ", ".join(sorted(root.children))
        others = [n for n, node in root.children.items() if n not in named]
        for name in list(others):
            if partial or graph.only_optimizers(root.children[name]):
                del root.children[name]
                others.remove(name)
        match = reading.Match(self, root, path)
        advice = f" To leave out {', '.join(others)}, pass partial=True." if others else ""
        if not named.keys() <= root.children.keys():
            advice = f" The file holds: {listed}.{advice}"
        match.check("these objects", f"No variable has changed.{advice}")
        _check_slots(match, in_file, set(graph.reachable([root])))
        match.apply()
        iterates = any(isinstance(leaf, DatasetIterator) for leaf in match.leaves.values())
        if random is not None and (match.optimizers or iterates):
            random_state.install(random)


def _check_slots(match: reading.Match, in_file: list[graph.Node], kept: set[graph.Node]) -> None:
    """An optimizer that has its step count and not its moments takes wrong steps."""
    for optimizer in match.optimizers:
        trained = [node for node in in_file if optimizer in node.slots]
        if lost := [node for node in trained if node not in kept]:
            names = ", ".join(sorted({node.key.partition("/")[0] for node in lost}))
            message = (
                f"The state that {optimizer.key} has in {match.path} for the variables of {names} "
                f"cannot be read without them. Add {names} to the Checkpoint that reads it."
            )
            if lost == trained:
                raise InvalidArgumentError(f"{message} No variable has changed.")
            locations.warn(message, PlugradWarning)


def _as_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"A checkpoint's path is a string or a Path, not {path!r}.")
    text = os.path.expanduser(os.fsdecode(path))
    if not os.path.basename(text) or os.path.isdir(text):
        raise InvalidArgumentError(f"A checkpoint is one file, and {text!r} names a folder.")
    return text


def _check_savable(name: str, value: Any, seen: set[int]) -> None:
    if isinstance(unwrapped(value), naming.Saved) or id(value) in seen:
        return
    if (items := contents_of(value)) is None:
        raise ArgumentTypeError(
            f"A checkpoint cannot restore {name}, of type {type(value).__name__}. It takes "
            "variables, modules, optimizers, datasets and their iterators, and lists and dicts of "
            "them. Keep a number or a tensor in a pg.Variable."
        )
    seen.add(id(value))
    for key, item in items:
        _check_savable(f"{name}[{key!r}]", item, seen)
