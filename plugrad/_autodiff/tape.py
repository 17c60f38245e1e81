"""`GradientTape`: the core's tape with TensorFlow's interface."""

import enum
from collections.abc import Iterator, Sequence
from threading import get_ident
from typing import Any

from plugrad._api import nest
from plugrad._api.creation import zeros_for
from plugrad._autodiff import explain
from plugrad._autodiff.history import ObservedTape
from plugrad._autodiff.structural import structural_op
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.blocks import reusable
from plugrad_core.types.dtypes import string
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    PlugradError,
)


class UnconnectedGradients(enum.Enum):
    """What `gradient` gives for a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


def wants_zeros(unconnected_gradients: Any) -> bool:
    try:
        return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    except ValueError:
        raise InvalidArgumentError(
            f"unconnected_gradients is 'none' or 'zero', not {unconnected_gradients!r}."
        ) from None


class _NotATensorError(ArgumentTypeError, InvalidArgumentError):
    """TensorFlow raises a `ValueError` in some of these places and a `TypeError` in others."""


def tensors_of(structure: Any, what: str) -> list[Tensor | Variable]:
    """The leaves of `structure`, which must be tensors or variables."""
    leaves: list[Any] = [structure] if isinstance(structure, Operand) else nest.flatten(structure)
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Operand):
            continue
        # A tensor that a conversion function makes anew would be a source of nothing.
        leaves[index] = conversion.by_registered_function(leaf)
        if not isinstance(leaves[index], Variable):
            kind = f"{type(leaf).__module__}.{type(leaf).__name__}".removeprefix("builtins.")
            raise _NotATensorError(
                f"{what} must be tensors or variables, not {kind}. A tape follows what plugrad ops "
                "compute, and nothing that NumPy does. For a model, pass its trainable_variables."
            )
    return leaves


class GradientTape(ObservedTape):
    """Records ops, to compute gradients afterwards.

        x = pg.Variable(3.0)
        with pg.GradientTape() as tape:
            y = x * x
        tape.gradient(y, x)  # 6.0

    It records only while it is open, and only in the thread that opened it. Tapes nest, which
    gives higher derivatives.

    Args:
        persistent: Allow more than one call of `gradient`.
        watch_accessed_variables: Watch each trainable variable that is used in the block.
        strong_zeros: In elementwise ops, a zero upstream gradient times an infinite or NaN
            derivative is zero. The branch that `where` does not take then leaves no NaN.
    """

    def watch(self, tensor: Any) -> None:
        """Follow a tensor or variable, or a nest of them, through the ops from here on."""
        self._announce_use()
        for leaf in tensors_of(tensor, "The values to watch"):
            self._watch(leaf)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that this tape watches, in the order in which they were made."""
        self._announce_use()
        return tuple(sorted(self._variables, key=lambda variable: variable._id))

    @reusable
    def stop_recording(self) -> Iterator[None]:
        """Leave the ops in this block off the tape."""
        if not self._open or self._thread is None:
            raise FailedPreconditionError("stop_recording needs a tape that is recording.")
        self._announce_use()
        thread = self._thread
        try:
            self._thread = None
            self._note("pause")
            yield
        finally:
            self._thread = thread if self._open and not self._used else None
            self._note("resume")

    def reset(self) -> None:
        """Forget all that was recorded and watched so far."""
        self._announce_use()
        self._clear()
        self._events = [event for event in self._events if event.kind == "open"][-1:]
        self._note("reset")
        if self._used and self._open:
            self._thread = get_ident()
        self._used = False

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, nested like `sources`.

        Args:
            target: A tensor, or a nest of them.
            sources: A watched tensor or variable, anything computed from one, or a nest of them.
            output_gradients: Weights for the targets, in their shapes. None stands for ones.
            unconnected_gradients: `"none"`, or `"zero"` for zeros in place of None.
        """
        self._check_usable()
        zeros = wants_zeros(unconnected_gradients)
        targets: Any = tensors_of(target, "The targets")
        leaves = tensors_of(sources, "The sources")
        gradients = self._backward(targets, _seeds(targets, output_gradients), leaves)
        if zeros:
            gradients = [
                zeros_for(source) if gradient is None and source.dtype is not string else gradient
                for gradient, source in zip(gradients, leaves, strict=True)
            ]
        return (
            gradients[0]
            if isinstance(sources, Operand)
            else nest.pack_sequence_as(sources, gradients)
        )

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The gradient of each element of `target`, in the shape `target.shape + source.shape`.

        It counts as one call of `gradient`, so the tape need not be persistent.

        Args:
            target: One tensor.
            sources: As for `gradient`. The result is nested like them.
            unconnected_gradients: `"none"`, or `"zero"` for zeros in place of None.
            parallel_iterations: The most elements to do at once. Memory sets a limit too.
            experimental_use_pfor: If False, do one element at a time.
        """
        from plugrad._autodiff import jacobians

        zeros, leaves = wants_zeros(unconnected_gradients), tensors_of(sources, "The sources")
        most = jacobians.most_rows(parallel_iterations, experimental_use_pfor)
        found = jacobians.jacobian(self, _one_tensor(target, "target"), leaves, zeros, most)
        return nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor:
        """The Jacobian of each `target[i]` for `source[i]`, stacked. See `jacobian`.

        `target[i]` must not depend on the other examples. As in TensorFlow, an unconnected source
        gives zeros, whatever `unconnected_gradients` is.
        """
        from plugrad._autodiff import jacobians

        wants_zeros(unconnected_gradients)
        most = jacobians.most_rows(parallel_iterations, experimental_use_pfor)
        return jacobians.batch_jacobian(
            self, _one_tensor(target, "target"), _one_tensor(source, "source"), most
        )

    def explain(self, target: Any, source: Any) -> str:
        """Say that `target` is connected to `source`, or why the gradient is None and where.

        It works before and after `gradient`, and does not use the tape up.
        """
        targets, sources = nest.flatten(target), tensors_of(source, "The sources")
        answers = [explain.explain(self, targets, each) for each in sources]
        if isinstance(source, Operand):
            return answers[0]
        lines = [f"Source {index}: {answer}" for index, answer in enumerate(answers)]
        return (
            "\n".join(lines)
            or "There is no source. A layer has no variables before its first call."
        )

    def to_dot(self) -> str:
        """The recorded graph in Graphviz's DOT language. A notebook shows it as a picture."""
        from plugrad._autodiff import dot

        return dot.to_dot(self)

    def _repr_svg_(self) -> str | None:
        from plugrad._autodiff import dot

        return dot.to_svg(self)


