"""Traces a whole function on its arguments' shapes, for `graph` with `TensorSpec`s."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from plugrad._api.specs import TensorSpec
from plugrad._graph.recorder import Recorder
from plugrad._graph.symbols import Symbol, Symbols, is_concrete
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.host import placement
from plugrad_core.types.errors import InvalidArgumentError, PlugradError, TracingError
from plugrad_core.types.values import tensor_type

_LARGEST_COMPUTED = 1 << 20  # Elements. Python may read such constants, or make variables of them.


def stand_in(leaf: Any) -> Any:
    """For a `TensorSpec`, a tensor with no buffer."""
    if not isinstance(leaf, TensorSpec):
        return leaf
    if leaf.shape is None or None in leaf.shape:
        raise InvalidArgumentError(f"A graph is for one shape, and {leaf} leaves sizes open.")
    device = placement.default_device()
    return wrap(None, tensor_type(tuple(leaf.shape), leaf.dtype, device))


class ShapeRecorder(Recorder):
    """It has no values with which to carry on eagerly, so each graph break raises."""

    folds = False

    def __init__(self, arguments: Sequence[Tensor], order: int, fuses: bool) -> None:
        self.symbols: Symbols = []
        super().__init__(
            [Symbol(self, each._type) for each in arguments], order, fuses, strict=True
        )

    def give_up(self, why: Untraceable) -> None:
        raise why.__cause__ or TracingError(why.what)

    def is_static(self, tensor: Tensor) -> bool:
        return is_concrete(tensor) and super().is_static(tensor)

    def _run(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = plan.op
        if "writes_variable" in op.traits:
            return [plan.attrs["variable"].deref()._value]
        if "reads_variable" in op.traits or "draws_key" in op.traits or op.data_dependent:
            return dispatch.proceed(plan, inputs)
        if (
            all(map(is_concrete, inputs))
            and not (op.stateful or "holds_graphs" in op.traits)
            and sum(type_.shape.num_elements() for type_ in plan.outputs) <= _LARGEST_COMPUTED
        ):
            with suppress(PlugradError):  # It is for a call of the graph to raise that.
                return dispatch.proceed(plan, inputs)
        return [Symbol(self, type_) for type_ in plan.outputs]
