"""Saving the state of training, and resuming from it."""

import os
from typing import TYPE_CHECKING, Any

from plugrad._checkpoint import format, graph, naming, reading, streams, writing
from plugrad.data import DatasetIterator
from plugrad.optimizers import Optimizer
from plugrad_core import scope
from plugrad_core.errors import ArgumentTypeError, InvalidArgumentError

__all__ = ["Checkpoint"]


class Checkpoint(naming.Group):
    """Writes objects' state to one safetensors file, and reads it back.

        checkpoint = pg.train.Checkpoint(model=model, optimizer=optimizer)
        checkpoint.write("run.safetensors")
        checkpoint.read("run.safetensors")

    It takes variables, modules, layers, optimizers, datasets and their iterators, other
    checkpoints, and lists, tuples and dicts of these. Each becomes an attribute. With an optimizer
    or an iterator among them, the state of `pg.random` is saved and restored too.
    """

    def __init__(self, root: Any = None, **objects: Any) -> None:
        for name, value in (objects if root is None else {"root": root, **objects}).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("read", "write"):
            raise InvalidArgumentError(f"{name!r} is a method of Checkpoint. Choose another name.")
        _check_savable(name, value, set())
        vars(self)[name] = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def write(self, path: str | os.PathLike[str]) -> str:
        """Write the file, and return its path. A write that fails leaves the old file whole."""
        scope.announce_effect("writes a checkpoint")
        path = _as_path(path)
        for name, value in vars(self).items():
            _check_savable(name, value, set())
        contents, objects = writing.collect(self)
        if any(isinstance(each, Optimizer | DatasetIterator) for each in objects):
            contents.random = streams.capture()
        format.save(path, contents)
        return path

    def read(self, path: str | os.PathLike[str], *, partial: bool = False) -> None:
        """Restore the objects. A layer that is not built yet gets its values when it is.

        A file that does not match is refused, and nothing changes. It may hold optimizers that this
        checkpoint does not name, and with `partial` any other such objects.
        """
        scope.announce_effect("reads a checkpoint")
        path = _as_path(path)
        contents = format.load(path)
        try:
            root = graph.parse(contents)
            random = None if contents.random is None else streams.revive(contents.random)
        except format.MALFORMED as error:
            raise format.damaged(path, error) from error
        named = naming.members(self)
        others = [n for n, node in root.children.items() if n not in named]
        for name in list(others):
            if partial or root.children[name].slot_names is not None:
                del root.children[name]
                others.remove(name)
        match = reading.Match(self, root, path)
        advice = f" To leave out {', '.join(others)}, pass partial=True." if others else ""
        match.check("these objects", f"No variable has changed.{advice}")
        match.apply()
        iterates = any(isinstance(leaf, DatasetIterator) for leaf in match.leaves.values())
        if random is not None and (match.optimizers or iterates):
            streams.install(random)


def _as_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"A checkpoint's path is a string or a Path, not {path!r}.")
    text = os.fsdecode(path)
    if not os.path.basename(text) or os.path.isdir(text):
        raise InvalidArgumentError(f"A checkpoint is one file, and {text!r} names a folder.")
    return text


def _check_savable(name: str, value: Any, seen: set[int]) -> None:
    if isinstance(value, naming.Saved) or id(value) in seen:
        return
    if not isinstance(value, naming.Container):
        raise ArgumentTypeError(
            f"A checkpoint cannot restore {name}, which is a {type(value).__name__}. It takes "
            "variables, modules, optimizers, datasets and their iterators, and lists and dicts of "
            "them. Keep a number or a tensor in a pg.Variable."
        )
    seen.add(id(value))
    for key, item in naming._items(value):
        _check_savable(f"{name}[{key!r}]", item, seen)
