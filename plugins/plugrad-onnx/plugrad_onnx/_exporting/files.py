"""Writes a model so that a reader, or a crash, finds either all of the old or all of the new."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray

LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less some room for the initializers' names.
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 1 << 16  # Bytes. Any system can map such an offset.


def _external(name: str, array: NDArray[Any], file: BinaryIO) -> onnx.TensorProto:
    dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=dtype)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    file.write(
        bytes(-file.tell() % _ALIGNMENT if array.nbytes >= _ALIGNMENT else -file.tell() % 64)
    )
    place = {"location": Path(file.name).name, "offset": file.tell(), "length": array.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return tensor


@contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    with open(path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def written(
    model: onnx.ModelProto, arrays: Mapping[str, NDArray[Any]], path: Path
) -> Iterator[Path]:
    """Gives the block a file with the model and its initializers, which then replaces `path`.

    External data has a new name each time, as the old model needs the old data until then.
    """
    path, mark = Path(os.path.realpath(path)), uuid.uuid4().hex[:16]
    temporary, data = path.with_name(f".{mark}.onnx"), path.with_name(f"{path.name}.{mark}.data")
    path.parent.mkdir(parents=True, exist_ok=True)
    rest, is_complete = dict(arrays), False
    try:
        if model.ByteSize() + sum(x.nbytes for x in arrays.values()) > LARGEST_FILE:
            with _created(data) as file:
                for name, array in arrays.items():
                    if array.nbytes >= _SMALLEST_EXTERNAL and array.dtype != object:
                        model.graph.initializer.append(_external(name, rest.pop(name), file))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in rest.items())
        with _created(temporary) as file:
            file.write(model.SerializeToString())
        is_complete = True
        yield temporary
        with suppress(OSError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except BaseException:
        if not is_complete or temporary.exists():  # Ctrl-C may come just after the replacement.
            for each in (temporary, data):
                each.unlink(missing_ok=True)
        raise
    for other in path.parent.iterdir():
        if other != data and re.fullmatch(
            rf"{re.escape(path.name)}\.[0-9a-f]{{16}}\.data", other.name
        ):
            other.unlink(missing_ok=True)
