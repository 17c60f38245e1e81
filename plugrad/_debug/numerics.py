"""Finding the op that makes a NaN or an infinity."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from plugrad._debug.tool import Tool
from plugrad_core.extend import Device, Op, Record, hookimpl
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor, unary
from plugrad_core.types import locations
from plugrad_core.types.blocks import reusable
from plugrad_core.types.errors import ArgumentTypeError, NumericsError

_checking = ContextVar("plugrad_check_numerics", default=False)


class _Checker(Tool):
    @hookimpl(wrapper=True)
    def plugrad_execute(
        self, op: Op, inputs: Sequence[Tensor], device: Device, origin: Record | None
    ) -> Generator[None, Any, Any]:
        if not _checking.get():
            return (yield)
        # The steps of a decomposition may overflow on their way to a finite result.
        try:
            _checking.set(False)
            outputs = yield
        finally:
            _checking.set(True)
        for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
            if output.dtype.kind in "fc" and (problem := _problem(op, inputs, output)):
                call = f"{op.name}({', '.join(str(x._type.spec) for x in inputs)}) on {device}"
                where = f"at {locations.describe(locations.here())}"
                if origin is not None:
                    where = f"in the gradient of {origin.name}, which ran at {origin.location}"
                raise NumericsError(f"{call}, {where}, {problem}.")
        return outputs


def _problem(op: Op, inputs: Sequence[Tensor], output: Tensor) -> str | None:
    values = _wide(output)
    if np.isfinite(values).all():
        return None
    arrays = [_wide(x) for x in inputs if x.dtype.kind in "fc"]
    bad, what = np.isnan(values), "made a NaN"
    if not bad.any():
        # An infinity that is handed on, such as a mask for softmax, is not this op's doing.
        bad, what = np.isinf(values), "made an infinity"
        for array in arrays:
            bad = bad & (
                np.isfinite(array) if op.family == "elementwise" else np.isfinite(array).all()
            )
        if not bad.any():
            return None
    elif any(np.isnan(array).any() for array in arrays):
        what = "was given a NaN, made outside the check, and passed it on"
    place = _first(bad)
    what += f" at element {list(place)}" if place else ""
    if op.family == "elementwise" and arrays:
        given = ", ".join(f"{np.broadcast_to(array, bad.shape)[place]:.7g}" for array in arrays)
        what += f", from {given}"
    return what


def _wide(x: Tensor) -> NDArray[Any]:
    return np.asarray(x, complex if x.dtype.is_complex else float)


def _first(mask: NDArray[Any]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))


_checker = _Checker("check_numerics")


@reusable
def _checked_block() -> Iterator[None]:
    with _checker.in_use():
        outer = _checking.get()
        try:
            _checking.set(True)
            yield
        finally:
            _checking.set(outer)


@overload
def check_numerics() -> AbstractContextManager[None]: ...
@overload
def check_numerics(tensor: Any, message: str = "", name: str | None = None) -> Tensor: ...
def check_numerics(tensor: Any = ..., message: str = "", name: str | None = None) -> Any:
    """Raise `NumericsError` at the first op in this block that makes a NaN or an infinity.

        with pg.debugging.check_numerics():
            gradients = tape.gradient(loss, variables)

    For a backward op the error names the line of its forward op. Given a `tensor`, it checks that
    alone and returns it, as in TensorFlow.
    """
    if tensor is ... and not message:
        return _checked_block()
    if tensor is ...:
        raise ArgumentTypeError("check_numerics takes a message only together with a tensor.")
    if tensor is None:
        raise ArgumentTypeError(
            f"{message}{': ' if message else ''}check_numerics takes a tensor, not None. If this "
            "is a gradient, `tape.explain` says why it is None."
        )
    tensor = unary("Identity", tensor)
    if not tensor.dtype.is_differentiable:
        raise ArgumentTypeError(f"check_numerics takes floats, not {tensor.dtype}.")
    if not raw.All(raw.IsFinite(tensor)):
        what = "a NaN" if raw.Any(raw.IsNan(tensor)) else "an infinity"
        raise NumericsError(f"{message}{': ' if message else ''}The tensor has {what}.")
    return tensor
