"""`function`: keeps a recording for each signature, and decides when one may be used."""

import functools
import inspect
import sys
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any, overload

from plugrad._api import nest
from plugrad._api.specs import InputSignature, TensorSpec
from plugrad._api.training import training_flag
from plugrad._autodiff.interpreters import RematInterpreter
from plugrad._graph import control_flow, signature  # noqa: F401 - it registers rules
from plugrad._graph.eval_shape import placeholder
from plugrad._graph.executable import executable
from plugrad._graph.graph import Graph
from plugrad._graph.listing import as_it_runs
from plugrad._graph.program import Captures, Program
from plugrad._graph.recording import Call, Recording, record, run_body
from plugrad._graph.tracer import active_tracer, order_here
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import scope
from plugrad_core.extend import Tensor
from plugrad_core.host import registry
from plugrad_core.types import caches, locations
from plugrad_core.types.errors import ArgumentTypeError, TracingError, TracingWarning
from plugrad_core.types.locks import Lock

_MOST_BYTES, _BYTES_PER_ENTRY = 128 << 20, 16 << 10  # For one function's traces.
_FEWEST_KEPT = 8
_EXPORTED_ORDER = 3  # Enough for second derivatives in either mode.
_EXPORTED, _ON_SHAPES = -1, -2  # In place of an order, in the key of what `graph` gives.
_RECENT_CALLS, _TOO_MANY_TRACES = 10, 6


