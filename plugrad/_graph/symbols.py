"""The tensors of a body that is traced on shapes alone."""

import gc
import weakref
from typing import Any, NoReturn

from plugrad._autodiff.batched import Batched
from plugrad._graph.untraceable import Untraceable, at_this_line
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity, locations
from plugrad_core.types.errors import FailedPreconditionError
from plugrad_core.types.values import TensorType


class Symbol(Tensor):
    """A value in a body that is being traced. It has a shape and a dtype, and no elements."""

    __slots__ = ("_tracer", "assign")

    def __init__(self, tracer: Any, type_: TensorType) -> None:
        self._tracer, self._type, self._id = tracer, type_, identity.next_id()
        tracer.symbols.append((weakref.ref(self), locations.here()))

    @property
    def _buffer(self) -> NoReturn:
        if self._tracer.is_recording():  # As where a variable is made from it.
            what = "needs a tensor's elements, as for a new variable, where only shapes are traced,"
            raise Untraceable(at_this_line(what), once=True)
        raise FailedPreconditionError(
            f"A {self._type.spec} tensor from the body of a traced branch or loop was used outside "
            "it, or in another thread. Return it from the body instead."
        )

    def _as_slice_of(self, variable: Variable, key: Any) -> Tensor:
        self.assign = lambda value, name=None: variable._assign_slice(key, value)
        return self


Symbols = list[tuple[weakref.ref[Symbol], locations.Location]]


def is_concrete(tensor: Tensor) -> bool:
    return not isinstance(tensor, Symbol | Batched)


def check_leaks(symbols: Symbols) -> None:
    """Refuse a body whose tensors outlive it."""
    for generation in (0, 2, None):
        alive = [place for find, place in symbols if find() is not None]
        if not alive:
            return
        if generation is not None:
            gc.collect(generation)
    where = locations.describe(alive[-1])
    raise Untraceable(f"stores a tensor from a body, such as in a list, which it got at {where}")
