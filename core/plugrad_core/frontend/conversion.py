"""Turning Python and NumPy values into tensors, by TensorFlow's dtype rules."""

from __future__ import annotations

from collections import UserList, deque
from collections.abc import Sequence, Set
from numbers import Complex, Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.engine import dispatch, environment, scope
from plugrad_core.frontend import dlpack, foreign
from plugrad_core.host import placement
from plugrad_core.types import caches, dtypes, identity, transfers
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType, as_dtype
from plugrad_core.types.errors import (
    ArgumentTypeError,
    DeviceError,
    InvalidArgumentError,
    NotFoundError,
    PluginError,
    PlugradError,
    ResourceExhaustedError,
)
from plugrad_core.types.ops import Op
from plugrad_core.types.shapes import TensorShape
from plugrad_core.types.values import Source, Value, tensor_type

if TYPE_CHECKING:
    from plugrad_core.frontend.tensor import Tensor

_PYTHON_LEAVES = frozenset([bool, int, float, complex, str, bytes])
_SEQUENCES = (list, tuple, range, deque, UserList)
_MOST_LITERALS = 1024
_MOST_AXES = 64  # As in NumPy.

# Python numbers that were operands, as the 2 in `x * 2`. They recur, so each is uploaded once.
_literals: dict[tuple[Any, ...], Tensor] = {}
_literal_values: dict[int, float] = {}


class _IntegerOverflowError(InvalidArgumentError, ArgumentTypeError):
    """The value is out of range, and so no integer dtype fits it."""


def _forget_literals() -> None:
    _literals.clear()
    _literal_values.clear()


caches.on_drop(_forget_literals)


def convert(value: Any, dtype: Any = None, device: Device | None = None) -> Tensor:
    """`value` as a tensor. A tensor or variable must have `dtype` already, and is not moved."""
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(value, Source):
        if wanted is not None and wanted is not value.dtype:
            advice = value.dtype._how_to_get(wanted)
            raise ArgumentTypeError(f"Expected {wanted}, and the tensor is {value.dtype}. {advice}")
        return value if isinstance(value, Value) else dispatch.unary("Identity", value)  # type: ignore[return-value]
    if (own := by_registered_function(value, wanted)) is not None:
        return convert(own, wanted)
    leaves = _leaf_types(value)
    if isinstance(value, _SEQUENCES) and any(map(foreign.converters_for, leaves)):
        value = _with_registered_converted(value, wanted)
        leaves = _leaf_types(value)
    if any(issubclass(leaf, Source) for leaf in leaves):
        return _pack(value, wanted or _first_operand(value).dtype)
    from_python = leaves <= _PYTHON_LEAVES
    if wanted is None and not from_python and leaves & {int, float, complex}:
        wanted = _numpy_dtype_among(value, leaves)
    array, wanted = _to_array(value, wanted, leaves)
    birth = identity.FROM_PYTHON if from_python else identity.FROM_NUMPY
    return _upload(array, wanted, device or placement.default_device(), birth)


def by_registered_function(value: Any, dtype: DType | None = None) -> Source | None:
    """The tensor or variable that a registered conversion function gives for `value`, if any."""
    for function in foreign.converters_for(type(value)):
        result = function(value, dtype=dtype, name=None, as_ref=False)
        if isinstance(result, Source):
            return result
        if result is not NotImplemented:
            raise PluginError(
                f"The conversion function {function!r} for {type(value).__name__} must return a "
                f"tensor, a variable or NotImplemented, not a {type(result).__name__}."
            )
    return None


def _with_registered_converted(value: Any, dtype: DType | None) -> Any:
    if (own := by_registered_function(value, dtype)) is not None:
        return own
    if isinstance(value, _SEQUENCES):
        return [_with_registered_converted(item, dtype) for item in value]
    return value


def dtype_of(value: Any) -> DType:
    """The dtype that a Python or NumPy value has as a tensor."""
    return _to_array(value, None, _leaf_types(value))[1]


def restore(array: NDArray[Any], device: str) -> Tensor:
    """Unpickle a tensor: onto its device if this process has that."""
    try:
        return convert(array, device=placement.find_device(device))
    except (NotFoundError, DeviceError):
        return convert(array)


def _upload(array: NDArray[Any], dtype: DType, device: Device, birth: int) -> Tensor:
    device = environment.home(device, dtype)
    type_ = tensor_type(array.shape, dtype, device)
    wrap: Any = environment.value_class._wrap
    return wrap(transfers.upload(device, array), type_, identity.next_id() + birth)  # type: ignore[no-any-return]


