"""`custom_gradient` and `numpy_function`: ways to step outside the ops for one function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad._api import nest
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.dispatch import filled
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Record
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor, wrap
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity
from plugrad_core.types.dtypes import as_dtype, string
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError


class Watcher(scope.BlockInterpreter):
    """Notes the trainable variables that a function reads, and what it derives from NumPy."""

    def __init__(self, tainted: set[int] | None = None) -> None:
        self.variables: dict[int, Variable] = {}
        self.escaped = tainted is not None
        self.tainted = set(tainted or ())  # Values made from arrays after a tensor became one.
        self.start = identity.next_id()

    def is_tainted(self, tensor: Tensor) -> bool:
        from_numpy = identity.birth(tensor._id) == identity.FROM_NUMPY and tensor._id > self.start
        return self.escaped and (from_numpy or tensor._id in self.tainted)

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        if as_data and not self.escaped:
            self.escaped, self.start = True, identity.next_id()

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if (
            "reads_variable" in plan.op.traits
            and (variable := plan.attrs["variable"].deref()).trainable
        ):
            self.variables.setdefault(variable._id, variable)
        outputs = dispatch.proceed(plan, inputs)
        if self.escaped and any(map(self.is_tainted, inputs)):
            self.tainted.update(
                tensor._id for tensor in (*inputs, *outputs) if tensor._id > self.start
            )
        return outputs


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that returns its result and that result's gradient function.

        @pg.custom_gradient
        def clip_gradient(x):
            return x, lambda upstream: pg.clip_by_norm(upstream, 1.0)

    The gradient function takes one upstream gradient for each output. It returns one gradient for
    each argument, flattened; those that are not tensors may be left out together. If `f` reads
    trainable variables, it also takes `variables=None`, and returns a pair: those gradients, and a
    list with one for each variable.
    """
    if f is None:
        return custom_gradient
    label, skipped = getattr(f, "__qualname__", repr(f)), int(_takes_self(f))

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        arguments = nest.flatten(_in_parameter_order(f, args, kwargs)[skipped:])
        watcher = Watcher()
        with watcher:
            returned = f(*args, **kwargs)
        if not (
            isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])
        ):
            raise ArgumentTypeError(f"{label} must return (result, gradient_function).")
        result, function = returned
        passed = {each._id for each in arguments if isinstance(each, Variable)}
        variables = [watcher.variables[key] for key in sorted(watcher.variables.keys() - passed)]
        if variables and not _takes_variables(function):
            raise ArgumentTypeError(
                f"{label} reads the variables {[each.name for each in variables]}, so its gradient "
                "function must take `variables=None` and return their gradients too."
            )
        leaves = nest.flatten(result)
        outputs = [conversion.convert(leaf) for leaf in leaves if leaf is not None]
        tensors = [each for each in arguments if isinstance(each, Operand)]
        tainted = None
        if watcher.escaped:
            tainted = watcher.tainted | {out._id for out in outputs if watcher.is_tainted(out)}
        rule = _Rule(
            function, label, [isinstance(each, Operand) for each in arguments], variables, tainted
        )
        attached = iter(attach_gradient(outputs, [*tensors, *variables], rule, label))
        return nest.pack_sequence_as(
            result, [leaf if leaf is None else next(attached) for leaf in leaves]
        )

    return wrapper


def attach_gradient(
    outputs: Sequence[Tensor], inputs: Sequence[Any], rule: Callable[..., Any], label: str
) -> list[Tensor]:
    """`outputs` again, with `rule(op, *upstream)` as their gradient for `(*outputs, *inputs)`."""
    if not outputs:
        return []
    device = scope.current().device or outputs[0]._type.device
    with scope.Changed(device=device):
        attrs = {"count": len(outputs), "rule": rule, "label": label}
        attached: list[Tensor] = dispatch.apply("CustomGradient", [*outputs, *inputs], attrs)
    return attached


