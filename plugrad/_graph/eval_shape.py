"""`eval_shape`: running a function on tensors that have no elements."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from plugrad._api import nest
from plugrad._api.specs import TensorSpec
from plugrad._graph.symbols import is_concrete
from plugrad_core.engine import dispatch, environment, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.host import placement
from plugrad_core.types import identity
from plugrad_core.types.errors import InvalidArgumentError, TracingError
from plugrad_core.types.values import TensorType, tensor_type


class _Placeholder(Tensor):
    __slots__ = ()

    def __init__(self, type_: TensorType) -> None:
        self._type, self._id = type_, identity.next_id()

    @property
    def _buffer(self) -> NoReturn:
        raise TracingError(f"A {self._type.spec} tensor from eval_shape has no elements to read.")

    def __repr__(self) -> str:
        return f"<placeholder {self._type.spec}>"

    __str__ = __repr__


class _ShapesOnly(scope.Interpreter):
    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if all(is_concrete(x) and not isinstance(x, _Placeholder) for x in inputs):
            return dispatch.proceed(plan, inputs)
        if plan.op.data_dependent:
            raise TracingError(f"eval_shape cannot run {plan.op.name}: its shape depends on data.")
        return [*map(_Placeholder, plan.outputs)]


def placeholder(spec: Any) -> Any:
    """A tensor with no elements for a `TensorSpec`. Anything else stays as it is."""
    if not isinstance(spec, TensorSpec):
        return spec
    if spec.shape is None or None in spec.shape:
        raise InvalidArgumentError(
            f"Tracing on shapes needs every size, and {spec} leaves sizes open."
        )
    device = environment.home(placement.default_device(), spec.dtype)
    return _Placeholder(tensor_type(tuple(spec.shape), spec.dtype, device))


def eval_shape(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of `fn`, where `TensorSpec`s stand for tensors, in and out.

        pg.eval_shape(lambda x: x @ x.T, pg.TensorSpec([1000, 3])).shape  # (1000, 1000)

    Nothing that depends on a spec is computed, and reading or assigning it raises `TracingError`.
    All else runs as usual, so layers build themselves. No tape sees any of it.
    """
    args, kwargs = nest.map_structure(placeholder, (args, kwargs))
    with scope.Changed(interpreters=(_ShapesOnly(),), backward=None):
        result = fn(*args, **kwargs)
    return nest.map_structure(
        lambda y: TensorSpec(y.shape, y.dtype) if isinstance(y, Operand) else y, result
    )