def _leaf_types(value: Any, depth: int = 0) -> set[type]:
    if not isinstance(value, _SEQUENCES):
        return {type(value)}
    if isinstance(value, range):  # It may be far too long to walk.
        return {int}
    if depth == _MOST_AXES:
        raise InvalidArgumentError(
            f"A tensor has at most {_MOST_AXES} axes, and this list is nested deeper than that, "
            "or holds itself."
        )
    types = set(map(type, value))
    if any(issubclass(each, _SEQUENCES) for each in types):
        return set().union(*[_leaf_types(item, depth + 1) for item in value])
    return types


def _is_masked(value: Any) -> bool:
    if isinstance(value, _SEQUENCES):
        return any(map(_is_masked, value))
    return hasattr(value, "filled") and bool(np.ma.is_masked(value))


def _numpy_dtype_among(values: Any, leaves: Set[type]) -> DType | None:
    """Python numbers in a list take the dtype of its NumPy values, if that is of their kind."""

    def found(value: Any) -> set[np.dtype[Any]]:
        if isinstance(value, _SEQUENCES):
            return set().union(*map(found, value))
        return {value.dtype} if isinstance(value, np.ndarray | np.generic) else set()

    numbers = [each for each in found(values) if each.kind in "iufcV"]
    dtype = as_dtype(np.result_type(*numbers)) if numbers else None
    if complex in leaves and not (dtype and dtype.is_complex):
        return dtypes.complex128
    return dtypes.float32 if float in leaves and not (dtype and dtype.kind in "fc") else dtype


def _first_operand(value: Any) -> Any:
    if isinstance(value, _SEQUENCES):
        return next((found for item in value if (found := _first_operand(item)) is not None), None)
    return value if isinstance(value, Source) else None


def _pack(values: Sequence[Any], dtype: DType) -> Tensor:
    """A list that holds tensors is stacked by an op, so that gradients reach them."""
    device = scope.current().device or _first_operand(values)._type.device
    packed: Tensor = dispatch.apply("Pack", [convert(item, dtype, device) for item in values], {})
    return packed


def _as_numpy(value: Any, leaves: Set[type]) -> NDArray[Any]:
    value = dlpack.resolved(value)
    if any(hasattr(leaf, "filled") for leaf in leaves) and _is_masked(value):
        raise InvalidArgumentError("A tensor has no mask. Use the array's `filled` method first.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(
            "A tensor is rectangular, and this list is ragged. Pad its rows to one length."
        ) from error
    except MemoryError as error:
        raise ResourceExhaustedError(
            f"This {type(value).__name__} has too many elements for the host's memory."
        ) from error
    except TypeError:  # A GPU's array, or a dtype that NumPy lacks.
        if isinstance(value, _SEQUENCES):
            return _as_numpy([_as_numpy(item, set()) for item in value], set())
        if not hasattr(value, "__dlpack__"):
            raise
        return dlpack.to_host(value)
    # NumPy turns to floats when neither int64 nor uint64 holds all of some integers.
    if array.dtype.kind == "f" and array.size and all(issubclass(t, Integral) for t in leaves):
        return np.array(value, object)
    return array


def _to_array(value: Any, dtype: DType | None, leaves: Set[type]) -> tuple[NDArray[Any], DType]:
    array, from_python = _as_numpy(value, leaves), leaves <= _PYTHON_LEAVES
    if array.dtype.hasobject:
        array = _unboxed(array, dtype)
    kind = "f" if "float" in array.dtype.name else array.dtype.kind  # ml_dtypes' are of kind "V".
    if kind in "OSUT":
        return _strings(value, dtype), dtypes.string
    if kind not in "biufc":
        raise ArgumentTypeError(f"plugrad has no dtype for {array.dtype} values.")
    if dtype is None and from_python and kind in "iuf":
        whole = kind != "f" or (type(value) is TensorShape and not array.size)
        dtype = dtypes.float32
        if whole:
            dtype = dtypes.int32 if _fits(array, dtypes.int32) else dtypes.int64
    dtype = dtype or as_dtype(array.dtype)
    if array.dtype == dtype.dtype:
        return array, dtype
    if array.size and dtype.kind not in {"f": "fc", "c": "c"}.get(kind, "biufc"):
        what = {"f": "a float", "c": "a complex number"}.get(kind, "a number")
        way = (
            dtypes.complex64._how_to_get(dtype) if kind == "c" else "Convert one side with pg.cast."
        )
        raise ArgumentTypeError(f"Cannot convert {what} to {dtype}: {value!r:.60}. {way}")
    if kind in "iu" and dtype.kind in "biu" and not _fits(array, dtype):
        raise InvalidArgumentError(f"{value!r:.60} does not fit in {dtype}. Use a wider dtype.")
    with np.errstate(all="ignore"):
        return (array if array.size else np.empty(array.shape)).astype(dtype.dtype), dtype


