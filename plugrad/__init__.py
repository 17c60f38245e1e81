"""A gradient tape in which every op, gradient and device is a plugin.

    import plugrad as pg

    x = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)  # 6.0

Functions have TensorFlow's names and arguments.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from plugrad import errors, linalg, math, nest
from plugrad._arrays import (
    boolean_mask,
    broadcast_to,
    concat,
    expand_dims,
    gather,
    gather_nd,
    identity,
    pad,
    repeat,
    reshape,
    reverse,
    roll,
    split,
    squeeze,
    stack,
    stop_gradient,
    tensor_scatter_nd_add,
    tile,
    transpose,
    unstack,
    where,
)
from plugrad._clipping import clip_by_global_norm, clip_by_norm, clip_by_value
from plugrad._creation import (
    cast,
    constant,
    convert_to_tensor,
    eye,
    fill,
    is_tensor,
    linspace,
    one_hot,
    ones,
    ones_like,
    range,
    rank,
    shape,
    size,
    zeros,
    zeros_like,
)
from plugrad._custom_gradient import custom_gradient, numpy_function
from plugrad._module import Module
from plugrad._registration import RegisterGradient, no_gradient, override_gradients
from plugrad._tape import GradientTape, UnconnectedGradients
from plugrad.linalg import einsum, matmul, norm, tensordot
from plugrad.math import (
    abs,
    acos,
    add,
    add_n,
    argmax,
    argmin,
    asin,
    atan,
    atan2,
    cos,
    cosh,
    cumsum,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    round,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    truediv,
)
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
from plugrad_core.placement import device, devices, synchronize
from plugrad_core.raw import raw_ops
from plugrad_core.shapes import TensorShape
from plugrad_core.tensor import Tensor
from plugrad_core.variable import Variable

if _TYPE_CHECKING:
    from plugrad import extend, image, keras, layers, nn, optimizers, random
    from plugrad.layers._base import Sequential

# Imported at first use, so that `import plugrad` stays quick: name -> module.
_LAZY_NAMES = {
    "Sequential": "layers._base",
    "from_dlpack": "_exchange",
}
_LAZY_MODULES = (
    "experimental",
    "extend",
    "image",
    "keras",
    "layers",
    "nn",
    "optimizers",
    "random",
    "testing",
)

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _LAZY_MODULES:
            return import_module(f"plugrad.{name}")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'plugrad' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"plugrad.{_LAZY_NAMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = "0.1.0"

__all__ = [
    "DType",
    "GradientTape",
    "Module",
    "RegisterGradient",
    "Sequential",
    "Tensor",
    "TensorShape",
    "UnconnectedGradients",
    "Variable",
    "abs",
    "acos",
    "add",
    "add_n",
    "argmax",
    "argmin",
    "as_dtype",
    "asin",
    "atan",
    "atan2",
    "bfloat16",
    "bool",
    "boolean_mask",
    "broadcast_to",
    "cast",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "concat",
    "constant",
    "convert_to_tensor",
    "cos",
    "cosh",
    "cumsum",
    "custom_gradient",
    "device",
    "devices",
    "divide",
    "einsum",
    "equal",
    "errors",
    "exp",
    "expand_dims",
    "extend",
    "eye",
    "fill",
    "float16",
    "float32",
    "float64",
    "floor",
    "gather",
    "gather_nd",
    "greater",
    "greater_equal",
    "identity",
    "image",
    "int32",
    "int64",
    "is_tensor",
    "keras",
    "layers",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "logical_and",
    "logical_not",
    "logical_or",
    "math",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nest",
    "nn",
    "no_gradient",
    "norm",
    "not_equal",
    "numpy_function",
    "one_hot",
    "ones",
    "ones_like",
    "optimizers",
    "override_gradients",
    "pad",
    "pow",
    "random",
    "range",
    "rank",
    "raw_ops",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "repeat",
    "reshape",
    "reverse",
    "roll",
    "round",
    "shape",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "size",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stop_gradient",
    "string",
    "subtract",
    "synchronize",
    "tan",
    "tanh",
    "tensor_scatter_nd_add",
    "tensordot",
    "tile",
    "transpose",
    "truediv",
    "uint8",
    "unstack",
    "where",
    "zeros",
    "zeros_like",
]
