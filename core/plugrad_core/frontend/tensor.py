"""`Tensor`, and the Python operators that it shares with `Variable`."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from plugrad_core.engine import dispatch, environment, scope
from plugrad_core.frontend import conversion, dlpack, foreign, indexing, raw
from plugrad_core.host import placement, resolver
from plugrad_core.types import dtypes, locations, transfers
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    PluginError,
    PlugradWarning,
)
from plugrad_core.types.identity import next_id
from plugrad_core.types.ops import Op
from plugrad_core.types.shapes import TensorShape, as_open_sizes, shapes_agree
from plugrad_core.types.values import Source, TensorType, Value, tensor_type

unary: Callable[[str, Any], Tensor] = dispatch.unary
binary: Callable[[str, Any, Any], Tensor] = dispatch.binary
filled: Callable[[int, TensorType], Tensor] = dispatch.filled


def _operator(name: str) -> Callable[[Operand, Any], Tensor]:
    def operator(self: Operand, other: Any) -> Any:
        if type(other) is not Tensor and isinstance(other, foreign.with_own_operators):
            return NotImplemented
        return binary(name, self, other)

    return operator


def _reflected(name: str) -> Callable[[Operand, Any], Tensor]:
    return lambda self, other: binary(name, other, self)


def _on_bits(name: str) -> Callable[[Operand, Any], Tensor]:
    bitwise, logical = _operator(f"Bitwise{name}"), _operator(f"Logical{name}")
    return lambda self, other: (bitwise if self._type.dtype.is_integer else logical)(self, other)


class Operand(Source):
    """What tensors and variables have in common. Each operator dispatches an op by name."""

    __slots__ = ()
    # These make `array * tensor` and `frame * tensor` the tensor's business.
    __array_priority__ = 100
    __pandas_priority__ = 5000

    def _operand(self) -> Tensor:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._type.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._type.shape.num_elements()

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return dispatch.unary("Transpose", self, {"perm": None})  # type: ignore[no-any-return]

    @property
    def mT(self) -> Tensor:
        """Each matrix transposed: the last two axes swapped."""
        if self.ndim < 2:
            raise InvalidArgumentError(f"mT needs at least two axes, unlike shape {self.shape}.")
        *batch, rows, columns = range(self.ndim)
        return dispatch.unary("Transpose", self, {"perm": (*batch, columns, rows)})  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """The name of the device that holds the values."""
        return self._type.device.name

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self._type.shape

    def set_shape(self, shape: Any) -> None:
        """Raise unless this is the shape already. None, for a size or for all, matches any."""
        if shape is None:
            return
        sizes = as_open_sizes(shape, "A size")
        if not shapes_agree(sizes, self.shape):
            raise InvalidArgumentError(
                f"The shape is {self.shape}, not {sizes}. set_shape only checks it: use pg.reshape."
            )

    def numpy(self) -> Any:
        """A copy of the values: an array, or a NumPy scalar if there are no axes."""
        array = self._read(True)
        return np.array(array, order="C") if array.ndim else array[()]

    def to(self, device: str) -> Tensor:
        """The same values on another device. Gradients flow back through the copy."""
        return dispatch.copy(self._operand(), placement.find_device(device))

    def ref(self) -> Reference:
        """A hashable handle, for sets and dict keys: `==` on tensors is elementwise."""
        return Reference(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("A tensor never changes, so NumPy can only have a copy.")
        interpreters = scope.current().interpreters
        if (
            interpreters
            and _in_foreign_product()
            and any(each._follows(self._operand()) for each in interpreters)
        ):
            locations.warn(
                "This `@` is computed by the library of its left operand, through NumPy, so no "
                "gradient passes. Write pg.matmul(left, right).",
                PlugradWarning,
            )
        return np.array(self._read(True), dtype, order="C")

    @property
    def __numpy_dtype__(self) -> np.dtype[Any]:
        """Without it `np.result_type`, and so `jax.numpy.asarray`, stumbles over `dtype`."""
        return self.dtype.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._type.device.dlpack_device or dlpack.HOST_MEMORY

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. It holds a copy unless `copy` is False, since consumers may write."""
        return dlpack.export(self, stream, max_version, dl_device, copy is None or bool(copy))

    def _item(self, as_data: bool, what: str) -> Any:
        if self.shape.num_elements() != 1:
            error = ArgumentTypeError if as_data else InvalidArgumentError
            raise error(
                f"Only a tensor of one element has {what}, and this one has shape {self.shape}. "
                "Index it, or reduce it with reduce_sum, reduce_any or reduce_all."
            )
        return self._read(as_data).item()

    def __bool__(self) -> bool:
        return bool(self._item(False, "a truth value"))

    def _real_item(self, what: str) -> Any:
        if self.dtype.is_complex:
            raise ArgumentTypeError(
                f"As {what}, a {self.dtype} tensor would lose its imaginary part. Use complex(z), "
                "or take pg.math.real or pg.abs first."
            )
        return self._item(True, what)

    def __complex__(self) -> complex:
        return complex(self._item(True, "a complex value"))

    def __float__(self) -> float:
        return float(self._real_item("a float value"))

    def __int__(self) -> int:
        return int(self._real_item("an int value"))

    def __index__(self) -> int:
        if not self.dtype.is_integer or self.shape:
            raise ArgumentTypeError(f"Only an integer scalar is an index, not {self._type.spec}.")
        return int(self)

    def __format__(self, spec: str) -> str:
        if self.shape:
            return format(self._read(False), spec)
        return format(self._read(False).item(), spec)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A scalar tensor has no length and cannot be iterated over.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        slices: list[Tensor] = dispatch.apply("Unpack", (self,), {"num": len(self)})
        return iter(slices)

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.get_item(self._operand(), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentTypeError(
            "A tensor never changes. For a variable, write variable[key].assign(value)."
        )

    def __neg__(self) -> Tensor:
        return unary("Neg", self)

    def __pos__(self) -> Tensor:
        return unary("Identity", self)

    def __abs__(self) -> Tensor:
        return unary("Abs", self)

    def __invert__(self) -> Tensor:
        return unary("Invert" if self._type.dtype.is_integer else "LogicalNot", self)

    __add__, __radd__ = _operator("AddV2"), _reflected("AddV2")
    __sub__, __rsub__ = _operator("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _operator("Mul"), _reflected("Mul")
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _reflected("FloorDiv")
    __mod__, __rmod__ = _operator("FloorMod"), _reflected("FloorMod")
    __pow__, __rpow__ = _operator("Pow"), _reflected("Pow")
    __matmul__, __rmatmul__ = _operator("MatMul"), _reflected("MatMul")
    __and__ = __rand__ = _on_bits("And")
    __or__ = __ror__ = _on_bits("Or")
    __xor__ = __rxor__ = _on_bits("Xor")
    __lshift__, __rlshift__ = _operator("LeftShift"), _reflected("LeftShift")
    __rshift__, __rrshift__ = _operator("RightShift"), _reflected("RightShift")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __truediv__(self, other: Any) -> Tensor:
        if isinstance(other, foreign.with_own_operators):
            return NotImplemented
        return true_divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return true_divide(other, self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return binary("Equal", self, other) if _comparable(self, other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        if not _comparable(self, other):
            return NotImplemented
        return binary("NotEqual", self, other)

    def __hash__(self) -> int:
        raise ArgumentTypeError(
            f"A {type(self).__name__} is unhashable. Use its .ref() as the key."
        )


def _in_foreign_product() -> bool:
    """pandas and SciPy's sparse arrays leave other operators to a tensor, but never `@`."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe(2)), 3)
    return any(frame.f_code.co_name == "__matmul__" for frame, _ in frames)


def _comparable(tensor: Operand, other: object) -> bool:
    if isinstance(other, str | bytes):
        return tensor.dtype is dtypes.string
    if isinstance(other, foreign.with_own_operators):
        return False
    return isinstance(other, int | float | complex | Sequence) or foreign.is_array(other)


def true_divide(x: Any, y: Any) -> Tensor:
    """`x / y`. Integers become floats first."""
    if type(x) is not Tensor or type(y) is not Tensor:
        x, y = conversion.operand_pair("RealDiv", x, y)
    if x._type.dtype.is_integer and x.dtype is y.dtype:
        to = {"DstT": dtypes.float32 if x.dtype.size < 4 else dtypes.float64}
        x, y = dispatch.apply("Cast", (x,), to), dispatch.apply("Cast", (y,), to)
    return binary("RealDiv", x, y)


class Tensor(Operand, Value):
    """An array of values on a device. It never changes. Make one with `constant`."""

    __slots__ = ()
    _convert = staticmethod(conversion.convert)
    _operands = staticmethod(conversion.operands)
    _operand_pair = staticmethod(conversion.operand_pair)
    _scalar = staticmethod(conversion.literal)  # type: ignore[assignment]
    _on = dispatch.copy

    @classmethod
    def _dropped(cls, type_: TensorType, why: str) -> Tensor:
        return Dropped(type_, why)

    def _uncomputed_cast(self, dtype: DType) -> Tensor | None:
        number = conversion.literal_value(self)
        return None if number is None else conversion.literal(number, dtype, self._type.device)

    def _operand(self) -> Tensor:
        return self

    def _as_slice_of(self, variable: Any, key: Any) -> Tensor:
        return self

    def _notify(self, as_data: bool) -> None:
        """Tell the interpreters that the values are about to leave plugrad."""
        active = scope.current()
        for interpreter in active.interpreters:
            interpreter._on_read(self, as_data)
        if as_data and active.backward is not None:
            active.backward.on_escape(self)

    def _read(self, as_data: bool) -> NDArray[Any]:
        self._notify(as_data)
        return transfers.download(self._type.device, self._buffer)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Describes a copy, since consumers may write. Only tensors on a CUDA device have it."""
        device = self._type.device
        # Libraries probe for this attribute, and a probe that fails has read nothing.
        if type(device).cuda_array_interface is not Device.cuda_array_interface:
            self._notify(True)
            if (interface := device.cuda_array_interface(self._buffer)) is not None:
                return interface
        raise AttributeError(
            f"A {self.dtype} tensor on {device} has no __cuda_array_interface__. Use DLPack."
        )

    def __copy__(self) -> Tensor:
        """It never changes, so it is its own copy, and gradients still reach it."""
        return self._operand()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._operand()

    def __reduce__(self) -> tuple[Any, ...]:
        return conversion.restore, (self.__array__(), self.device)

    def __str__(self) -> str:
        values = self._read(False)
        text = f"\n{values}" if values.ndim > 1 else str(values)
        return f"Tensor({text}, shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __repr__(self) -> str:
        """It ends no trace, since libraries put it into errors that their callers then catch."""
        if any(each._is_traced(self) for each in scope.current().interpreters):
            return f"Tensor(<traced>, shape={self.shape}, dtype={self.dtype}, device={self.device})"
        return str(self)


wrap = Tensor._wrap


class Dropped(Tensor):
    """Stands in for a value that a rule does not read. It has a shape and a dtype."""

    __slots__ = ("_why",)

    def __init__(self, type_: TensorType, why: str) -> None:
        self._type, self._id, self._why = type_, next_id(), why

    @property
    def _buffer(self) -> NoReturn:
        raise PluginError(
            f"{self._why}, which the tape did not keep. Add it to the rule's `reads`."
        )

    def _uncomputed_cast(self, dtype: DType) -> Tensor:
        return Dropped(tensor_type(self._type.spec.shape, dtype, self._type.device), self._why)

    def __repr__(self) -> str:
        return f"<dropped {self._type.spec}>"

    __str__ = __repr__


class Reference:
    """A hashable handle on a tensor or a variable, from its `ref()`."""

    __slots__ = ("_target",)

    def __init__(self, target: Operand) -> None:
        self._target = target

    def deref(self) -> Any:
        """The tensor or variable."""
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._target is self._target

    def __hash__(self) -> int:
        return id(self._target)


recent_ops: deque[environment.Edge] = deque(maxlen=1024)
"""The last ops that no tape saw, for `GradientTape.explain`."""

environment.install(resolver, Tensor, recent_ops.append)
Op._call = raw.call