def _unboxed(array: NDArray[Any], dtype: DType | None) -> NDArray[Any]:
    """Numbers that NumPy holds as objects: a table's mixed columns, or ints beyond 64 bits."""
    items = array.ravel().tolist()
    are_numbers = items and all(isinstance(x, Complex | np.bool_) for x in items)
    if dtype is dtypes.string or not are_numbers:
        return array
    if not all(isinstance(x, Real | np.bool_) for x in items):
        return array.astype(np.complex128)
    if (dtype and dtype.kind in "fc") or not all(isinstance(x, Integral | np.bool_) for x in items):
        return array.astype(np.float64)
    try:
        return array.astype(np.uint64 if dtype is dtypes.uint64 else np.int64)
    except OverflowError:
        raise _IntegerOverflowError(
            f"Cannot convert {max(items, key=abs)}: a tensor takes integers of at most 64 bits, "
            "with their sign. Give it a float dtype."
        ) from None


def _fits(array: NDArray[Any], dtype: DType) -> bool:
    if not array.size:
        return True
    low, high = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    return bool(low <= int(array.min()) and int(array.max()) <= high)


def _strings(value: Any, dtype: DType | None) -> NDArray[Any]:
    array = np.array(value, object)
    for index, item in np.ndenumerate(array):
        if not isinstance(item, str | bytes) or dtype not in (None, dtypes.string):
            to = f"a {dtype} tensor" if dtype else "a tensor"
            raise ArgumentTypeError(
                f"Cannot convert {value!r:.60} to {to}: it takes numbers of at most 64 bits, "
                "bools or strings, all of one kind."
            )
        array[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def literal_value(tensor: Tensor) -> float | None:
    """The Python number that an op's input was written as, such as the 2 in `x ** 2`, or None.

    Such an input is a constant to every tape, and asking costs no transfer.
    """
    return _literal_values.get(tensor._id)


def _operand_like(value: Any, like: Tensor, dtype: DType | None) -> Tensor:
    device = scope.current().device or like._type.device
    if dtype is not None and (type(value) is float or type(value) is int):
        return literal(value, dtype, device)
    return convert(value, dtype, device)


def literal(value: float, dtype: DType, device: Device) -> Tensor:
    """A scalar constant that is shared, so it must not be handed to the user."""
    key = (value or repr(value), type(value), dtype.name, id(device))  # -0.0 equals 0.0.
    found = _literals.get(key)
    if found is None:
        if len(_literal_values) >= _MOST_LITERALS:
            _forget_literals()
        array, _ = _to_array(value, dtype, {type(value)})
        found = _literals[key] = _upload(array, dtype, device, identity.LITERAL)
        _literal_values[found._id] = array.item().real if dtype.is_complex else array.item()
    return found


def operand_pair(name: str, a: Any, b: Any) -> Sequence[Tensor]:
    """The inputs of a binary op: a Python or NumPy operand takes the tensor's dtype."""
    try:
        if isinstance(a, Source):
            a = a._operand()
            return a, b._operand() if isinstance(b, Source) else _operand_like(b, a, a._type.dtype)
        if isinstance(b, Source):
            b = b._operand()
            return _operand_like(a, b, b._type.dtype), b
        return _operands((a, b), (True, True))
    except PlugradError as error:
        error.args = (f"{name}: {error}",)
        raise


def operands(op: Op, values: Sequence[Any]) -> Sequence[Tensor]:
    """The inputs of any op, by the same rule."""
    try:
        shared = [op.input_name(index) not in op.own_dtype for index in range(len(values))]
        return _operands(values, shared)
    except PlugradError as error:
        error.args = (f"{op.name}: {error}",)
        raise


def _operands(values: Sequence[Any], shared: Sequence[bool]) -> list[Tensor]:
    found = {i: value._operand() for i, value in enumerate(values) if isinstance(value, Source)}
    anchor = next(iter(found.values()), None)
    leader = next((tensor for i, tensor in found.items() if shared[i]), None)
    if leader is None and any(shared):
        # With no tensor to follow, another library's leads, else an array, else the widest kind.
        def claim(i: int) -> tuple[bool, ...]:
            leaves = _leaf_types(values[i])
            registered = any(map(foreign.converters_for, leaves))
            is_array = not leaves <= _PYTHON_LEAVES
            return shared[i], registered, is_array, complex in leaves, float in leaves

        first = max(range(len(values)), key=claim)
        device = None if anchor is None else scope.current().device or anchor._type.device
        leader = found[first] = convert(values[first], device=device)
    for i, value in enumerate(values):
        if i not in found:
            like = anchor if leader is None else leader
            dtype = leader.dtype if leader is not None and shared[i] else None
            found[i] = convert(value) if like is None else _operand_like(value, like, dtype)
    return [found[i] for i in range(len(values))]
