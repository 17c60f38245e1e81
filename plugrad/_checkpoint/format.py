"""The file: safetensors, with a version and an index in its metadata."""

import base64
import json
import os
from dataclasses import dataclass, field, fields
from typing import Any, BinaryIO

import numpy as np

from plugrad._checkpoint import atomic
from plugrad_core.extend import dtypes
from plugrad_core.types.errors import InvalidArgumentError, NotFoundError, PlugradError

VERSIONS = ("1", "2")
"""A file has version 2 only if it holds a dtype that version 1 lacks."""
_VERSION_KEY, _INDEX_KEY = "plugrad_checkpoint_version", "plugrad_checkpoint_index"
_LARGEST_HEADER = 100_000_000
_DTYPES = {
    "BOOL": dtypes.bool,
    "U8": dtypes.uint8,
    "I32": dtypes.int32,
    "I64": dtypes.int64,
    "F16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
    "I8": dtypes.int8,
    "I16": dtypes.int16,
    "U16": dtypes.uint16,
    "U32": dtypes.uint32,
    "U64": dtypes.uint64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E5M2": dtypes.float8_e5m2,
}

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading an index raises if it is not as the format says."""


class _NoFileError(NotFoundError, FileNotFoundError):
    """TensorFlow's users catch the first, and Python's the second."""


@dataclass
class Contents:
    """A file's contents. Each field but `arrays` is an entry of the index."""

    arrays: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    optimizers: dict[str, list[str]] = field(default_factory=dict)
    unbuilt: list[str] = field(default_factory=list)
    pipelines: dict[str, str] = field(default_factory=dict)
    random: dict[str, Any] | None = None


def damaged(path: str, error: Exception) -> PlugradError:
    return InvalidArgumentError(
        f"The checkpoint {path} is damaged ({type(error).__name__}: {error}). No variable has "
        "changed. Read another copy."
    )


def save(path: str, contents: Contents) -> None:
    import safetensors.numpy

    index = {name: value for name, value in vars(contents).items() if name != "arrays"}
    index["strings"], tensors = {}, {}
    for key, array in contents.arrays.items():
        if array.dtype == object:  # safetensors has no strings.
            values = [base64.b64encode(item).decode() for item in array.flat]
            index["strings"][key] = {"shape": array.shape, "values": values}
        elif array.dtype.kind == "c":  # Nor has it complex128.
            index.setdefault("complex", []).append(key)
            tensors[key] = np.asarray(array, order="C")[..., None].view(array.real.dtype)
        else:  # safetensors copies the memory as it lies, whatever the strides.
            tensors[key] = np.asarray(array, order="C")
    held = {dtypes.as_dtype(array.dtype) for array in contents.arrays.values()}
    version = "1" if held.issubset(dtypes.ALL_DTYPES) else "2"
    metadata = {_VERSION_KEY: version, _INDEX_KEY: json.dumps(index)}
    # An entry of the header is its key and, for each axis and beyond that, a few numbers.
    size = len(json.dumps([metadata, *tensors])) + sum(99 + 21 * x.ndim for x in tensors.values())
    if size > _LARGEST_HEADER:
        raise InvalidArgumentError(
            f"{path} was not written: its header would take {size:,} bytes, and safetensors "
            f"allows {_LARGEST_HEADER:,}. Strings are kept there. Store a large text as uint8."
        )
    atomic.replace_file(path, safetensors.numpy.save(tensors, metadata))


def _foreign(path: str, why: object) -> PlugradError:
    return InvalidArgumentError(
        f"{path} is truncated, or is no safetensors file ({why}). No variable has changed."
    )


def _read_header(file: BinaryIO, path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tensors' entries, and the metadata of a checkpoint that this plugrad can read."""
    size, start = int.from_bytes(file.read(8), "little"), file.read(2)
    if (
        start not in (b'{"', b"{}", b"{ ", b"{\n")
        or not 2 <= size <= os.fstat(file.fileno()).st_size - 8
    ):
        raise _foreign(path, "it does not start with a whole header")
    try:
        entries = json.loads(start + file.read(size - 2))
        metadata = {
            key: str(text) for key, text in (entries.pop("__metadata__", None) or {}).items()
        }
    except MALFORMED as error:
        raise _foreign(path, error) from None
    if _VERSION_KEY not in metadata:
        raise InvalidArgumentError(
            f"{path} is a safetensors file, but no plugrad checkpoint. Load it with the "
            "safetensors package, and assign its tensors to the variables."
        )
    if metadata[_VERSION_KEY] not in VERSIONS:
        raise InvalidArgumentError(
            f"The checkpoint {path} has format version {metadata[_VERSION_KEY]:.20}, and this "
            f"plugrad reads up to version {VERSIONS[-1]}. Update plugrad."
        )
    return entries, metadata


def load(path: str) -> Contents:
    import safetensors

    try:
        with open(path, "rb") as file:
            entries, metadata = _read_header(file, path)
            # Without the metadata, since older versions of safetensors wrote more than they read.
            header = json.dumps(entries).encode()
            content = b"".join([len(header).to_bytes(8, "little"), header, file.read()])
        tensors = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except FileNotFoundError:
        raise _NoFileError(f"There is no checkpoint at {path}.") from None
    except safetensors.SafetensorError as error:
        raise _foreign(path, error) from None
    try:
        index = json.loads(metadata[_INDEX_KEY])
        arrays = {
            key: np.frombuffer(each["data"], _DTYPES[each["dtype"]].dtype).reshape(each["shape"])
            for key, each in tensors
        }
        for key, each in index["strings"].items():
            values = [base64.b64decode(item, validate=True) for item in each["values"]]
            arrays[key] = np.array(values, object).reshape(each["shape"])
        for key in index.get("complex", ()):
            dtype = {"float32": np.complex64, "float64": np.complex128}[arrays[key].dtype.name]
            arrays[key] = arrays[key].view(dtype).squeeze(-1)
        return Contents(arrays, *[index[entry.name] for entry in fields(Contents)[1:]])
    except MALFORMED as error:
        raise damaged(path, error) from error