def _one_tensor(value: Any, what: str) -> Any:
    if not isinstance(value, Operand):
        raise _NotATensorError(
            f"The {what} of a Jacobian must be one tensor or variable, not {type(value).__name__}. "
            "Join several with pg.stack or pg.concat, inside the tape's block."
        )
    return value


def _seeds(targets: Sequence[Tensor], output_gradients: Any) -> list[Tensor | None]:
    if output_gradients is None:
        return [None] * len(targets)
    seeds = nest.flatten(output_gradients)
    if len(targets) == 1 and len(seeds) != 1 and not any(isinstance(s, Operand) for s in seeds):
        seeds = [output_gradients]  # A list of numbers is one tensor.
    if len(seeds) != len(targets):
        raise InvalidArgumentError(
            f"output_gradients has {len(seeds)} entries for {len(targets)} targets."
        )
    return [
        None
        if seed is None
        else conversion.convert(direction_for(target, seed, f"Entry {i} of output_gradients"))
        for i, (seed, target) in enumerate(zip(seeds, targets, strict=True))
    ]


def direction_for(like: Operand, given: Any, what: str) -> Any:
    """A weight or a tangent in the type of `like`. A scalar is broadcast."""
    try:
        if not isinstance(given, Operand) or given.dtype is not like.dtype:
            given = conversion.convert(given, like.dtype, like._type.device)
        if given.shape != like.shape and given.shape:
            raise InvalidArgumentError(f"Its shape is {given.shape}, not {like.shape}.")
    except PlugradError as error:
        error.args = (f"{what} does not fit its tensor. {error}",)
        raise
    return (
        given
        if given.shape == like.shape
        else structural_op("BroadcastTo", [given], shape=tuple(like.shape))
    )
