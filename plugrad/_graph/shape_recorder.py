"""Traces a whole function on its arguments' shapes, for `graph` with `TensorSpec`s."""

from collections.abc import Sequence
from contextlib import suppress

from plugrad._graph.recorder import Recorder
from plugrad._graph.symbols import Symbol, Symbols, is_concrete
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.types.errors import PlugradError, TracingError

_LARGEST_COMPUTED = 1 << 20  # Elements. Python may read such constants, or make variables of them.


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
