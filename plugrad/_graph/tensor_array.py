"""`TensorArray`: a list of tensors that a traced loop can carry."""

from __future__ import annotations

import copy
from itertools import accumulate, pairwise
from typing import Any

from plugrad._graph.kernels import stacked_type, zeros
from plugrad._graph.symbols import is_concrete
from plugrad._graph.tracer import active_tracer
from plugrad_core.extend import DType, Tensor, as_int
from plugrad_core.extend import raw_ops as raw
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand
from plugrad_core.host import placement
from plugrad_core.types import locations
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import InvalidArgumentError, OutOfRangeError, PlugradWarning
from plugrad_core.types.shapes import as_open_sizes, shapes_agree
from plugrad_core.types.values import tensor_type

_EMPTY = "It holds nothing, and `write` returns a new array: `array = array.write(index, value)`."


def is_known(value: Any) -> bool:
    """Whether Python may read `value` here."""
    if not isinstance(value, Operand):
        return True
    tracer = active_tracer()
    return tracer is None or (isinstance(value, Tensor) and tracer.is_static(value))


class TensorArray:
    """Tensors of one dtype, by position. It never changes: use the array that `write` returns.

        squares = pg.TensorArray(pg.float32, size=3)
        for i in range(3):
            squares = squares.write(i, float(i * i))
        squares.stack()  # [0.0, 1.0, 4.0]

    A place that was never written holds zeros.

    Args:
        dynamic_size: A write past the end makes it longer. A loop that does so is not traced.
        infer_shape: All the elements must have the shape of the first.
        element_shape: What is known of that shape. It is needed to read before any write.
        clear_after_read, tensor_array_name, handle, flow, colocate_with_first_write_call:
            TensorFlow's. They change nothing.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        self._dtype, self._grows, self._infers = as_dtype(dtype), bool(dynamic_size), infer_shape
        self._size = as_int(0 if size is None and dynamic_size else size, "A TensorArray's size")
        if self._size < 0:
            raise InvalidArgumentError(f"A TensorArray's size cannot be {self._size}.")
        self._shape = None if element_shape is None else as_open_sizes(element_shape, "A size")
        # One of these holds the elements: by position, or else stacked.
        self._items: dict[int, Tensor] = {}
        self._dense: Tensor | None = None
        self._was_written = False  # To, which has left this array as it was.

    @property
    def dtype(self) -> DType:
        """The elements' dtype."""
        return self._dtype

    @property
    def dynamic_size(self) -> bool:
        """Whether a write past the end makes it longer."""
        return self._grows

    @property
    def element_shape(self) -> tuple[int | None, ...] | None:
        """What is known of the elements' shape."""
        return None if self._shape is None else tuple(self._shape)

    def size(self, name: str | None = None) -> Tensor:
        """The number of places."""
        return conversion.convert(self._size)

    def _holding(self, dense: Tensor | None) -> TensorArray:
        new = copy.copy(self)
        new._items, new._dense, new._was_written = {}, dense, False
        if dense is not None:
            new._size, new._shape = len(dense), tuple(dense.shape[1:])
        return new

    def _stacked(self) -> Tensor | None:
        """None if nothing has been written."""
        return self.stack() if self._items else self._dense

    def _element(self, value: Any, axes: int = 0) -> Tensor:
        tensor = conversion.convert(value, self._dtype)
        if tensor.ndim < axes or not (
            self._shape is None or shapes_agree(self._shape, tensor.shape[axes:])
        ):
            given = f"the rows of {tensor.shape}" if axes else tensor.shape
            raise InvalidArgumentError(
                f"The TensorArray's elements have the shape {self.element_shape}, unlike {given}."
            )
        return tensor

    def _zeros(self, *leading: int) -> Any:
        like = next(iter(self._items.values()), None)
        shape: Any = self._shape if like is None else like.shape
        if shape is None or None in shape:
            if leading != (0,):
                raise InvalidArgumentError(
                    f"This TensorArray has no element_shape. Pass one if it may be empty. {_EMPTY}"
                )
            shape = ()
        if like is None and self._was_written:
            locations.warn(f"This TensorArray gives zeros. {_EMPTY}", PlugradWarning)
        device = placement.default_device() if like is None else like._type.device
        return zeros(tensor_type((*leading, *shape), self._dtype, device))

    def _position(self, index: Any, grows: bool = False) -> int | None:
        """None if only the graph will know it."""
        stands_in = isinstance(index, Tensor) and not is_concrete(index)
        if (stands_in or not is_known(index)) and not grows:
            if index.shape or not index.dtype.is_integer:
                raise InvalidArgumentError(f"An index is an integer, not {index._type.spec}.")
            return None
        position = as_int(index, "A TensorArray's index")
        if position < 0 or (position >= self._size and not grows):
            raise OutOfRangeError(f"Index {position} is outside a TensorArray of {self._size}.")
        return position

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element at `index`."""
        position = self._position(index)
        if position is None:
            return self.gather(index)
        if self._dense is not None:
            return self._dense[position]
        return self._items[position] if position in self._items else self._zeros()

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with `value` at `index`."""
        value, position = self._element(value), self._position(index, self._grows)
        self._was_written = True
        if position is None:
            dense = self._stacked()
            if dense is None:
                dense = zeros(stacked_type(value._type, self._size))
            return self._holding(raw.SetRow(dense, index.to(value.device), value))
        new = self._holding(None)
        new._items = {**self._items} if self._dense is None else dict(enumerate(self._dense))
        new._items[position], new._size = value, max(self._size, position + 1)
        new._shape = tuple(value.shape) if self._infers else self._shape
        return new

    def _all(self) -> list[Tensor]:
        blank: Any = self._zeros() if len(self._items) < self._size else None
        return [self._items.get(index, blank) for index in range(self._size)]

    def stack(self, name: str | None = None) -> Tensor:
        """All the elements, along a new first axis."""
        if self._dense is not None:
            return self._dense
        return raw.Pack(*self._all()) if self._items else self._zeros(self._size)  # type: ignore[no-any-return]

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at `indices`, stacked."""
        dense = self.stack()
        return raw.Gather(dense, conversion.convert(indices).to(dense.device))  # type: ignore[no-any-return]

    def concat(self, name: str | None = None) -> Tensor:
        """All the elements, joined along their first axis."""
        if self._items:
            return raw.ConcatV2(*self._all(), axis=0)  # type: ignore[no-any-return]
        dense = self.stack()
        return raw.Reshape(dense, shape=(dense.shape[:2].num_elements(), *dense.shape[2:]))  # type: ignore[no-any-return]

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with the rows of `value` in its first places."""
        value = self._element(value, axes=1)
        if len(value) == self._size or (self._grows and len(value) > self._size):
            return self._holding(value)
        return self.scatter(range(len(value)), value)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with each row of `value` at its index."""
        value = self._element(value, axes=1)
        if len(indices) != len(value):
            raise InvalidArgumentError(f"There are {len(indices)} indices for {len(value)} rows.")
        array = self
        for index, row in zip(indices, value, strict=True):
            array = array.write(index, row)
        return array

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with `value` cut along its first axis into parts of `lengths`."""
        value = conversion.convert(value, self._dtype)
        ends = [0, *accumulate(as_int(each, "A length") for each in lengths)]
        if ends[-1] != len(value) or ends != sorted(ends):
            raise InvalidArgumentError(f"The lengths do not divide {len(value)} rows.")
        array = self
        for index, (start, end) in enumerate(pairwise(ends)):
            array = array.write(index, value[start:end])
        return array

    def identity(self) -> TensorArray:
        """This array."""
        return self

    def close(self, name: str | None = None) -> None:
        """TensorFlow's. An array's memory goes with its last reference."""

    def __repr__(self) -> str:
        return f"<TensorArray of {self._size} {self._dtype}, element_shape={self.element_shape}>"
