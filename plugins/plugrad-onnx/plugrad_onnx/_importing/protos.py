"""ONNX's messages as arrays, dtypes and Python values."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import plugrad as pg
from plugrad_onnx._importing.table import require


@cache
def dtype_of(code: int) -> pg.DType:
    require(code and code in TensorProto.DataType.values(), f"{code} is no ONNX data type.")
    try:
        return pg.as_dtype(helper.tensor_dtype_to_np_dtype(code))
    except pg.errors.ArgumentTypeError:
        name = TensorProto.DataType.Name(code)
        raise pg.errors.UnimplementedError(f"plugrad has no dtype for ONNX's {name}.") from None


def type_of(value: Any) -> onnx.TypeProto:
    """The type of a tensor, a sequence or an input that is left out."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0] if value else None))
    if value is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype.as_numpy_dtype))
    return helper.make_tensor_type_proto(code, list(value.shape))


def array_of(tensor: TensorProto | onnx.SparseTensorProto) -> Any:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = array_of(tensor.values), array_of(tensor.indices)
        shape = tuple(tensor.dims)
        require(
            ((indices >= 0) & (indices < (shape if indices.ndim > 1 else math.prod(shape)))).all(),
            f"The sparse tensor {tensor.values.name!r} has indices outside its shape {shape}.",
        )
        dense = np.zeros(shape, values.dtype)
        dense.flat[np.ravel_multi_index(indices.T, shape) if indices.ndim > 1 else indices] = values
        return dense
    dtype_of(tensor.data_type)
    require(
        tensor.data_location != TensorProto.EXTERNAL,
        f"The data of {tensor.name!r} is in another file. Load the model by its path.",
    )
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise pg.errors.InvalidArgumentError(
            f"The data of {tensor.name!r} does not fit its shape {tuple(tensor.dims)}: {error}"
        ) from None


def value_of(attribute: AttributeProto) -> Any:
    """Strings are decoded, tensors are arrays, and lists are tuples."""

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(converted, value))
        if isinstance(value, TensorProto | onnx.SparseTensorProto):
            return array_of(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value

    return converted(helper.get_attribute_value(attribute))


def constant_of(attribute: AttributeProto) -> Any:
    """The array of a Constant node."""
    kind = attribute.name.removeprefix("value_").removesuffix("s")
    dtype = {"float": np.float32, "int": np.int64, "string": object}.get(kind)
    return np.asarray(value_of(attribute), dtype)


def sizes_of(tensor_type: Any) -> list[int | str | None] | None:
    """A declared shape: each size is a number, a name or None. None if the rank is open too."""
    if not tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor_type.shape.dim
    ]


def initializers(graph: onnx.GraphProto) -> Iterator[tuple[str, Any]]:
    yield from ((each.name, each) for each in graph.initializer)
    yield from ((each.values.name, each) for each in graph.sparse_initializer)
