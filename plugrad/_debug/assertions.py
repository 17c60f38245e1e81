"""Checks of tensors' values that raise `InvalidArgumentError`, in each call of a `function` too.

`message` starts the error's text, and `summarize` is how many elements it shows, or -1 for all.
"""

from collections.abc import Sequence
from typing import Any

from plugrad._api.arguments import on_device_of
from plugrad._debug.printing import separated, split_text
from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor, as_int
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types import locations
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError


def _assert(condition: Any, parts: Sequence[Any], **attrs: Any) -> None:
    """The user's line goes into the text, since a replay's traceback does not pass through it."""
    where = f"\nThe assertion is at {locations.describe(locations.here())}."
    pieces, data = split_text([*parts, where])
    with on_device_of(condition, *data):
        dispatch.apply("Assert", [condition, *data], {"pieces": pieces, **attrs})


def _prefix(message: Any) -> list[Any]:
    """The message, which may be a tensor, and what follows it."""
    return [message, ": "] if isinstance(message, Operand) or message else []


def _assert_all(holds: Tensor, claim: str, message: Any, summarize: Any, **shown: Tensor) -> None:
    if not isinstance(message, str | Operand | None):
        raise ArgumentTypeError(f"An assertion's message must be a string, not {message!r:.60}.")
    values = [part for name, x in shown.items() for part in (f"\n  {name} = ", x)]
    parts = [*_prefix(message), f"{claim} does not hold", holds, ":", *values]
    mask = 1 if isinstance(message, Operand) else 0
    _assert(raw.All(holds) if holds.shape else holds, parts, summarize=summarize, mask=mask)


def Assert(
    condition: Any, data: Any, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise with `data`, which is shown as by `print`, unless the one bool `condition` holds.

    pg.Assert(pg.reduce_max(x) < 100, ["x is too large:", x])
    """
    listed = data if isinstance(data, list | tuple) else [data]
    if isinstance(condition, Operand) and condition.shape and condition.shape.num_elements() == 1:
        condition = raw.Reshape(condition, shape=())
    _assert(condition, separated(["An assertion failed:", *listed], " "), summarize=summarize)


def assert_equal(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x == y` in all elements, after broadcasting."""
    x, y = conversion.operand_pair("assert_equal", x, y)
    _assert_all(raw.Equal(x, y), "x == y", message, summarize, x=x, y=y)


def assert_greater(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x > y` in all elements, after broadcasting."""
    x, y = conversion.operand_pair("assert_greater", x, y)
    _assert_all(x > y, "x > y", message, summarize, x=x, y=y)


def assert_less(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x < y` in all elements, after broadcasting."""
    x, y = conversion.operand_pair("assert_less", x, y)
    _assert_all(x < y, "x < y", message, summarize, x=x, y=y)


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> None:
    """Raise unless `abs(x - y) < atol + rtol * abs(y)` in all elements, after broadcasting.

    Each tolerance is by default ten times the dtype's epsilon.
    """
    x, y = conversion.operand_pair("assert_near", x, y)
    _require_floats(x, "assert_near")
    rtol, atol = (
        10 * float(x.dtype.real_dtype._limits().eps) if t is None else t for t in (rtol, atol)
    )
    bound = abs(y) * rtol + atol
    shown = {"x": x, "y": y, "tolerance": bound}
    _assert_all(abs(x - y) < bound, "abs(x - y) < tolerance", message, summarize, **shown)


def assert_positive(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x > 0` in all elements."""
    x = conversion.convert(x)
    _assert_all(x > 0, "x > 0", message, summarize, x=x)


def assert_non_negative(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x >= 0` in all elements."""
    x = conversion.convert(x)
    _assert_all(x >= 0, "x >= 0", message, summarize, x=x)


def assert_all_finite(x: Any, message: Any, name: str | None = None) -> Tensor:
    """Raise if `x` has a NaN or an infinity, and else return it."""
    tensor = conversion.convert(x)
    _require_floats(tensor, "assert_all_finite")
    _assert_all(raw.IsFinite(tensor), "is_finite(x)", message, None, x=tensor)
    return tensor


def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> None:
    """Raise unless `x` has `rank` axes."""
    shape = tuple((x if isinstance(x, Operand) else conversion.convert(x)).shape)
    if not isinstance(rank, Operand):
        if (rank := as_int(rank, "rank")) == len(shape):
            return
    elif rank.shape or not rank.dtype.is_integer:
        raise InvalidArgumentError(f"rank must be one integer, not {rank._type.spec}.")
    parts = [*_prefix(message), "x must have rank ", rank, f", and its shape is {shape}."]
    _assert(rank == len(shape), parts)


def _require_floats(x: Tensor, caller: str) -> None:
    if not x.dtype.is_differentiable:
        raise ArgumentTypeError(f"{caller} takes floats, not {x.dtype}.")
