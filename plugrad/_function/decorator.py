"""`function`: keeps a trace for each signature, and decides when one may be used."""

import functools
import inspect
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType
from typing import Any, overload

import numpy as np

from plugrad import nest
from plugrad._function import passes, signature
from plugrad._function.compiling import compile_trace
from plugrad._function.listing import listing
from plugrad._function.replay import Replay
from plugrad._function.trace import Trace
from plugrad._function.tracer import Tracer
from plugrad.layers._base import _training
from plugrad_core import caches, locations, registry, scope
from plugrad_core.errors import ArgumentTypeError, TracingError, TracingWarning, UnimplementedError
from plugrad_core.tensor import Tensor, wrap
from plugrad_core.variable import Variable

_MOST_TRACES = 64
_RECENT_CALLS, _TOO_MANY_TRACES = 10, 6
_PLAIN = (*signature.BY_VALUE, float, complex, np.generic)
_RESULT = object()  # Marks a tensor's place among a call's results.


@dataclass
class _Entry:
    """What is known of one signature: a trace, or why it runs eagerly, or that it needs a retry."""

    trace: Trace | None = None
    template: Any = None
    replay: Replay | None = None
    obstacle: str = ""


class Function:
    """A function that is traced once for each signature, and then replayed. See `function`."""

    def __init__(self, python_function: Callable[..., Any], strict: bool, compiles: bool) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._name = getattr(python_function, "__qualname__", type(python_function).__name__)
        self._strict, self._compiles = strict, compiles
        self._entries: OrderedDict[Any, _Entry] = OrderedDict()
        self._generation = -1
        self._lock = threading.Lock()
        self._recent: deque[bool] = deque(maxlen=_RECENT_CALLS)  # Whether each call traced.
        self._compiling = threading.RLock()
        self._warned: set[str] = set()
        self._methods: dict[int, Function] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, which go with it."""
        if instance is None:
            return self
        own = self._methods.get(id(instance))
        if own is None:
            own = Function(self.python_function, self._strict, self._compiles)
            try:
                weakref.finalize(instance, self._methods.pop, id(instance), None)
                own = self._methods.setdefault(id(instance), own)
            except TypeError:  # It has slots, and cannot be referred to weakly.
                own = self
        return _Method(own, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.python_function, self._strict, self._compiles)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        active = scope.current()
        call, key, tensors = self._signature(args, kwargs, active)
        if active.interpreters or registry.current().hooked:
            return self._run(call, tensors)  # They must see each op.
        entry = self._find(key)
        if entry is not None and entry.obstacle:
            return self._run(call, tensors)
        if entry is not None and entry.trace is not None:
            self._recent.append(False)
            results = (entry.replay or self._prepare(entry))([each._buffer for each in tensors])
            if results is not None:
                return _filled(entry.template, results)
        return self._trace(call, key, tensors, again=entry is not None)

    def _signature(
        self, args: Any, kwargs: Any, active: scope.Scope
    ) -> tuple[Any, Any, list[Tensor]]:
        if kwargs:  # So that naming an argument makes no new signature.
            with suppress(TypeError, ValueError):
                bound = inspect.signature(self.python_function).bind(*args, **kwargs)
                args, kwargs = bound.args, bound.kwargs
        tensors: list[Tensor] = []
        arguments = signature.key_of(args, tensors), kwargs and signature.key_of(kwargs, tensors)
        rules = active.overrides and [
            (name, rule and rule.function) for name, rule in active.overrides.items()
        ]
        context = id(active.device), rules and signature.key_of(rules, []), _training.get()
        return (
            (args, kwargs),
            (arguments[0], arguments[1] or None, signature.aliases(tensors), context),
            tensors,
        )

    def _find(self, key: Any) -> _Entry | None:
        with self._lock:
            if self._generation != caches.generation:  # Some op, rule or kernel may have changed.
                self._entries = OrderedDict(
                    (k, e) for k, e in self._entries.items() if e.trace is None
                )
                self._generation = caches.generation
            entry = self._entries.get(key)
            if entry is not None:
                self._entries.move_to_end(key)
            return entry

    def _run(self, call: Any, tensors: Sequence[Tensor]) -> Any:
        args, kwargs = signature.with_tensors(call, iter(tensors))
        result = self.python_function(*args, **kwargs)
        leaves = nest.flatten(result)
        if any(isinstance(leaf, Variable) for leaf in leaves):  # A later call would overwrite it.
            leaves = [x.read_value() if isinstance(x, Variable) else x for x in leaves]
            return nest.pack_sequence_as(result, leaves)
        return result

    def _record(self, call: Any, tensors: Sequence[Tensor], trial: bool) -> tuple[Any, _Entry, str]:
        """Run the body under a tracer. Gives its result, an entry, and any reason to trace again.

        A `trial` leaves the variables as they were.
        """
        generation = caches.generation
        # New tensors, so that an argument is never taken for a constant that the body captures.
        fresh = [wrap(tensor._buffer, tensor._type) for tensor in tensors]
        tracer = Tracer(fresh, strict=self._strict and not trial)
        try:
            with scope.Changed(interpreters=(tracer,)):
                result = self._run(call, [fresh[i] for i in signature.aliases(tensors)] or fresh)
            leaves = nest.flatten(result)
            if odd := [leaf for leaf in leaves if not isinstance(leaf, (Tensor, *_PLAIN))]:
                tracer.obstruct(f"returns a {type(odd[0]).__name__}, which a replay cannot make")
            tracer.finish([leaf for leaf in leaves if isinstance(leaf, Tensor)])
        except TracingError as error:
            trial = True
            error.args = (self._refusal(tracer.obstacle) if tracer.obstacle else error.args[0],)
            raise
        finally:
            tracer.close(undo=trial)
        if tracer.obstacle:
            return result, _Entry(obstacle=tracer.obstacle), ""
        passes.simplify(tracer.trace)
        template = nest.pack_sequence_as(
            result, [_RESULT if isinstance(x, Tensor) else x for x in leaves]
        )
        changed = (
            "registers a plugin, an op or a gradient" if generation != caches.generation else ""
        )
        return result, _Entry(tracer.trace, template), tracer.one_off or changed

    def _refusal(self, obstacle: str) -> str:
        return f"{self._name} cannot be traced: it {obstacle}. Change that, or drop strict=True."

    def _trace(self, call: Any, key: Any, tensors: Sequence[Tensor], again: bool) -> Any:
        result, entry, one_off = self._record(call, tensors, trial=False)
        if one_off:
            entry = _Entry(obstacle=one_off if again else "")
        if entry.obstacle and self._strict:
            raise TracingError(self._refusal(entry.obstacle))
        with self._lock:
            previous = next(reversed(self._entries), key)
            self._entries[key] = entry
            self._recent.append(previous != key)
            if len(self._entries) > _MOST_TRACES:
                self._entries.popitem(last=False)
        if entry.obstacle:
            self._warn_once(
                entry.obstacle,
                f"{self._name} runs eagerly, since it {entry.obstacle}.",
            )
        elif sum(self._recent) >= _TOO_MANY_TRACES and previous != key:
            self._warn_once("retracing", self._retracing(previous, key))
        # While each call brings a new signature, only one that comes back is worth compiling.
        if entry.trace is not None and "retracing" not in self._warned:
            self._prepare(entry)
        return result

    def _retracing(self, old: Any, new: Any) -> str:
        cause = "the device, the gradient overrides or which arguments are one tensor changed"
        if old[:2] != new[:2]:
            place = int(old[0] == new[0])
            cause = f"an argument changed from {signature.difference(old[place], new[place])}"
        return (
            f"{self._name} was traced again in {sum(self._recent)} of its last {len(self._recent)} "
            f"calls, most recently since {cause}. Pass numbers that change as tensors, and pad "
            "tensors to a few shapes."
        )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            locations.warn(message, TracingWarning)

    def _prepare(self, entry: _Entry) -> Replay:
        with self._compiling:
            if entry.replay is None:
                assert entry.trace is not None
                if self._compiles:
                    compile_trace(entry.trace)
                entry.replay = Replay(entry.trace)
            return entry.replay

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Print, and return, the ops that a call with these arguments replays, as they are fused.

        If there is no trace yet, the body runs once, and its assignments are undone.
        """
        call, key, tensors = self._signature(args, kwargs, scope.current())
        registry.current()
        entry = self._find(key)
        if entry is None or not (entry.trace or entry.obstacle):
            _, entry, _ = self._record(call, tensors, trial=True)
        text = f"{self._name} runs eagerly, since it {entry.obstacle}."
        if entry.trace is not None:
            self._prepare(entry)
            text = f"{self._name}: {listing(entry.trace)}"
        print(text)
        return _Printed(text)