class Function:
    """A function that is traced once for each signature, and then replayed. See `function`."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        strict: bool,
        compiles: bool,
        inputs: InputSignature | None,
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._name = getattr(python_function, "__qualname__", type(python_function).__name__)
        self._strict, self._compiles, self._inputs = strict, compiles, inputs
        self._entries: OrderedDict[Any, Recording] = OrderedDict()
        self._captured: frozenset[int] = frozenset()
        self._generation = -1
        self._lock, self._bytes = Lock(), 0
        self._recent: deque[bool] = deque(maxlen=_RECENT_CALLS)  # Whether each call traced.
        self._warned: set[str] = set()
        self._changes: Counter[tuple[int, str]] = Counter()  # By signature and number.
        self._methods: dict[int, Function] = {}
        self._instance: Callable[[], Any] | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, which go with it."""
        if instance is None:
            return self
        own = self._methods.get(id(instance))
        if own is None:
            own = Function(*self._definition())
            try:
                own._instance = weakref.ref(instance)
                weakref.finalize(instance, self._methods.pop, id(instance), None)
                own = self._methods.setdefault(id(instance), own)
            except TypeError:  # It has slots, and cannot be referred to weakly.
                own = self
        return MethodType(own, instance)

    def __reduce__(self) -> Any:
        """By name, as for any function, if that leads here. Else a copy with no traces."""
        found: Any = sys.modules.get(self.__module__)
        for part in self._name.split("."):
            found = getattr(found, part, None)
        return self._name if found is self else (Function, self._definition())

    def _definition(self) -> tuple[Callable[..., Any], bool, bool, InputSignature | None]:
        return self.python_function, self._strict, self._compiles, self._inputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._inputs is not None:
            args, kwargs = self._inputs.convert(args, kwargs)
        outer = scope.current().interpreters
        if registry.current().hooked or (outer and active_tracer()):
            return run_body(self.python_function, (args, kwargs))  # They must see each op.
        call = self._bound(args, kwargs) if kwargs else (args, kwargs)
        tensors: list[Tensor] = []
        try:
            key = self._key(call, tensors)
        except RecursionError:
            raise nest._TooDeepError(
                f"An argument of {self._name} is nested too deeply, or holds itself."
            ) from None
        except signature.OpaqueError as error:
            self._give_up(str(error))
            return run_body(self.python_function, call)
        order = order_here() if outer else 0
        entry = self._find(key, order)
        changed = entry and entry.guard and entry.guard.changed()
        way = "trace" if entry is None or entry.one_off or changed else "replay"
        way = "eager" if entry is not None and entry.graph_break else way
        is_seen = False
        for each in outer:  # A task may have inherited a tape that has closed since.
            is_seen |= isinstance(each, scope.BlockInterpreter) and each._is_on()
            way = each.same_choice(way) if isinstance(each, RematInterpreter) else way
        if way == "eager":
            converted = iter(tensors)  # Making the key has copied the arrays already.
            return run_body(self.python_function, call, lambda leaf: next(converted))
        if way == "replay" and entry is not None and entry.program is not None and not changed:
            self._recent.append(False)
            results = entry.program(tensors, self._warn_eager if is_seen else None)
            if results is not None:
                return entry.packed(results)
        if changed and entry and entry.guard and changed in entry.guard.numbers:
            self._count_change(key, changed)
        again = entry is not None and not changed and not (outer and entry.program)
        return self._trace(call, key, tensors, order, again, changed or None)

    def _count_change(self, key: Any, number: str) -> None:
        self._changes[hash(key), number] += 1
        if self._changes[hash(key), number] == _TOO_MANY_TRACES:
            self._warn_once(
                "retracing",
                f"{self._name} was traced again {_TOO_MANY_TRACES} times since the value of "
                f"{number!r} changed. Keep that number in a variable, or pass it as a tensor.",
            )

    def _bound(self, args: Any, kwargs: Any) -> Call:
        """So that naming an argument makes no new signature."""
        with suppress(TypeError, ValueError):
            bound = inspect.signature(self.python_function).bind(*args, **kwargs)
            return bound.args, bound.kwargs
        return args, kwargs

    def _key(self, call: Call, tensors: list[Tensor]) -> tuple[Any, ...]:
        active, (args, kwargs) = scope.current(), call
        rules = active.overrides or None
        if rules is not None:
            rules = signature.key_of(
                {name: rule and rule.function for name, rule in rules.items()}, []
            )
        return (
            signature.key_of(args, tensors),
            signature.key_of(kwargs, tensors) if kwargs else None,
            (id(active.device), rules, training_flag.get()),
            signature.aliases(tensors, self._captured),
        )

    def _find(self, key: Any, order: int) -> Recording | None:
        """Most recordings serve under any number of tapes, and are kept under the order 0."""
        with self._lock:
            if self._generation != caches.generation:  # Some op, rule or kernel may have changed.
                self._entries = OrderedDict(
                    (k, e) for k, e in self._entries.items() if e.program is None
                )
                self._generation, self._captured = caches.generation, frozenset()
                self._bytes = sum(map(_size, self._entries.values()))
            entry = self._entries.get(key := (key, 0))
            if order and (order < 0 or entry is None or entry.order_matters):
                entry = self._entries.get(key := (key[0], order))
            if entry is not None:
                self._entries.move_to_end(key)
            return entry

    def _keep(self, key: Any, tensors: Sequence[Tensor], order: int, entry: Recording) -> None:
        with self._lock:
            if entry.program is not None and not entry.program.captured <= self._captured:
                programs = [e.program for e in (entry, *self._entries.values()) if e.program]
                self._captured = frozenset().union(*(each.captured for each in programs))
            key = (*key[:-1], signature.aliases(tensors, self._captured)), order
            old = self._entries.pop(key, None)
            self._entries[key] = entry
            self._bytes += _size(entry) - (_size(old) if old else 0)
            while self._bytes > _MOST_BYTES and len(self._entries) > _FEWEST_KEPT:
                self._bytes -= _size(self._entries.popitem(last=False)[1])

    def _trace(
        self,
        call: Call,
        key: tuple[Any, ...],
        tensors: Sequence[Tensor],
        order: int,
        again: bool,
        changed: str | None,
    ) -> Any:
        try:
            result, entry = record(
                self.python_function, call, tensors, order, self._compiles, self._strict
            )
        except TracingError as error:
            error.args = (self._refusal(error.args[0]),)
            raise
        if entry.one_off:
            entry = Recording(
                entry.one_off * again, entry.one_off, order_matters=entry.order_matters
            )
        if entry.graph_break:
            (self._warn_eager if entry.for_tapes else self._give_up)(entry.graph_break)
        with self._lock:
            previous = next(reversed(self._entries), (key,))[0]
            self._recent.append(previous != key or changed is not None)
            self._keep(key, tensors, order if entry.order_matters else 0, entry)
        if not entry.graph_break and sum(self._recent) >= _TOO_MANY_TRACES and self._recent[-1]:
            self._warn_once("retracing", self._retracing(previous, key, changed))
        # While each call brings a new signature, only one that comes back is worth compiling.
        if entry.program and "retracing" not in self._warned and not scope.current().interpreters:
            executable(entry.program.graph)
        return result

    def _refusal(self, graph_break: str) -> str:
        return (
            f"{self._name} cannot be traced: it {graph_break}. Change that, or drop strict=True. "
            "Sizes and slices must not depend on data; to branch or loop, use pg.cond or pg.scan."
        )

    def _give_up(self, graph_break: str) -> None:
        if self._strict:
            raise TracingError(self._refusal(graph_break))
        self._warn_eager(graph_break)

    def _warn_eager(self, graph_break: str) -> None:
        self._warn_once(graph_break, f"{self._name} runs eagerly, since it {graph_break}.")

    def _retracing(self, old: Any, new: Any, changed: str | None) -> str:
        cause = "the device, the gradient overrides or which arguments are one tensor changed"
        if changed is not None:
            cause = f"the value of {changed!r} changed"
        elif old[:2] != new[:2]:
            place = int(old[0] == new[0])
            cause = f"an argument changed from {signature.difference(old[place], new[place])}"
        return (
            f"{self._name} was traced again in {sum(self._recent)} of its last {len(self._recent)} "
            f"calls, most recently since {cause}. Pass what changes as tensors, of a few shapes."
        )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            locations.warn(message, TracingWarning)

    def _trial_recording(self, args: Any, kwargs: Any, exported: bool) -> Recording:
        """A recording for these arguments. If the body must run, that changes no variable."""
        on_shapes = exported and any(
            isinstance(x, TensorSpec) for x in nest.flatten((args, kwargs))
        )
        if on_shapes:
            args, kwargs = nest.map_structure(placeholder, (args, kwargs))
        kind = _ON_SHAPES if on_shapes else _EXPORTED * exported
        args = args if self._instance is None else (self._instance(), *args)
        call = (self._bound if self._inputs is None else self._inputs.convert)(args, kwargs)
        tensors: list[Tensor] = []
        registry.current()
        try:
            entry = self._find(key := self._key(call, tensors), kind)
        except signature.OpaqueError as error:
            return Recording(graph_break=str(error))
        if entry and (entry.graph_break or (entry.guard and not entry.guard.changed())):
            return entry

        def trial(order: int) -> Recording:
            how: Any = {"trial": True, "threads": exported, "on_shapes": on_shapes}
            try:
                return record(self.python_function, call, tensors, order, self._compiles, **how)[1]
            except (TracingError, Untraceable) as why:
                if not on_shapes:
                    raise
                return Recording(graph_break=str(why), order_matters=True)

        entry = trial(order := _EXPORTED_ORDER * exported)
        if entry.graph_break and entry.order_matters and order:  # Its values are still of use.
            entry = trial(order := 0)
        if entry.one_off and (exported or entry.program is None):
            entry = trial(order)
            entry.graph_break = entry.graph_break or entry.one_off
        if exported and not entry.graph_break:
            self._keep(key, tensors, kind, entry)
        return entry

    def _program(self, args: Any, kwargs: Any) -> Program:
        entry = self._trial_recording(args, kwargs, exported=True)
        if entry.graph_break or entry.program is None:
            raise TracingError(f"{self._name} has no graph: it {entry.graph_break}.")
        return entry.program

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The `Graph` of a call with these arguments, before any fusion.

        Its inputs are the tensors among the arguments, and its outputs those among the results,
        each followed by the variables that `captures` lists. The body may run to be traced, and
        its assignments and draws are then undone. With a `TensorSpec` in place of a tensor, it is
        traced on shapes alone, which costs the same for any sizes.
        """
        return self._program(args, kwargs).graph

    def captures(self, /, *args: Any, **kwargs: Any) -> Captures:
        """The variables behind the last inputs and outputs of `graph`, as `(reads, writes)`."""
        return self._program(args, kwargs).captures()

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Print, and return, the ops that a call with these arguments replays, as they are fused.

        If there is no trace yet, the body runs once. Its assignments and draws are undone.
        """
        entry = self._trial_recording(args, kwargs, exported=False)
        text = f"{self._name} runs eagerly, since it {entry.graph_break}."
        if (program := entry.program) is not None and not entry.graph_break:
            reads, writes = (
                [repr(getattr(v, "name", "?")) for v in of] for of in program.captures()
            )
            labels = [f"read {name}" for name in reads] + ["RandomKey()"] * len(program.draws)
            text = f"{self._name}: " + "\n".join(as_it_runs(program.graph, 0, labels, writes))
        print(text)
        return _Printed(text)


