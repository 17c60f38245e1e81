"""Checks a function's gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad._api import nest
from plugrad._api.arguments import on_device_of
from plugrad._api.complex import parts
from plugrad._api.creation import cast
from plugrad._autodiff.tape import GradientTape
from plugrad_core.extend import dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.types.errors import InvalidArgumentError, PlugradError

Function = Callable[[Sequence[Tensor]], list[Tensor]]

_MOST_ELEMENTS = 64  # Of each input. A larger one is checked at that many, and along a direction.
_WEIGHTED = " Both are for a sum of the outputs with fixed weights, of either sign."
_UNDEFINED = " The function is not finite there: choose other inputs, or give the op a `domain`."


class GradientMismatchError(PlugradError, AssertionError):
    """A gradient differs from its finite difference."""


def check_gradients(
    f: Callable[..., Any], *args: Any, order: int = 2, rtol: float | None = None
) -> None:
    """Raise an `AssertionError` unless the gradients of `f(*args)` match finite differences.

    It checks each float tensor, variable or array among `args`, in float64, up to the derivative
    of `order`. Other arguments are passed on as they are. Several outputs are summed with fixed
    weights. A complex argument or output counts as its two parts. A failure names the input, the
    element and both values. Choose arguments away from jumps and kinks. `rtol` is relative to the
    size of the gradient.
    """
    if order < 1:
        raise InvalidArgumentError(f"check_gradients: order must be at least 1, not {order}.")
    structure = [arg if _holds_array(arg) else None for arg in args]
    leaves, names = [], []
    for position, arg in enumerate(args):
        own = nest.flatten(arg) if _holds_array(arg) else [arg]
        leaves += own
        names += [
            f"input {position}" + (f" (leaf {i})" if len(own) > 1 else "") for i in range(len(own))
        ]
    chosen = {i: _widened(leaf, dtype) for i, leaf in enumerate(leaves) if (dtype := _finest(leaf))}
    if not chosen:
        raise InvalidArgumentError("check_gradients needs at least one float argument.")
    points = [part for x in chosen.values() for part in parts(x)]
    names = [
        prefix + names[i]
        for i, x in chosen.items()
        for prefix in (
            ("the real part of ", "the imaginary part of ") if x.dtype.is_complex else [""]
        )
    ]

    def function(values: Sequence[Tensor]) -> list[Tensor]:
        rest = iter(values)
        filled = {
            i: raw.Complex(next(rest), next(rest)) if x.dtype.is_complex else next(rest)
            for i, x in chosen.items()
        }
        result = f(
            *nest.pack_sequence_as(structure, [filled.get(i, x) for i, x in enumerate(leaves)])
        )
        outputs = [conversion.convert(leaf) for leaf in nest.flatten(result) if leaf is not None]
        return [part for y in outputs if y.dtype.is_differentiable for part in parts(y)]

    outputs = function(points)
    if not outputs:
        raise InvalidArgumentError("check_gradients needs a function with a float output.")
    exact = all(output.dtype is dtypes.float64 for output in outputs)
    step, tolerance = (1e-6, 1e-5) if exact else (1e-2, 2e-2)
    checked: Function = function
    for level in range(1, order + 1):
        gradient = _gradient_of(checked)
        for index, analytic in enumerate(gradient(points)):
            where = f"The gradient of order {level} for {names[index]}"
            _compare(checked, points, index, np.asarray(analytic), step, rtol or tolerance, where)
        checked = gradient


def _holds_array(value: Any) -> bool:
    return any(isinstance(leaf, Operand | np.ndarray) for leaf in nest.flatten(value))


def _finest(leaf: Any) -> dtypes.DType | None:
    """The dtype in which an argument is checked, if it is."""
    if isinstance(leaf, Operand | np.ndarray | np.generic):
        is_complex, is_float = leaf.dtype.kind == "c", "float" in leaf.dtype.name
    else:
        is_complex, is_float = (
            any(isinstance(each, kind) for each in nest.flatten(leaf)) for kind in (complex, float)
        )
    return dtypes.complex128 if is_complex else dtypes.float64 if is_float else None


def _widened(leaf: Any, dtype: dtypes.DType) -> Tensor:
    return cast(leaf, dtype) if isinstance(leaf, Operand) else conversion.convert(leaf, dtype)


def _weights(outputs: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Of both signs, and none near zero, so that no element can hide."""
    rng = np.random.default_rng(0)
    return [
        np.asarray(rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape)) for y in outputs
    ]