class _Printed(str):
    """Text that has been printed already, so a prompt should not show it a second time."""

    __slots__ = ()

    def __repr__(self) -> str:
        return ""


class _Method:
    def __init__(self, function: Function, instance: Any) -> None:
        self._function, self.__self__ = function, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self.__self__, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        return self._function.explain(self.__self__, *args, **kwargs)

    @property
    def __wrapped__(self) -> Any:
        return MethodType(self._function.python_function, self.__self__)

    python_function = __wrapped__


def _filled(template: Any, results: list[Tensor]) -> Any:
    if template is _RESULT:
        return results[0]
    if type(template) in (list, tuple) and len(template) == len(results) == template.count(_RESULT):
        return type(template)(results)
    remaining = iter(results)
    return nest.map_structure(lambda leaf: next(remaining) if leaf is _RESULT else leaf, template)


@overload
def function(
    func: Callable[..., Any],
    input_signature: None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    *,
    strict: bool = False,
) -> Function: ...
@overload
def function(
    func: None = None,
    input_signature: None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    *,
    strict: bool = False,
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: None = None,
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
        jit_compile: False replays the ordinary kernels, and fuses none.
        strict: Raise `TracingError` where the function would otherwise run eagerly.
        input_signature, autograph, reduce_retracing: TensorFlow's. The last two change nothing,
            and the first must be None.
    """
    if input_signature is not None:
        raise UnimplementedError("function takes no input_signature: it traces for each shape.")
    if func is None:
        return functools.partial(function, jit_compile=jit_compile, strict=strict)
    if not callable(func):
        raise ArgumentTypeError(f"function takes a callable, not {func!r}.")
    return Function(func, strict, jit_compile is not False)