def _size(entry: Recording) -> int:
    return _BYTES_PER_ENTRY + (entry.program.size if entry.program else 0)


class _Printed(str):
    """Text that has been printed already, so a prompt should not show it a second time."""

    __slots__ = ()

    def __repr__(self) -> str:
        return ""


@overload
def function(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Function: ...
@overload
def function(func: None = None, *args: Any, **kwargs: Any) -> Callable[[Any], Function]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    *,
    strict: bool = False,
) -> Any:
    """Decorate a function or method so that it is traced once for each signature, then replayed.

        @pg.function
        def step(x, y):
            with pg.GradientTape() as tape:
                loss = pg.reduce_mean((model(x) - y) ** 2)
            ...

    A signature is the shapes, dtypes and devices of the tensor and array arguments, and the values
    of the others. The Python code runs only while tracing. If it reads a tensor's value, that
    signature runs eagerly, with one warning.

    Args:
        input_signature: A `TensorSpec`, or a nest of them, for each of the first arguments. Those
            must fit it, once arrays and numbers are converted. Each shape still has its own trace.
        jit_compile: False replays the ordinary kernels, and fuses none.
        strict: Raise `TracingError` where the function would otherwise run eagerly.
        autograph, reduce_retracing: TensorFlow's. They change nothing.
    """
    decorate = functools.partial(
        function, input_signature=input_signature, jit_compile=jit_compile, strict=strict
    )
    if func is None:
        return decorate
    if isinstance(func, staticmethod | classmethod):
        return type(func)(decorate(func.__func__))
    if not callable(func):
        raise ArgumentTypeError(f"function takes a callable, not {func!r}.")
    inputs = None if input_signature is None else InputSignature(func, input_signature)
    return Function(func, strict, jit_compile is not False, inputs)