def _gradient_of(function: Function) -> Function:
    def gradient(values: Sequence[Tensor]) -> list[Tensor]:
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            outputs = function(values)
        found: list[Tensor] = tape.gradient(outputs, list(values), _weights(outputs), "zero")
        return found

    return gradient


def _compare(
    function: Function,
    points: Sequence[Tensor],
    index: int,
    analytic: NDArray[Any],
    step: float,
    rtol: float,
    where: str,
) -> None:
    point = np.asarray(points[index])

    used: list[float] = []  # The weights of the outputs that the last difference moved.

    def derivative(direction: NDArray[Any], size: float) -> tuple[float, float]:
        """The central difference, and how much of it may be rounding."""
        used.clear()
        sides = []
        for shift in (size, -size):
            with on_device_of(points[index]):
                moved = conversion.convert(np.asarray(point + shift * direction))
            sides.append(function([*points[:index], moved, *points[index + 1 :]]))
        total = noise = 0.0
        for weight, high, low in zip(_weights(sides[0]), *sides, strict=True):
            upper, lower = np.asarray(high, float), np.asarray(low, float)
            moving = upper != lower
            used.extend(weight[moving][:2])
            total += float((weight[moving] * (upper[moving] - lower[moving])).sum())
            noise += float(np.abs(upper[moving]).sum()) * (1e-15 if high.dtype.size == 8 else 1e-7)
        return total / (2 * size), noise / size

    rng = np.random.default_rng(1)
    places = np.arange(point.size)
    if point.size > _MOST_ELEMENTS:
        places = np.array(
            [0, *np.sort(rng.choice(places[1:-1], _MOST_ELEMENTS - 2, False)), point.size - 1]
        )
    floor = min(step, 1e-3) * np.abs(analytic[np.isfinite(analytic)]).max(initial=0) + step

    def agrees(direction: NDArray[Any]) -> tuple[bool, float, float]:
        terms = analytic[direction != 0] * direction[direction != 0]
        got, least = float(terms.sum()), float(np.abs(point[direction != 0]).min())
        wanted, noise = derivative(direction, step * max(1.0, least))
        scale = float(np.sqrt(np.square(terms).sum())) + floor
        fits = abs(got - wanted) <= rtol * max(scale, abs(wanted)) + noise < np.inf
        if not fits and 0 < least < 1:  # The function may vary on the scale of a small input.
            closer, noise = derivative(direction, step * least)
            if noise < 100 * rtol * scale:
                return abs(got - closer) <= rtol * scale + noise, got, closer
        return fits, got, wanted

    def only(flat: Any, values: Any = 1.0) -> NDArray[Any]:
        direction = np.zeros(point.size)
        direction[flat] = values
        return direction.reshape(point.shape)

    with np.errstate(all="ignore"):
        if point.size > _MOST_ELEMENTS:  # Halve a direction that disagrees down to one element.
            signs, suspects = rng.choice([-1.0, 1.0], point.size), np.arange(point.size)
            while len(suspects) > 1 and not agrees(only(suspects, signs[suspects]))[0]:
                first, second = np.array_split(suspects, 2)
                suspects = second if agrees(only(first, signs[first]))[0] else first
            places = np.array([*suspects[:1], *places])
        for place in places:
            fits, got, wanted = agrees(only(place))
            if not fits:
                element = [int(i) for i in np.unravel_index(place, point.shape)]
                # With one output involved, its weight can be taken out again.
                weight, remark = (used[0], "") if len(used) == 1 else (1.0, _WEIGHTED)
                got, wanted = got / weight + 0.0, wanted / weight + 0.0
                raise GradientMismatchError(
                    f"{where} is wrong at element {element}, where the input is "
                    f"{point.flat[place]:.8g}: the tape gives {got:.8g}, and finite differences "
                    f"give {wanted:.8g}.{remark if np.isfinite(wanted) else _UNDEFINED}"
                )
