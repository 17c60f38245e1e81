"""`grad` and `value_and_grad`: differentiation as a function of a function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from plugrad._api import nest
from plugrad._api.arguments import on_device_of
from plugrad._api.creation import zeros_for
from plugrad._autodiff import leaks
from plugrad._autodiff.structural import structural_op
from plugrad._autodiff.tape import GradientTape
from plugrad_core.extend import as_ints
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, MissingGradientError


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Tensor, Any]]:
    """A function that returns the scalar `f(*args)` and its gradient for `args[argnums]`.

        scipy.optimize.minimize(pg.value_and_grad(loss), start, jac=True)

    That argument is a float or complex tensor, variable, array or number, or a nest of them, and
    `f` gets it as tensors. The gradient is nested alike, with zeros for what `f` does not use.
    Several `argnums` give a tuple of gradients.
    """
    if not callable(f):
        raise ArgumentTypeError(f"Expected a function to differentiate, not {type(f).__name__}.")
    numbers = as_ints(argnums, "argnums")

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        places = _places(numbers, len(args))
        arguments = list(args)
        given = nest.flatten([args[place] for place in places])
        with on_device_of(*given):
            for place in places:
                arguments[place] = nest.map_structure(
                    functools.partial(_source, place), args[place]
                )
        chosen = tuple(arguments[place] for place in places)
        layout = nest.map_structure(lambda leaf: None, chosen)  # `f` may change its containers.
        sources = nest.flatten(chosen)
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            value = _scalar(f(*arguments, **kwargs))
        found = tape.gradient(value, sources)
        if all(gradient is None for gradient in found):
            _refuse_escape(tape, value, sources)
        leaks.warn(tape, value, given)
        found = [zeros_for(x) if g is None else g for g, x in zip(found, sources, strict=True)]
        gradients = nest.pack_sequence_as(layout, found)
        return value, gradients if isinstance(argnums, Sequence) else gradients[0]

    return wrapper


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar `f(*args)`. See `value_and_grad`.

    pg.grad(pg.grad(pg.sin))(1.0)  # -sin(1)
    """
    both = value_and_grad(f, argnums)

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return both(*args, **kwargs)[1]

    return wrapper


def _places(numbers: Sequence[int], count: int) -> list[int]:
    places = [number % count for number in numbers if -count <= number < count]
    if len(set(places)) < len(numbers):
        raise InvalidArgumentError(
            f"argnums {list(numbers)} must name distinct positional arguments, and the call has "
            f"{count}."
        )
    return places


def _source(place: int, leaf: Any) -> Any:
    """A tensor of its own, so that other uses of the same value do not add to the gradient."""
    tensor = conversion.convert(leaf)
    if not tensor.dtype.is_differentiable:
        raise ArgumentTypeError(
            f"Argument {place} holds a value of {tensor.dtype}, and only floats have a gradient. "
            "Write 1.0 for 1, or convert it with pg.cast."
        )
    return structural_op("Identity", [tensor]) if tensor is leaf else tensor


def _scalar(value: Any) -> Tensor:
    if not isinstance(value, Operand) or not value.dtype.is_differentiable:
        got = value.dtype if isinstance(value, Operand) else type(value).__name__
        raise ArgumentTypeError(
            f"The function must return a float tensor, computed with plugrad ops, not {got}."
        )
    if value.dtype.is_complex:
        raise ArgumentTypeError(
            f"The function must return a real number, not {value.dtype}, whose imaginary part "
            "would play no part in the gradient. Take pg.math.real or pg.abs of it."
        )
    if value.shape.num_elements() != 1:
        raise InvalidArgumentError(
            f"The function must return a scalar, and its result has shape {value.shape}. Reduce "
            "it with pg.reduce_sum, or use GradientTape.jacobian."
        )
    return conversion.convert(value)


def _refuse_escape(tape: GradientTape, value: Tensor, sources: list[Tensor]) -> None:
    """Zeros would be a wrong answer for a function that did its work in NumPy."""
    read = [event.ids[0] for event in tape._events if event.kind == "escape"]
    if not tape._followed.isdisjoint(read):
        why = tape.explain(value, sources[0] if len(sources) == 1 else sources)
        raise MissingGradientError(f"The function has no gradient. {why}")
