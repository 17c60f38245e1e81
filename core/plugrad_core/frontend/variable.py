"""`Variable`: a named place for a tensor that training replaces."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, NoReturn, Self, TypeVar

from numpy.typing import NDArray

from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend import conversion, indexing
from plugrad_core.frontend.tensor import Operand, Tensor, wrap
from plugrad_core.host import placement, registry
from plugrad_core.types import caches, dtypes, identity
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    PluginError,
    PlugradError,
)
from plugrad_core.types.locks import Lock

Result = TypeVar("Result")
_id_of, _lock_of, _value_of = map(attrgetter, ("_id", "_lock", "_value"))


class _InPlaceError(FailedPreconditionError, ArgumentTypeError):
    """A `RuntimeError`, as in TensorFlow, and a `TypeError`, as for any unsupported operator."""


def _refuse(symbol: str, instead: str) -> Any:
    def operator(self: Variable, other: Any) -> NoReturn:
        raise _InPlaceError(
            f"`variable {symbol}= value` would rebind the name to a tensor, which tapes do not "
            f"watch. Use variable.{instead}."
        )

    return operator


class Variable(Operand):
    """A tensor that can be replaced. Tapes watch it by default if it is trainable.

        v = pg.Variable([1.0, 2.0])
        v.assign_add([0.5, 0.5])
        v[0].assign(3.0)

    Its shape, dtype and device are fixed. It lives on the device of the enclosing `device` block,
    else where its initial value is.
    """

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        validate_shape: bool = True,
        *,
        name: str | None = None,
        dtype: Any = None,
        shape: Any = None,
    ) -> None:
        value = conversion.convert(
            initial_value() if callable(initial_value) else initial_value, dtype
        )
        if shape is not None and value.shape != tuple(shape):
            raise InvalidArgumentError(
                f"The initial value has shape {value.shape}, not {tuple(shape)}. "
                "A variable's shape is fixed."
            )
        value = dispatch.copy(value, scope.current().device or value._type.device)
        self._name = name or "Variable"
        self._trainable = trainable is None or bool(trainable)
        self._type = value._type
        self._id = identity.next_id() + identity.VARIABLE
        self._lock = Lock()
        self._swap(value._buffer)
        for interpreter in scope.current().interpreters:
            interpreter._on_variable(self, value)

    @property
    def name(self) -> str:
        """The name given, with TensorFlow's suffix `:0`."""
        return f"{self._name}:0"

    @property
    def trainable(self) -> bool:
        """Whether tapes watch this variable unasked. Changing it drops all traces."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        if self._trainable != bool(value):
            self._trainable = bool(value)
            caches.drop()

    def _swap(self, buffer: Any) -> None:
        # Every value carries the variable's id, so the gradients of all its reads add up.
        self._value = wrap(buffer, self._type, self._id)

    def _operand(self) -> Tensor:
        active = scope.current()
        if active.decomposing and self._trainable and self.dtype.is_differentiable:
            raise PluginError(
                f"The formula of {active.decomposing[-1].op.name} reads the trainable variable "
                f"{self._name!r}, which no gradient would reach. Pass it to the op as an input."
            )
        if not active.only_tapes or active.profiler or registry.current().hooked:
            return self._state_op("ReadVariableOp", self._value)
        for tape in active.interpreters:
            tape._on_access(self)
        return self._value

    def _state_op(self, name: str, value: Tensor) -> Tensor:
        plan = dispatch.find_plan(name, (value,), {"variable": self.ref()}, self._type.device)
        return dispatch.proceed(plan, (value,))[0]

    def _read(self, as_data: bool) -> NDArray[Any]:
        return self._value._read(as_data)

    def read_value(self) -> Tensor:
        """The present value, which later assignments leave alone."""
        return conversion.convert(self)

    value = read_value

    def _assignable(self, value: Any) -> Tensor:
        """`value` as a tensor of this variable's shape, dtype and device."""
        if type(value) is Tensor and value._type is self._type:
            return value
        try:
            tensor = conversion.convert(value, self.dtype, self._type.device)
            if tensor.shape != self.shape:
                raise InvalidArgumentError(f"the value has shape {tensor.shape}, not {self.shape}.")
        except PlugradError as error:
            error.args = (f"Cannot assign to variable {self._name!r}: {error}",)
            raise
        return dispatch.copy(tensor, self._type.device)

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Self:
        """Replace the value with one of the same shape and dtype. No gradient passes through."""
        tensor = self._assignable(value)
        with self._lock:
            active = scope.current()
            if active.interpreters or active.profiler or registry.current().hooked:
                tensor = self._state_op("AssignVariableOp", tensor)
            self._swap(tensor._buffer)
        return self

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Self:
        """Add `delta`, which has the variable's shape."""
        return self._update("AddV2", delta)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Self:
        """Subtract `delta`, which has the variable's shape."""
        return self._update("Sub", delta)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Self:
        """Add `updates` at the coordinates in the last axis of `indices`.

        A vector of indices names rows, here and in the other scatters.
        """
        return self._scatter("TensorScatterAdd", indices, updates)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Self:
        """Subtract `updates` at the coordinates in the last axis of `indices`."""
        return self._scatter("TensorScatterSub", indices, updates)

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Self:
        """Write `updates` at the coordinates in `indices`. Of several for one, the last stays."""
        return self._scatter("TensorScatterUpdate", indices, updates)

    def scatter_nd_max(self, indices: Any, updates: Any, name: str | None = None) -> Self:
        """Raise the elements at the coordinates in `indices` to at least `updates`."""
        return self._scatter("TensorScatterMax", indices, updates)

    def scatter_nd_min(self, indices: Any, updates: Any, name: str | None = None) -> Self:
        """Lower the elements at the coordinates in `indices` to at most `updates`."""
        return self._scatter("TensorScatterMin", indices, updates)

    def _scatter(self, op: str, indices: Any, updates: Any) -> Self:
        with self._lock, scope.Changed(device=self._type.device):
            points = conversion.convert(indices)
            points = points[:, None] if points.ndim == 1 else points
            return self.assign(dispatch.apply(op, (self, points, updates), {}))

    def _update(self, op: str, delta: Any) -> Self:
        delta = self._assignable(delta)
        with self._lock:
            if scope.current().device in (None, self._type.device):
                return self.assign(dispatch.binary(op, self, delta))
            with scope.Changed(device=self._type.device):
                return self.assign(dispatch.binary(op, self, delta))

    def __getitem__(self, key: Any) -> VariableSlice:
        return self._as_slice(indexing.get_item(self._operand(), key), key)

    def _as_slice(self, part: Any, key: Any) -> VariableSlice:
        if type(part) is not Tensor:  # It has no buffer: it stands for a batch, or is being traced.
            return part._as_slice_of(self, key)  # type: ignore[no-any-return]
        sliced = VariableSlice()
        sliced._buffer, sliced._type, sliced._id = part._buffer, part._type, part._id
        sliced._variable, sliced._key, sliced._part = self, key, part
        return sliced

    def _broadcast_to_slice(self, value: Any, shape: tuple[int, ...]) -> Any:
        part = conversion.convert(value, self.dtype)
        sizes = zip(part.shape[::-1], shape[::-1], strict=False)
        if part.ndim > len(shape) or any(n not in (1, size) for n, size in sizes):
            raise InvalidArgumentError(
                f"Cannot assign a value of shape {part.shape} to a slice of shape {shape} of "
                f"variable {self._name!r}."
            )
        return dispatch.apply("BroadcastTo", (part,), {"shape": shape})

    def _assign_elements(self, key: Any, value: Any) -> Self:
        """For a key with arrays. Indexing the elements' numbers tells which of them it means."""
        with self._lock, scope.Changed(device=self._type.device):
            numbers = dispatch.apply("Iota", (), {"size": self.size})
            numbers = dispatch.unary("Reshape", numbers, {"shape": tuple(self.shape)})[key]
            part = self._broadcast_to_slice(value, tuple(numbers.shape))
            flat = dispatch.unary("Reshape", self, {"shape": (self.size,)})
            flat = dispatch.apply("TensorScatterUpdate", (flat, numbers[..., None], part), {})
            return self.assign(dispatch.unary("Reshape", flat, {"shape": tuple(self.shape)}))

    def _assign_slice(self, key: Any, value: Any) -> Self:
        if indexing.has_arrays(key, self._type.device):
            return self._assign_elements(key, value)
        selection = indexing.select(key, self.shape)
        embed = {**selection.attrs, "shape": tuple(self.shape)}
        with self._lock, scope.Changed(device=self._type.device):
            part = self._broadcast_to_slice(value, selection.shape)
            part = dispatch.apply("Reshape", (part,), {"shape": selection.sliced})
            inside = conversion.convert(True, dtypes.bool)
            inside = dispatch.apply("BroadcastTo", (inside,), {"shape": selection.sliced})
            inside, part = (dispatch.apply("StridedSliceGrad", (t,), embed) for t in (inside, part))
            return self.assign(dispatch.apply("SelectV2", (inside, part, self), {}))

    __iadd__ = _refuse("+", "assign_add(value)")
    __isub__ = _refuse("-", "assign_sub(value)")
    __imul__ = _refuse("*", "assign(variable * value)")
    __itruediv__ = _refuse("/", "assign(variable / value)")
    __ifloordiv__ = _refuse("//", "assign(variable // value)")
    __imod__ = _refuse("%", "assign(variable % value)")
    __ipow__ = _refuse("**", "assign(variable ** value)")
    __imatmul__ = _refuse("@", "assign(variable @ value)")

    def __getstate__(self) -> dict[str, Any]:
        own = ("_type", "_id", "_lock")
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy is a new variable, with gradients of its own."""
        vars(self).update(state)
        with placement.device(None):
            Variable.__init__(self, self._value, self._trainable, name=self._name)

    def __repr__(self) -> str:
        values = self._read(False)
        text = f"\n{values}" if values.ndim > 1 else str(values)
        return (
            f"Variable({text}, name={self._name!r}, shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device})"
        )


class VariableSlice(Tensor):
    """`variable[key]`: a tensor, with a method that writes to that part of the variable."""

    __slots__ = ("_key", "_part", "_variable")
    _variable: Variable
    _key: Any
    _part: Tensor  # Kept alive, since forward mode drops a tangent with its tensor.

    def _operand(self) -> Tensor:
        return self._part

    def assign(self, value: Any, name: str | None = None) -> Variable:
        """Replace this part of the variable. `value` is broadcast to it."""
        return self._variable._assign_slice(self._key, value)


def transaction(
    variables: Iterable[Variable],
    work: Callable[[], Result],
    survives: type[BaseException] | tuple[()] = (),
) -> Result:
    """Run `work` while no other thread writes to `variables`, and undo its writes if it raises.

    Errors of the type `survives` undo nothing.

    Ctrl-C can strike between any two lines of Python, but not inside a call of C. So taking the
    locks, undoing and releasing are each one call that runs an iterator which is made beforehand.
    """
    ordered = sorted(variables, key=_id_of)  # One order, so no deadlock.
    locks, held, values = [*map(_lock_of, ordered)], list[bool](), list[Tensor]()
    acquire = map(Lock.acquire, locks)
    undo = map(setattr, ordered, repeat("_value"), values)
    release = map(Lock.release, compress(locks, held))
    try:
        held.extend(acquire)
        values.extend(map(_value_of, ordered))
        return work()
    except survives:
        raise
    except BaseException:
        list(undo)
        raise
    finally:
        list(release)


def assign_together(pairs: Sequence[tuple[Variable, Any]]) -> None:
    """Assign to all of the variables, or to none."""
    transaction([pair[0] for pair in pairs], lambda: [v.assign(value) for v, value in pairs])
