"""The context-local state under which ops run: interpreters, the device, and rule overrides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self

from plugrad_core.types.errors import FailedPreconditionError

if TYPE_CHECKING:
    from plugrad_core.engine.backward import BackwardPass
    from plugrad_core.engine.plan import Plan
    from plugrad_core.engine.tape import Tape
    from plugrad_core.types.devices import Device
    from plugrad_core.types.ops import Rule
    from plugrad_core.types.profiling import Profiler, Within


class Interpreter(ABC):
    """A layer that sees ops before they run: a tape, forward mode, batching or tracing."""

    _is_tape = False

    @abstractmethod
    def _process(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Any]:
        """The outputs of one op. Only the interpreters below this one are active."""

    def _on_read(self, tensor: Any, as_data: bool) -> None:  # noqa: B027
        """Python is about to read `tensor`: as data, or else only to branch on or to print."""

    def _on_variable(self, variable: Any, value: Any) -> None:  # noqa: B027
        """`variable` has been made from `value`."""

    def _on_access(self, variable: Any) -> None:  # noqa: B027
        """`variable` is read without an op, which happens while only tapes are active."""

    def _on_effect(self, what: str, repeatable: bool) -> None:  # noqa: B027
        """Python code is about to use state that no op shows. See `announce_effect`."""

    def _on_push(self, interpreter: Interpreter) -> None:  # noqa: B027
        """Another interpreter starts, inside this one."""

    def _on_tape_use(self, tape: Interpreter, values: Sequence[Any]) -> None:  # noqa: B027
        """`tape` is used. If it is asked for a gradient, these are the targets and sources."""

    def _is_traced(self, tensor: Any) -> bool:
        """Whether reading the values of `tensor` would break a trace."""
        return False

    def _follows(self, tensor: Any) -> bool:
        """Whether this interpreter differentiates what is computed from `tensor`."""
        return False


shortcuts_by_device: dict[int, dict[tuple[Any, ...], Plan]] = defaultdict(dict)
"""The dispatcher's fast tables, by the id of the active device. Emptied in place, never dropped."""

NO_SHORTCUTS: dict[tuple[Any, ...], Plan] = {}


class Scope:
    """An immutable snapshot of the state. One context variable holds it, so an op reads one."""

    __slots__ = (
        "_below",
        "backward",
        "decomposing",
        "device",
        "in_hook",
        "interpreters",
        "only_tapes",
        "overrides",
        "profiler",
        "remembers",
        "shortcuts",
        "tape",
    )

    def __init__(
        self,
        interpreters: tuple[Interpreter, ...] = (),
        device: Device | None = None,
        overrides: Mapping[str, Rule | None] | None = None,
        backward: BackwardPass | None = None,
        decomposing: Within = (),
        in_hook: bool = False,
        profiler: Profiler | None = None,
    ) -> None:
        self.interpreters = interpreters  # Innermost last.
        self.device = device
        self.overrides = overrides
        self.backward = backward
        self.decomposing = decomposing
        self.in_hook = in_hook
        self.profiler = profiler

        self._below: Scope | None = None
        self.remembers = backward is None and not decomposing  # `explain` hears of these ops.
        self.only_tapes = True
        for interpreter in interpreters:
            self.only_tapes &= interpreter._is_tape
        self.tape: Tape | None = None
        self.shortcuts = NO_SHORTCUTS
        if self.only_tapes and len(interpreters) <= 1 and not overrides:
            self.tape = interpreters[0] if interpreters else None  # type: ignore[assignment]
            self.shortcuts = NO_SHORTCUTS if profiler else shortcuts_by_device[id(device)]

    def replace(self, **changes: Any) -> Scope:
        """A copy with some of the constructor's arguments changed."""
        get = changes.get
        return Scope(
            get("interpreters", self.interpreters),
            get("device", self.device),
            get("overrides", self.overrides),
            get("backward", self.backward),
            get("decomposing", self.decomposing),
            get("in_hook", self.in_hook),
            get("profiler", self.profiler),
        )

    def below(self) -> Scope:
        """This scope without its innermost interpreter."""
        if self._below is None:
            self._below = self.replace(interpreters=self.interpreters[:-1])
        return self._below


_scope = ContextVar("plugrad_scope", default=Scope())  # noqa: B039 - a Scope is immutable
current = _scope.get
activate = _scope.set


def push(interpreter: Interpreter) -> None:
    """Make `interpreter` the innermost one."""
    scope = current()
    for each in scope.interpreters:
        each._on_push(interpreter)
    inner = scope.replace(interpreters=(*scope.interpreters, interpreter))
    inner._below = scope
    activate(inner)


def remove(interpreter: Interpreter) -> None:
    """Take `interpreter` off the stack, wherever it is: generators close blocks out of order."""
    scope = current()
    if scope.interpreters and scope.interpreters[-1] is interpreter:
        activate(scope.below())
        return
    rest = tuple([each for each in scope.interpreters if each is not interpreter])
    activate(scope.replace(interpreters=rest))


class BlockInterpreter(Interpreter):
    """An interpreter that works in its `with` block alone, and in the thread that opened that.

    Entering and leaving are written so that Ctrl-C at any line of theirs leaves the block closed.
    """

    _noun = "block"
    _open = False
    _thread: int | None = None  # The one in which it works, while it does.

    def _is_on(self) -> bool:
        return self._thread == get_ident()

    def _announce_use(self, values: Sequence[Any] = ()) -> None:
        if not (active := current()).only_tapes:
            for each in reversed(active.interpreters):
                each._on_tape_use(self, values)

    def _on_open(self) -> None:
        """The block is about to start."""

    def _on_close(self) -> None:
        """The block has ended."""

    def __enter__(self) -> Self:
        if self._open:
            raise FailedPreconditionError(
                f"This {self._noun} is open already. To nest, use a second {self._noun}."
            )
        try:
            self._open, self._thread = True, get_ident()
            self._on_open()
            push(self)
            return self
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self._open, self._thread = False, None
            remove(self)
        except BaseException:
            remove(self)
            raise
        finally:
            self._on_close()


def announce_effect(what: str, repeatable: bool = False) -> None:
    """Call this before using hidden state, such as an iterator's, which a replay would miss.

    `what` completes a sentence about the user's code: "takes from a queue". It is `repeatable` if
    doing it a second time is as harmless as for any Python code.
    """
    for interpreter in current().interpreters:
        interpreter._on_effect(what, repeatable)


class Changed:
    """A context manager that changes fields of the scope, and then restores those alone."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._saved: dict[str, Any] = {}

    def __enter__(self) -> Self:
        scope = current()
        self._saved = {name: getattr(scope, name) for name in self._changes}
        try:
            activate(scope.replace(**self._changes))
            return self
        except BaseException:  # Ctrl-C, after which Python would not call `__exit__`.
            activate(scope)
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            activate(current().replace(**self._saved))
        except BaseException:
            activate(current().replace(**self._saved))
            raise


def unseen(**changes: Any) -> Changed:
    """A block whose ops no tape, transform or tracer sees, such as work that is done only once."""
    return Changed(interpreters=(), **changes)
