"""The names of the core that `plugrad` exports."""

from plugrad_core.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    float16,
    float32,
    float64,
    int32,
    int64,
    string,
    uint8,
)
from plugrad_core.foreign import register_tensor_conversion_function
from plugrad_core.placement import device, devices, synchronize
from plugrad_core.raw import raw_ops
from plugrad_core.shapes import TensorShape
from plugrad_core.tensor import Tensor
from plugrad_core.variable import Variable

newaxis = None

__all__ = [
    "DType",
    "Tensor",
    "TensorShape",
    "Variable",
    "as_dtype",
    "bfloat16",
    "bool",
    "device",
    "devices",
    "float16",
    "float32",
    "float64",
    "int32",
    "int64",
    "newaxis",
    "raw_ops",
    "register_tensor_conversion_function",
    "string",
    "synchronize",
    "uint8",
]
