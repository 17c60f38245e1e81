"""Optimizers, with Keras's arguments and update rules."""

import inspect
import re
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import as_float
from plugrad._api.clipping import clip_by_global_norm, clip_by_norm, clip_by_value
from plugrad._api.complex import by_parts, complex, parts
from plugrad._api.creation import zeros
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Device, DType
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.frontend.variable import Variable, transaction
from plugrad_core.types import locations
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    PlugradWarning,
)
from plugrad_ops.precision import working_dtype

_NO_SLOTS: tuple[None, dict[str, Variable]] = (None, {})
_Update = tuple[str, list[Variable], dict[str, Any]]
"""The name of an optimizer's op, the slots that it updates, and its attributes."""


class Optimizer:
    """What the optimizers have in common.

    The real and imaginary parts of a complex variable train as two real variables would.

    Args:
        learning_rate: A number, or a function that gives one. If that takes an argument, it gets
            the count of steps as a tensor.
        weight_decay: Each step first shrinks the variables by this times the learning rate.
        clipnorm: Limit each gradient's norm.
        clipvalue: Limit each gradient's elements.
        global_clipnorm: Limit the norm of all gradients together.

    Attributes:
        iterations: A variable that counts the steps.
    """

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        limits = [limit for limit in (clipnorm, clipvalue, global_clipnorm) if limit is not None]
        if len(limits) > 1 or not min(limits, default=1) > 0:
            raise InvalidArgumentError(
                "Give at most one of clipnorm, clipvalue and global_clipnorm, above 0."
            )
        self.name = name or type(self).__name__
        self.weight_decay = weight_decay
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self._exempt: list[Variable] = []
        self._exempt_names: list[re.Pattern[str]] = []
        self._has_stepped = False
        self._built_for: list[Variable] = []
        self._schedule = learning_rate if callable(learning_rate) else None
        self._schedule_takes_step = callable(learning_rate) and _takes_one(learning_rate)
        with scope.unseen():
            self.iterations = Variable(0, trainable=False, name="iteration")
            self._learning_rate = Variable(0.0, trainable=False, name="learning_rate")
            if isinstance(learning_rate, Variable):
                self._learning_rate = learning_rate
            elif self._schedule is None:
                self.learning_rate = learning_rate
        # Each variable that has been built for, with its state by name, by the variable's id.
        self._slots: dict[int, tuple[Variable, dict[str, Variable]]] = {}

    @property
    def learning_rate(self) -> Any:
        """The present rate. Assigning a number to it takes effect at the next step."""
        if self._schedule is None:
            return self._learning_rate
        if self._schedule_takes_step:
            return self._schedule(self.iterations.read_value())
        return self._schedule()

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if self._schedule is not None:
            raise ArgumentTypeError(
                "This optimizer's learning rate follows a schedule, so it cannot be set."
            )
        if isinstance(value, Real) and not float(value) >= 0:
            raise InvalidArgumentError(f"learning_rate must be 0 or more, not {value}.")
        self._learning_rate.assign(as_float(value, self._learning_rate.dtype))

    @property
    def variables(self) -> list[Variable]:
        """The optimizer's own state."""
        slots = [slot for _, named in list(self._slots.values()) for slot in named.values()]
        return [self.iterations, self._learning_rate, *slots]

    def build(self, variables: Iterable[Variable]) -> None:
        """Make the state for `variables`, each on its device. The first step does this unasked."""
        variables = list(variables)
        self._built_for = self._built_for or variables  # As in Keras, the first call counts.
        self._make_slots(variables)

    def _make_slots(self, variables: Iterable[Variable]) -> None:
        wanted = self._slot_names()  # Setting `momentum` or `amsgrad` later on asks for more.
        for variable in variables:
            named = self._slots.get(variable._id, _NO_SLOTS)[1]
            if variable._id not in self._slots or not all(map(named.__contains__, wanted)):
                with scope.unseen(device=variable._type.device):
                    start = zeros(variable.shape, working_dtype(variable.dtype)) if wanted else None
                    new = {
                        slot: Variable(start, False, name=f"{variable._name}_{slot}")
                        for slot in wanted
                        if slot not in named
                    }
                with self.iterations._lock:  # Another thread may have been first.
                    named = self._slots.get(variable._id, _NO_SLOTS)[1]
                    self._slots[variable._id] = variable, {**named, **new, **named}

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those whose name has a match for one of the patterns.

        Call it before the first step. A later call replaces an earlier one.
        """
        if self._has_stepped:
            raise FailedPreconditionError("Call exclude_from_weight_decay before the first step.")
        variables = [] if var_list is None else list(var_list)
        if isinstance(var_names, str) or not all(isinstance(v, Variable) for v in variables):
            raise ArgumentTypeError(
                "var_list is a list of variables, and var_names one of strings."
            )
        try:
            self._exempt_names = [re.compile(pattern) for pattern in var_names or ()]
        except re.error as error:
            raise InvalidArgumentError(f"{error.pattern!r} is no pattern: {error}.") from None
        self._exempt = variables

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # Copied variables have new ids.
        self._slots = {entry[0]._id: entry for entry in self._slots.values()}

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Like `apply_gradients`, for two lists. The variables default to those of `build`."""
        if trainable_variables is None:
            trainable_variables = self._built_for
        if not (isinstance(grads, Sequence) and isinstance(trainable_variables, Sequence)):
            raise ArgumentTypeError("apply takes a list of gradients and a list of variables.")
        if len(grads) != len(trainable_variables):
            raise InvalidArgumentError(
                f"apply got {len(grads)} gradients for {len(trainable_variables)} variables."
            )
        self.apply_gradients(zip(grads, trainable_variables, strict=True))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """Take one step, given `(gradient, variable)` pairs. Returns `iterations`.

        A gradient of None is skipped with a warning. The step is applied whole or not at all,
        also after an error or Ctrl-C, and the steps of several threads take turns.
        """
        gradients, variables = _checked(grads_and_vars)
        self.build(variables)
        self._has_stepped = True
        slots = [slot for each in variables for slot in self._slots[each._id][1].values()]
        written = [self.iterations, *variables, *slots]
        return transaction(written, partial(self._step, gradients, variables))

    def _step(self, gradients: Sequence[Tensor], variables: Sequence[Variable]) -> Variable:
        exempt = set(map(id, self._exempt))
        with scope.Changed(device=None):
            gradients = self._clipped(gradients)
            rate, step = self.learning_rate, self.iterations + 1
        scalars: dict[tuple[Any, ...], list[Tensor]] = {}
        for gradient, variable in zip(gradients, variables, strict=True):
            dtype, device = working_dtype(variable.dtype.real_dtype), variable._type.device
            with scope.Changed(device=device):
                if (dtype, device) not in scalars:
                    local = [as_float(each, dtype).to(device.name) for each in (rate, step)]
                    decay = self.weight_decay * local[0] if self.weight_decay else 0.0
                    numbers = decay, *self._scalars(*local)
                    scalars[dtype, device] = [_scalar(each, dtype, device) for each in numbers]
                decays = self.weight_decay and id(variable) not in exempt and self._decays(variable)
                op, slots, attrs = self._update_op(self._slots[variable._id][1])
                value, *state = [each._operand() for each in (variable, *slots)]
                attrs = {"decays": bool(decays), **attrs}
                values = _updated(op, [value, gradient], scalars[dtype, device], state, attrs)
                for target, value in zip([variable, *slots], values, strict=True):
                    target.assign(value)
        return self.iterations.assign(step)

    def _clipped(self, gradients: Sequence[Tensor]) -> list[Any]:
        if self.global_clipnorm is not None:
            return clip_by_global_norm(gradients, self.global_clipnorm)[0]
        if self.clipnorm is not None:
            return [clip_by_norm(each, self.clipnorm) for each in gradients]
        if self.clipvalue is not None:
            limit = self.clipvalue
            return [by_parts(lambda x: clip_by_value(x, -limit, limit), g) for g in gradients]
        return list(gradients)

    def _decays(self, variable: Variable) -> bool:
        return not any(each.search(variable._name) for each in self._exempt_names)

    def _slot_names(self) -> Sequence[str]:
        return ()

    def _scalars(self, rate: Tensor, step: Tensor) -> Sequence[Any]:
        """The update op's scalar inputs after `decay`, in step number `step`, counted from 1."""
        raise NotImplementedError

    def _update_op(self, slots: dict[str, Variable]) -> _Update:
        raise NotImplementedError


