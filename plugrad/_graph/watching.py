"""`Watch`: what a piece of the user's code does with the Python state around it."""

import gc
import inspect
import io
import itertools
import random
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any, Self

import numpy as np

from plugrad._graph import libraries, mentions, places, reach
from plugrad._graph.changes import Changes, Journal, first_written
from plugrad._graph.guards import Guard
from plugrad._graph.observing import Observer, paused
from plugrad._graph.places import MISSING, has_type
from plugrad._nn import building
from plugrad_core.extend import Tensor
from plugrad_core.types.devices import Device

_STREAMS = (
    Iterator,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
)


class Watch:
    """A block in which `function` runs on these `arguments`. The attributes are set at its end.

    Blocks may nest, and the outer one sees all that the inner one does.

    Args:
        before_stream: Called with the name of an iterator or a random generator, whose state
            `undo` cannot restore, before code that can reach it runs. It may raise.

    Attributes:
        guard: Tells when a value that the code may have used has changed. Counters are left out.
        tensors: The tensors in the places that it may use, by those places' names.
        added: The tensors that it has added to containers, bare or in a list, tuple or dict.
        stream: The name of an iterator that it may advance.
        replaced: The name of a value, no counter, that it reads and has changed.
        written: The name of anything that it has changed, but for counters that are older than
            the outermost block.
        counted: Whether it has changed a counter: a number, or the size of a container.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any] = (),
        before_stream: Callable[[str], object] | None = None,
    ) -> None:
        self._roots, self._before_stream = [function, *arguments], before_stream

    def __enter__(self) -> Self:
        self._run = run = _Run(self._roots, self._before_stream)
        try:
            run.start()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error: object, *details: object) -> None:
        run = self._run
        try:
            run.observer.stop()
        except BaseException:  # Ctrl-C must leave no hook behind.
            run.observer.stop()
            raise
        del self._run
        with paused():
            first = run.search
            changes, search = run.finish(enters_all=not (error or run.observer.is_complete))
            self.written = first_written(changes, first, run.lasts)
            whole = {key for key, node in search.nodes.items() if node.is_whole} - changes.grown
            found = search.places.values()
            self.guard = Guard([place for place in found if place.is_read], whole)
        held = [place for place in found if place.anchor is None]
        self.tensors = [(p.name, p.value) for p in held if has_type(p.value, Tensor)]
        parts = [
            item.values() if type(item) is dict else item if type(item) in (list, tuple) else [item]
            for item in changes.added
        ]
        self.added = [x for x in itertools.chain(*parts) if has_type(x, Tensor)]
        advances = bool(run.known.names["advances"])
        used = (p for p in held if p.is_read and (p.is_spelled or advances))
        self.stream = next((place.name for place in used if _is_stream(place.value)), "")
        self.replaced, self.counted = changes.replaced, bool(changes.counters or changes.grown)
        self._undo = changes.undo

    def undo(self) -> None:
        """After the block, put back what it changed. Layers that built themselves stay built."""
        while self._undo:
            self._undo.pop()()


def _is_stream(value: Any) -> bool:
    """A file is there to be written to, and a `count` is a counter."""
    return has_type(value, Iterator) and not has_type(value, io.IOBase | itertools.count)


class _Run:
    """Extends a search as each of the user's functions starts, before it changes anything."""

    def __init__(self, roots: list[Any], before_stream: Callable[[str], object] | None) -> None:
        self.observer = Observer(self._on_start)
        outer = [getattr(each.on_start, "__self__") for each in self.observer.outer]  # noqa: B009
        self._outermost = outer[0].search if outer else None
        homes = {libraries.package_of(roots[0])}.union(*(run.known.homes for run in outer))
        self.known = reach.Knowledge(homes)
        self._roots, self._before_stream = roots, before_stream
        self.search = reach.Search(self.known)
        self._journal = Journal(self.search, self.known)
        self._is_library: dict[str, bool] = {}  # By module name.
        self._covered: set[int] = set()  # The ids of code whose closures need no looking for.
        self._anchors: list[tuple[weakref.ref[Any], str]] = []
        self._new: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._skipped: FrameType | None = None

    def start(self) -> None:
        with paused():
            for root in self._roots:
                self.search.add_root(root)
            self._update()
        self.observer.start()

    def lasts(self, owner: Any, key: Any) -> bool:
        """The outermost search starts before the call, and so never finds what that makes."""
        found = self._outermost
        return found is None or id(owner) in found.nodes or (id(owner), key) in found.places

    def finish(self, enters_all: bool) -> tuple[Changes, reach.Search]:
        """The changes, and a search of things as they are now."""
        changes = self._journal.changes()
        del self._journal, self.search, self._skipped, self.observer.on_start
        search = reach.Search(self.known, changes.counters, enters_all)
        for root in self._roots:
            search.add_root(root)
        for code, namespace in list(self.known.functions.values()):
            search.add_function(code, namespace)
        search.run()
        for find, name in self._anchors:
            search.add_root(find(), name, is_anchor=True)
        search.run()
        return changes, search

    def _on_start(self, frame: FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        if self._is_ignored(frame):
            return
        variables = frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount
        arguments = [(name, variables.get(name)) for name in code.co_varnames[:count]]
        caller = str(frame.f_back and frame.f_back.f_globals.get("__name__")).partition(".")[0]
        serves_device = arguments and has_type(arguments[0][1], Device)
        if serves_device or caller in ("plugrad_devices", "pluggy"):  # No trace depends on it.
            self._skipped = frame
            return
        own = mentions.in_code(code)
        if (id(code), id(namespace)) not in self.known.functions:
            self.search.add_function(code, namespace)
            self._update()
            if self._before_stream:
                self._follow_modules(frame)
        if code.co_freevars and id(code) not in self._covered:
            self._find_closures(frame)
        if code.co_name == "__init__" and arguments and places.weak_reference(arguments[0][1]):
            self._new[id(arguments[0][1])] = arguments[0][1]
        for name, value in arguments:
            self._add_argument(name, value, ("opened", name) in own.names)
        self._update()

    def _is_ignored(self, frame: FrameType) -> bool:
        """A library's code, and all that an import or a layer's first build runs."""
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals:
            is_import = getattr(frame.f_globals["__spec__"], "_initializing", False)
            if is_import and not self._is_in_skipped(frame):
                self._skipped = frame
        if (is_library := self._is_library.get(str(module))) is None:
            is_library = libraries.is_library_module(frame.f_globals, self.known.homes)
            self._is_library[str(module)] = is_library
        return (
            is_library
            or self._is_in_skipped(frame)
            or any(
                key in self._journal.unbuilt and lock._is_owned()  # type: ignore[attr-defined]
                for key, lock in building.locks.copy().items()
            )
        )

    def _is_in_skipped(self, frame: FrameType | None) -> bool:
        while self._skipped and frame and frame is not self._skipped:
            frame = frame.f_back
        if frame is None:
            self._skipped = None
        return self._skipped is not None

    def _add_argument(self, name: str, value: Any, is_opened: bool) -> None:
        """An object that the search has missed is new, or was handed over by a library."""
        if type(value) is str:
            self.search.learn("value", value)
        elif id(value) in self._new:
            self._add_anchor(type(value), type(value).__name__)
        else:
            if is_opened and id(value) not in self.known.opened:
                self.known.opened.add(id(value))
                self.search.revisit(value)
            if self.known.of_class(type(value)).users:
                self._add_anchor(value, name)

    def _add_anchor(self, value: Any, name: str) -> None:
        if id(value) not in self.search.nodes and places.weak_reference(value):
            self._anchors.append((weakref.ref(value), name))
            self.search.add_root(value, name, is_anchor=True)

    def _find_closures(self, frame: FrameType) -> None:
        """A frame does not tell its function, so the collector is asked for one that is not known.

        That is slow, but needed only for a closure that a library holds, such as a gradient rule.
        """
        code, variables = frame.f_code, frame.f_locals
        wanted = [id(variables.get(name, MISSING)) for name in code.co_freevars]
        for function in self.search.functions.get(id(code), ()):
            if [id(places.cell_content(cell)) for cell in function.__closure__ or ()] == wanted:
                return
        self._covered.add(id(code))
        is_new = any(
            constant is code
            for ran, _ in self.known.functions.values()
            for constant in ran.co_consts
        )
        if not is_new and code.co_freevars != ("__class__",):
            for function in gc.get_referrers(code):
                if type(function) is FunctionType:
                    self._add_anchor(function, code.co_name)

    def _follow_modules(self, frame: FrameType) -> None:
        """The search does not enter libraries, which hold streams too, as `np.random` does."""
        own, variables = mentions.in_code(frame.f_code), frame.f_locals
        modules = reach.imported(own, frame.f_globals)
        for path in own.paths:
            value = variables.get(path[0], frame.f_globals.get(path[0], modules.get(path[0])))
            for key in path[1:]:
                if has_type(value, ModuleType):
                    value = places.own_attribute(value, key)
                    self._note(
                        getattr(value, "__self__", None) if inspect.isroutine(value) else value,
                        ".".join(path),
                    )

    def _update(self) -> None:
        for node in self._journal.update():
            self._note(node.value, node.name)

    def _note(self, value: Any, name: str) -> None:
        if self._before_stream and has_type(value, _STREAMS) and not has_type(value, io.IOBase):
            self._before_stream(name or type(value).__name__)