class _Rule:
    """Turns a user's gradient function into the rule of a CustomGradient op."""

    def __init__(
        self,
        function: Callable[..., Any],
        label: str,
        is_tensor: Sequence[bool],
        variables: Sequence[Variable],
        tainted: set[int] | None,
    ) -> None:
        self.function, self.label = function, label
        self.is_tensor, self.variables, self.tainted = is_tensor, variables, tainted

    def __call__(self, op: Record, *upstream: Tensor) -> list[Any]:
        state = scope.current().backward
        if self.tainted is None or state is None or not state.outer.interpreters:
            return [*[None] * len(upstream), *self._gradients(upstream)]
        # The forward pass went through NumPy. If the gradient uses what it computed there, it
        # depends on the arguments in a way that an outer tape cannot see.
        watcher = Watcher(self.tainted)
        with watcher:
            gradients = self._gradients(upstream)
        if any(
            not isinstance(g, Tensor) or watcher.is_tainted(g) for g in gradients if g is not None
        ):
            for tensor_id, stand_in in zip(op._input_ids, op.inputs, strict=True):
                state.on_escape(_anchor(tensor_id, stand_in))
        return [*[None] * len(upstream), *gradients]

    def _gradients(self, upstream: Sequence[Tensor]) -> list[Any]:
        extra: list[Any] = []
        if self.variables:
            returned = self.function(*upstream, variables=list(self.variables))
            if not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise InvalidArgumentError(
                    f"The gradient function of {self.label} must return a pair: the gradients of "
                    "the arguments, and those of the variables."
                )
            returned, extra = returned[0], nest.flatten(returned[1])
            self._check_count(len(extra), len(self.variables), "variables")
        else:
            returned = self.function(*upstream)
        gradients, count = nest.flatten(returned), sum(self.is_tensor)
        if count < len(gradients) <= len(self.is_tensor) and not any(
            self.is_tensor[len(gradients) :]
        ):
            gradients = [g for g, keep in zip(gradients, self.is_tensor, strict=False) if keep]
        self._check_count(len(gradients), count, "tensor arguments")
        return gradients + extra

    def _check_count(self, got: int, wanted: int, what: str) -> None:
        if got != wanted:
            raise InvalidArgumentError(
                f"The gradient function of {self.label} returned {got} gradients for {wanted} "
                f"{what}. Return one for each, with None for those that have none."
            )


def _anchor(tensor_id: int, like: Tensor) -> Tensor:
    """Zeros that outer tapes take for the tensor with that id, whose value was not kept."""
    with scope.unseen(device=like._type.device):
        return wrap(filled(0, like._type)._buffer, like._type, tensor_id)


def _in_parameter_order(
    f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any]:
    """The arguments that can have a gradient, so that calling by keyword changes nothing."""
    if kwargs:
        bound = inspect.signature(f).bind(*args, **kwargs)
        args = [*bound.args, *(v for v in bound.kwargs.values() if _holds_tensor(v))]
    return list(args)


def _takes_self(f: Callable[..., Any]) -> bool:
    """Whether `f` is an unbound method, whose gradient function gives nothing for `self`."""
    try:
        return next(iter(inspect.signature(f).parameters), None) in ("self", "cls")
    except (TypeError, ValueError):  # It has no signature.
        return False


def _holds_tensor(value: Any) -> bool:
    return any(isinstance(leaf, Operand) for leaf in nest.flatten(value))


def _takes_variables(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def numpy_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[Any] | None = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call `func` on the values of `inp` as arrays, and return its results as tensors of `Tout`.

    No gradient passes through: add one with `custom_gradient`, or use `extend.numpy_op`. Without
    `func` this is a decorator.
    """
    if Tout is None:
        raise ArgumentTypeError("numpy_function needs Tout: the result's dtype, or a list of them.")
    if func is None:
        return lambda function: functools.wraps(function)(
            lambda *args: numpy_function(function, args, Tout, stateful)
        )
    if not isinstance(inp, list | tuple):
        raise ArgumentTypeError(f"inp must be a list of tensors, not {type(inp).__name__}.")
    several = isinstance(Tout, list | tuple)
    wanted = [as_dtype(dtype) for dtype in (Tout if several else [Tout])]
    tensors = [conversion.convert(value) for value in inp]
    if stateful:
        scope.announce_effect("calls numpy_function", repeatable=True)
    # One string, such as a file's name, arrives as bytes, which an array of no axes is not.
    returned = func(*(t.numpy() if t.dtype is string else np.asarray(t) for t in tensors))
    if isinstance(returned, list | tuple) and (several or len(wanted) != 1):
        results = list(returned)
    else:
        results = [] if returned is None else [returned]
    if len(results) != len(wanted):
        raise InvalidArgumentError(
            f"The function returned {len(results)} values, and Tout lists {len(wanted)}."
        )
    device = scope.current().device or next((tensor._type.device for tensor in tensors), None)
    outputs = []
    for result, dtype in zip(results, wanted, strict=True):
        if isinstance(result, np.ndarray | np.generic) and as_dtype(result.dtype) is not dtype:
            raise ArgumentTypeError(f"The function returned {result.dtype}, and Tout says {dtype}.")
        outputs.append(conversion.convert(result, dtype, device))
    return outputs[0] if len(outputs) == 1 else outputs
