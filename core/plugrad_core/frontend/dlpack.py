"""DLPack capsules. NumPy makes and reads those of host memory; this adds the floats of
ml_dtypes, and raw ones."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.types import dtypes
from plugrad_core.types.devices import HOST
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, PlugradError

HOST_MEMORY = (1, 0)
CUDA, CUDA_MANAGED = 2, 13
_HOST_KINDS = (1, 3, 11)  # Plain memory, and that which CUDA or ROCm has pinned.
_UNSIGNED, _BFLOAT = 1, 4
_IS_COPIED = 2
_KINDS = {0: "int", _UNSIGNED: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
_SMALL_FLOATS = {
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    15: "float6_e2m3fn",
    16: "float6_e3m2fn",
    17: "float4_e2m1fn",
}
# NumPy passes these as unsigned integers of their size, and the capsule gets the true code.
_CODES = {dtypes.bfloat16: _BFLOAT, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}


class ExchangeError(PlugradError, BufferError):
    """Data cannot be handed over as asked. DLPack's consumers expect a `BufferError` for that."""


class _Header(ctypes.Structure):
    """The start of DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _VersionedHeader(ctypes.Structure):
    """The start of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Header),
    )


# Prototypes of our own: those on `ctypes.pythonapi` are shared with every other library.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule" and type(value).__module__ == "builtins"


class Capsule:
    """An unused capsule, as an object of the protocol. `header` is valid until it is consumed."""

    versioned: _VersionedHeader | None = None

    def __init__(self, capsule: Any) -> None:
        name = _name_of(capsule) if is_capsule(capsule) else None
        if name == b"dltensor":
            self.header = _Header.from_address(_pointer_of(capsule, name))
        elif name == b"dltensor_versioned":
            versioned = _VersionedHeader.from_address(_pointer_of(capsule, name))
            if versioned.major != 1:
                raise ExchangeError(f"plugrad reads DLPack 1, and this is {versioned.major}.")
            self.header, self.versioned = versioned.tensor, versioned
        elif name and name.startswith(b"used_dltensor"):
            raise InvalidArgumentError(
                "A DLPack capsule can be read only once, and this one has been. Export it again."
            )
        else:
            raise ArgumentTypeError(f"Expected a DLPack capsule, not {capsule!r:.60}.")
        self._capsule = capsule

    def dtype(self) -> dtypes.DType:
        """Raises if plugrad has none that fits."""
        header = self.header
        name = _KINDS.get(header.code, f"kind{header.code}_") + str(header.bits)
        name = _SMALL_FLOATS.get(header.code, name)
        name += f"x{header.lanes}" if header.lanes != 1 else ""
        return dtypes.as_dtype("bool" if name == "bool8" else name)

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.header.device_type, self.header.device_id


def export(source: Any, stream: Any, max_version: Any, dl_device: Any, copy: bool) -> Any:
    """The capsule of a tensor or a variable."""
    device, own = source._type.device, source.__dlpack_device__()
    target = own if dl_device is None else tuple(dl_device)
    if source.dtype is dtypes.string:
        raise ExchangeError("DLPack has no strings. Use .numpy().")
    if target not in (own, HOST_MEMORY):
        raise ExchangeError(
            f"A tensor on {device} cannot go to DLPack device {target}. Move it with .to()."
        )
    if target != HOST_MEMORY:
        tensor = source._operand()
        tensor._notify(True)
        try:
            capsule = device.to_dlpack(
                tensor._buffer, stream=stream, max_version=max_version, copy=copy
            )
        except BufferError as error:
            raise ExchangeError(f"{device}: {error}") from error
        return _flagged(capsule, copy)
    if not copy and device.name != HOST:
        raise ExchangeError(
            f"A tensor on {device} reaches the host only as a copy. Leave out copy=False."
        )
    if stream not in (None, -1):
        raise InvalidArgumentError(f"Host memory has no streams, so not {stream!r}.")
    return _flagged(from_host(source._read(True), max_version, copy), copy)


def _flagged(capsule: Any, copied: bool) -> Any:
    """`capsule`, which says whether it holds a copy if its version can."""
    if copied and (versioned := Capsule(capsule).versioned) is not None:
        versioned.flags |= _IS_COPIED
    return capsule


def resolved(source: Any) -> Any:
    """PyTorch negates and conjugates lazily, and exports such a view wrongly or not at all."""
    return source.resolve_neg().resolve_conj() if hasattr(source, "resolve_neg") else source


def is_on_host(source: Any) -> bool:
    return source.__dlpack_device__()[0] in _HOST_KINDS


def from_host(array: NDArray[Any], max_version: tuple[int, int] | None, copy: bool) -> Any:
    """A capsule of `array`, or of a C-ordered copy."""
    dtype = dtypes.as_dtype(array.dtype)
    array = np.array(array, order="C") if copy else array.view()
    if not copy:
        if min(array.strides, default=0) < 0:  # PyTorch would end the process.
            raise ExchangeError(
                "This tensor is a reversed view, which not every library can read in place. "
                "Leave out copy=False."
            )
        if max_version is None or max_version[0] < 1:
            raise ExchangeError(
                "Before version 1, DLPack cannot mark memory read-only. Leave out copy=False."
            )
        array.flags.writeable = False
    if dtype not in _CODES:
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(f"u{dtype.size}").__dlpack__(max_version=max_version)
    Capsule(capsule).header.code = _CODES[dtype]
    return capsule


def to_host(source: Any) -> NDArray[Any]:
    """The values of an object with `__dlpack__`, perhaps in its own memory: copy, do not write."""
    where = {} if is_on_host(source) else {"dl_device": HOST_MEMORY}
    try:
        capsule = Capsule(source.__dlpack__(max_version=(1, 0), **where))
    except TypeError:  # A producer from before version 1 takes neither keyword.
        capsule = Capsule(source.__dlpack__())
    if not is_on_host(capsule):
        raise ExchangeError(
            f"The data is on DLPack device {capsule.__dlpack_device__()}, which no plugrad device "
            "can read (see `plugrad devices`). Move it to the CPU in its own library first."
        )
    if (dtype := capsule.dtype()) not in _CODES:
        return np.from_dlpack(capsule)
    capsule.header.code = _UNSIGNED
    return np.from_dlpack(capsule).view(dtype.dtype)