def _updated(
    op: str, pair: list[Tensor], scalars: list[Tensor], state: list[Tensor], attrs: dict[str, Any]
) -> Any:
    """The new value and state, from a `pair` of the value and its gradient."""
    if not pair[0].dtype.is_complex:
        return dispatch.apply(op, [*pair, *scalars, *state], attrs)
    real, imag = (
        dispatch.apply(op, [value, gradient, *scalars, *slots], attrs)
        for value, gradient, *slots in zip(*map(parts, (*pair, *state)), strict=True)
    )
    return [*map(complex, real, imag)]


def _scalar(number: Any, dtype: DType, device: Device) -> Tensor:
    """A Python float becomes a shared constant, so that no step uploads it again."""
    if type(number) is float:
        return conversion.literal(number, dtype, device)
    return as_float(number, dtype)


def _takes_one(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # A builtin that does not tell.
        pass
    return True


def _checked(pairs: Any) -> tuple[list[Any], list[Variable]]:
    gradients, variables, skipped = [], [], []
    for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
        gradient, variable = pair if isinstance(pair, tuple | list) and len(pair) == 2 else (0, 0)
        if not isinstance(variable, Variable):
            variable = conversion.by_registered_function(variable)
        if not isinstance(variable, Variable):
            raise ArgumentTypeError(
                "apply_gradients takes (gradient, variable) pairs, as from zip(grads, variables)."
            )
        if gradient is None:
            skipped.append(variable.name)
            continue
        if not variable.dtype.is_differentiable:
            raise ArgumentTypeError(
                f"The variable {variable.name} is {variable.dtype}, and only floats train."
            )
        with scope.Changed(device=variable._type.device):
            gradient = (
                as_float(gradient, variable.dtype)
                if not isinstance(gradient, Operand)
                else gradient
            )
        if gradient.shape != variable.shape:
            raise InvalidArgumentError(
                f"The gradient for {variable.name} is {gradient.shape}, not {variable.shape}."
            )
        if gradient.dtype is not variable.dtype:
            raise ArgumentTypeError(
                f"The gradient for {variable.name} is {gradient.dtype}, not {variable.dtype}."
            )
        # A variable that serves as a gradient may itself change in this step.
        gradients.append(gradient.read_value() if isinstance(gradient, Variable) else gradient)
        variables.append(variable)
    advice = "tape.explain(loss, variable) tells why a gradient is None."
    if not variables:
        raise InvalidArgumentError(f"There is no gradient for any variable: {skipped}. {advice}")
    if skipped:
        locations.warn(
            f"There is no gradient for {skipped}, so they stay as they are. {advice}",
            PlugradWarning,
        )
    return gradients, variables


def _fraction(name: str, value: Any, closed: bool = False) -> float:
    if isinstance(value, Variable) or callable(value):
        raise ArgumentTypeError(f"{name} must be a number. To change it, set optimizer.{name}.")
    if not (0 <= value < 1 or (closed and value == 1)):
        raise InvalidArgumentError(f"{name} must lie between 0 and 1, not {value}.")
    return float(value)


class SGD(Optimizer):
    """Gradient descent, with optional momentum. See `Optimizer` for the other arguments."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum = _fraction("momentum", momentum, closed=True)
        self.nesterov = nesterov

    def _slot_names(self) -> Sequence[str]:
        return ["momentum"] if self.momentum else []

    def _scalars(self, rate: Tensor, step: Tensor) -> Sequence[Any]:
        return rate, self.momentum or 0.0

    def _update_op(self, slots: dict[str, Variable]) -> _Update:
        return "SgdUpdate", [slots["momentum"]] if slots else [], {"nesterov": bool(self.nesterov)}


class Adam(Optimizer):
    """Adam. As in Keras, `epsilon` is added before the correction for bias.

    See `Optimizer` for the other arguments.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2 = _fraction("beta_1", beta_1), _fraction("beta_2", beta_2)
        self.epsilon = float(epsilon)
        self.amsgrad = amsgrad

    def _slot_names(self) -> Sequence[str]:
        return ["momentum", "velocity", "velocity_hat"][: 3 if self.amsgrad else 2]

    def _scalars(self, rate: Tensor, step: Tensor) -> Sequence[Any]:
        step_size = rate * pm.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        return step_size, 1 - self.beta_1, 1 - self.beta_2, self.epsilon

    def _update_op(self, slots: dict[str, Variable]) -> _Update:
        return "AdamUpdate", [slots[name] for name in self._slot_names()], {}


class AdamW(Adam):
    """Adam whose weight decay is on by default. The decay does not pass through the moments."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        if weight_decay is None:
            raise InvalidArgumentError("AdamW needs a weight_decay. For none, use Adam.")
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=weight_decay, **kwargs
        )
