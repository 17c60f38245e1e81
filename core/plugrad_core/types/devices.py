"""What a backend supplies: devices, and the calls that move data to and from them."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from plugrad_core.types import dtypes
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_core.types.shapes import Spec

HOST = "cpu"


class _FirstCall(threading.local):
    """Whether this thread's ops run only to be traced, so that no build for them would pay.

    Kernels run in contexts of their own, so a context variable would not reach them.
    """

    is_on = False

    @contextmanager
    def __call__(self, is_on: bool) -> Iterator[None]:
        before = self.is_on
        try:
            self.is_on = is_on
            yield
        finally:
            self.is_on = before


class MemoryStats(NamedTuple):
    """The bytes of a device's live buffers: now, and at most since `reset_peak_memory`.

    Idle blocks that an allocator keeps for reuse are not in use.
    """

    in_use: int
    peak: int


@dataclass(frozen=True, kw_only=True)
class Precision:
    """Where a device's float32 arithmetic is less exact than IEEE 754's.

    `plugrad check` holds the device to this. Declaring it changes no result.

    Attributes:
        products: What the factors of matrix products and convolutions may be cut to: `"tf32"`
            has 11 significant bits, and `"bfloat16"` 8. The sums are in float32 all the same.
        division: The largest error of a quotient, in units in the last place.
        sqrt: The same for a square root.
    """

    products: Literal["float32", "tf32", "bfloat16"] = "float32"
    division: float = 0.5
    sqrt: float = 0.5

    def __post_init__(self) -> None:
        if self.products not in ("float32", "tf32", "bfloat16"):
            raise InvalidArgumentError(
                f"Precision: products is 'float32', 'tf32' or 'bfloat16', not {self.products!r}."
            )
        for name, ulps in (("division", self.division), ("sqrt", self.sqrt)):
            if not (isinstance(ulps, int | float) and 0.5 <= ulps <= 16):
                raise InvalidArgumentError(
                    f"Precision: {name} is from 0.5 to 16 units in the last place, not {ulps!r}."
                )


class Device(ABC):
    """One place where ops run. Its kernels come through the `plugrad_kernel` hook.

    A buffer is whatever `upload` returns. The core never looks inside one.
    """

    _first_call = _FirstCall()

    name: str
    """`"backend:N"`, or the backend's bare name if it only ever has one device."""
    hardware: str = "unknown"
    driver: str = "unknown"
    dtypes: Collection[DType] = (dtypes.bool, dtypes.int32, dtypes.float32)
    """What the device can hold: at least these three. Other tensors stay on the host."""
    precision: Precision = Precision()
    """Where its arithmetic is less exact than IEEE 754's, as in `Precision(products="tf32")`."""
    is_gpu: bool = False
    """Whether TensorFlow's name `/GPU:N` may mean this device."""
    fusion_threshold: int = 1 << 15
    """From so many elements on, an eager call of a formula goes to the device's compiler whole."""
    dlpack_device: tuple[int, int] | None = None
    """DLPack's device type and number, if the device has `to_dlpack` and `from_dlpack`.

    With None, other libraries' data comes and goes through `upload` and `download`.
    """

    @property
    def backend(self) -> str:
        """The backend's name: `"opencl"` for `"opencl:1"`."""
        return self.name.partition(":")[0]

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """A buffer with the values of `array`, which its owner may change once this returns."""

    @abstractmethod
    def download(self, buffer: Any) -> NDArray[Any]:
        """The finished values of `buffer`. The caller never writes to the array."""

    def synchronize(self) -> None:  # noqa: B027 - a device with no queue has nothing to wait for
        """Wait for all queued work, and raise any error that it met."""

    def launch(self, kernel: Callable[..., Any], buffers: Sequence[Any]) -> Any:
        """Call a kernel whose result will be checked. Override it to set up what kernels assume."""
        return kernel(*buffers)

    def describe(self, buffer: Any) -> Spec:
        """The shape and dtype of `buffer`, without waiting. Kernels' results are checked by it."""
        return Spec(tuple(buffer.shape), dtypes.as_dtype(buffer.dtype))

    def memory_stats(self) -> MemoryStats | None:
        """The memory in use and its peak, without waiting. None if the device does not count."""
        return None

    def reset_peak_memory(self) -> None:  # noqa: B027 - there is no peak unless memory is counted
        """Make the peak what is in use now."""

    def record_event(self) -> Any:
        """An event that happens when the work queued so far is done, for `elapsed_time`.

        By default this waits, and reads the host's clock. Override both methods, or neither.
        """
        self.synchronize()
        return perf_counter()

    def elapsed_time(self, start: Any, end: Any) -> float:
        """The seconds from one of this device's events to a later one. It waits for `end`."""
        return float(end - start)

    def copy_from_peer(self, peer: "Device", buffer: Any) -> Any:
        """A buffer here with the values of `buffer`, from another device of this backend.

        The copy comes after the work queued on `peer`. By default it goes through the host.
        """
        return self.upload(peer.download(buffer))

    def to_dlpack(
        self, buffer: Any, *, stream: Any, max_version: tuple[int, int] | None, copy: bool
    ) -> Any:
        """A DLPack capsule of `buffer`, or with `copy` of a C-ordered copy, ready for `stream`."""
        raise NotImplementedError(f"{self} sets dlpack_device, so it needs to_dlpack.")

    def from_dlpack(self, source: Any) -> Any:
        """A buffer with a copy of `source`, which its owner may change once this returns."""
        raise NotImplementedError(f"{self} sets dlpack_device, so it needs from_dlpack.")

    def cuda_array_interface(self, buffer: Any) -> dict[str, Any] | None:
        """The CUDA array interface of a copy that lives as long as `buffer`, or None."""
        return None

    def __eq__(self, other: object) -> bool:
        return self.name == other if isinstance(other, str) else self is other

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Device {self.name}>"


@dataclass(frozen=True)
class Backend:
    """A named family of devices.

    `devices` is called once, when they are first asked for: import the library and touch the
    driver there. If it raises, the backend is listed as unavailable, with the error's text.
    """

    name: str
    devices: Callable[[], Sequence[Device]]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w-]+", self.name)):
            raise InvalidArgumentError(
                f"A backend's name has only letters, digits, _ and -, unlike {self.name!r}. "
                "The ':N' belongs to the names of its devices."
            )
