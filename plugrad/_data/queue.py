"""A queue of tensors between threads, with the arguments of `tf.queue`. Gradients stop at it."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad._autodiff import barriers
from plugrad_core.engine import scope
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import locations
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfRangeError,
)
from plugrad_core.types.shapes import TensorShape, as_int, as_ints

_CAUSE = (
    "The path goes through a queue: the value was enqueued at {} and dequeued at {}. Gradients "
    "stop at a queue. Compute with the value itself."
)


class _Element(NamedTuple):
    components: Sequence[Tensor]
    sources: Sequence[int]  # The ids of the tensors that were handed in.
    location: locations.Location


class FIFOQueue:
    """Elements come out in the order in which they went in. Each has one tensor for each dtype.

        queue = pg.queue.FIFOQueue(10, [pg.float32], shapes=[()])
        queue.enqueue([1.5])
        queue.dequeue()

    Enqueuing waits while the queue is full, and dequeuing while it is empty and not closed.

    Args:
        capacity: The most elements that it holds, or -1 for no limit.
        dtypes: Each component's dtype.
        shapes: Each component's shape. `dequeue_many` and `dequeue_up_to` need them.
        names: A name for each component. With these, elements are dicts.
    """

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        self._capacity = as_int(capacity, "capacity")
        if self._capacity < 1 and self._capacity != -1:
            raise InvalidArgumentError(f"capacity is at least 1, or -1 for any, not {capacity}.")
        if shared_name:
            raise InvalidArgumentError("Queues are not shared by name. Share the object itself.")
        self.name = name
        self.dtypes = [as_dtype(dtype) for dtype in _listed(dtypes)]
        self.names = None if names is None else _listed(names)
        self.shapes = None
        if shapes is not None:
            one = not any(isinstance(each, list | tuple) for each in _listed(shapes))
            self.shapes = [TensorShape(as_ints(s, "shapes")) for s in ([shapes] if one else shapes)]
        count = len(self.dtypes)
        if (
            not count
            or (self.shapes is not None and len(self.shapes) != count)
            or (self.names is not None and not len(set(self.names)) == len(self.names) == count)
            or any(size < 0 for shape in self.shapes or () for size in shape)
        ):
            raise InvalidArgumentError(
                "A queue needs at least one dtype, and for each a full shape and a name of its "
                f"own if any are given. Got {self.dtypes}, shapes {shapes} and names {names}."
            )
        self._changed = threading.Condition()
        self._elements: deque[_Element] = deque()
        # The calls that wait, in order: what each has left to put in, and how many each wants.
        self._writers: dict[object, deque[_Element]] = {}
        self._readers: dict[object, int] = {}
        self._closed = False

    def enqueue(self, vals: Any, name: str | None = None) -> None:
        """Add one element: a list with a value for each component, or a dict if they have names."""
        tensors = self._components(vals, 0)
        self._put([_Element(tensors, [each._id for each in tensors], locations.here())])

    def enqueue_many(self, vals: Any, name: str | None = None) -> None:
        """Add the rows of the components as elements."""
        tensors = self._components(vals, 1)
        if len({each.shape[:1] for each in tensors}) > 1 or not tensors[0].ndim:
            raise InvalidArgumentError(
                "enqueue_many needs components whose first axes have one size. The shapes are: "
                f"{', '.join(str(each.shape) for each in tensors)}."
            )
        with scope.unseen(device=None):
            rows = list(zip(*tensors, strict=True)) if len(tensors[0]) else []
        sources, location = [each._id for each in tensors], locations.here()
        self._put([_Element(row, sources, location) for row in rows])

    def dequeue(self, name: str | None = None) -> Any:
        """The oldest element: a tensor, a list if there are several components, or a dict.

        Raises `errors.OutOfRangeError` if the queue is closed and empty.
        """
        (element,) = self._take(1, 1)
        return self._released(element.components, [element])

    def dequeue_many(self, n: int, name: str | None = None) -> Any:
        """The oldest `n` elements, stacked. A closed queue with fewer raises, and keeps them."""
        return self._batch(n, exact=True)

    def dequeue_up_to(self, n: int, name: str | None = None) -> Any:
        """Like `dequeue_many`, but a closed queue gives the elements that it has left."""
        return self._batch(n, exact=False)

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        scope.announce_effect("looks at a queue")
        with self._changed:
            count = len(self._elements)
        return conversion.convert(count)

    def is_closed(self, name: str | None = None) -> Tensor:
        """Whether `close` has been called."""
        scope.announce_effect("looks at a queue")
        return conversion.convert(self._closed)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> None:
        """Refuse new elements. Enqueues that are waiting go on, unless they are cancelled."""
        scope.announce_effect("closes a queue")
        with self._changed:
            self._closed = True
            if cancel_pending_enqueues:
                self._writers.clear()
            self._changed.notify_all()

    def _components(self, vals: Any, batch_axes: int) -> list[Tensor]:
        scope.announce_effect("adds to a queue")
        if self.names is not None:
            if not isinstance(vals, Mapping) or set(vals) != set(self.names):
                raise InvalidArgumentError(f"This queue takes dicts with the keys {self.names}.")
            vals = [vals[name] for name in self.names]
        elif isinstance(vals, Mapping):
            raise ArgumentTypeError("This queue takes lists. For dicts, give it `names`.")
        values = _listed(vals)
        if len(values) != len(self.dtypes):
            raise InvalidArgumentError(
                f"An element of this queue has {len(self.dtypes)} components, and got "
                f"{len(values)}. Pass a list with one value for each dtype."
            )
        tensors = list(map(barriers.admit, values, self.dtypes))
        for index, (tensor, shape) in enumerate(zip(tensors, self.shapes or (), strict=False)):
            if tensor.shape[batch_axes:] != shape:
                raise InvalidArgumentError(
                    f"Component {index} of this queue has shape {shape}, and got "
                    f"{'rows of ' * batch_axes}{tensor.shape[batch_axes:]}."
                )
        return tensors

    def _admit(self) -> None:
        # A reader may want more at once than the queue holds, and must not wait for ever.
        room = max(self._capacity, next(iter(self._readers.values()), 0))
        for waiting in self._writers.values():
            while waiting and (self._capacity < 0 or len(self._elements) < room):
                self._elements.append(waiting.popleft())
        self._changed.notify_all()

    def _put(self, elements: Sequence[_Element]) -> None:
        ticket, waiting = object(), deque(elements)
        with self._changed:
            if self._closed:
                raise FailedPreconditionError(f"Cannot enqueue: {self.name} is closed.")
            self._writers[ticket] = waiting
            try:
                self._admit()
                self._changed.wait_for(lambda: not waiting or ticket not in self._writers)
            finally:
                self._writers.pop(ticket, None)
                self._changed.notify_all()
        if waiting:
            raise FailedPreconditionError(
                f"{self.name} was closed, which cancelled {len(waiting)} of this call's elements."
            )

    def _take(self, count: int, fewest: int) -> list[_Element]:
        scope.announce_effect("takes from a queue")
        ticket = object()

        def ready() -> bool:
            ended = self._closed and not any(self._writers.values())
            return next(iter(self._readers)) is ticket and (len(self._elements) >= count or ended)

        with self._changed:
            self._readers[ticket] = count
            try:
                self._admit()
                self._changed.wait_for(ready)
                if (left := len(self._elements)) < fewest:
                    raise OutOfRangeError(
                        f"{self.name} is closed and has {left} elements left, not {count}."
                    )
                return [self._elements.popleft() for _ in range(min(count, left))]
            finally:
                del self._readers[ticket]
                self._admit()

    def _batch(self, n: int, exact: bool) -> Any:
        count = as_int(n, "n")
        if self.shapes is None or count < 0:
            raise InvalidArgumentError(
                "To dequeue several elements, make the queue with `shapes`, and ask for at least 0."
            )
        if not count:
            specs = zip(self.shapes, self.dtypes, strict=True)
            return self._packed([conversion.convert(np.empty((0, *s), d.dtype)) for s, d in specs])
        elements = self._take(count, count if exact else 1)
        columns = zip(*[element.components for element in elements], strict=True)
        return self._released([barriers.stacked(column) for column in columns], elements)

    def _released(self, tensors: Sequence[Tensor], elements: Sequence[_Element]) -> Any:
        places = elements[0].location, locations.here()
        return self._packed(
            [
                barriers.release(tensor, [e.sources[index] for e in elements], _CAUSE, places)
                for index, tensor in enumerate(tensors)
            ]
        )

    def _packed(self, tensors: list[Tensor]) -> Any:
        if self.names is not None:
            return dict(zip(self.names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
