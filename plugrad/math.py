"""Elementwise functions, reductions and scans. An `axis` is one axis, several, or None for all."""

# mypy: disable-error-code="no-any-return"
from typing import Any, Protocol

from plugrad._arrays import listed, stop_gradient, where
from plugrad._creation import at_least_float32, cast
from plugrad._scaling import centered, peak_of, root, scale_for
from plugrad._sorting import top_k
from plugrad_core import conversion, dispatch, dtypes
from plugrad_core.errors import ArgumentTypeError
from plugrad_core.raw import raw_ops as raw
from plugrad_core.tensor import Tensor, true_divide
from plugrad_ops import plugin as _built_in

__all__ = [
    "abs",
    "acos",
    "add",
    "add_n",
    "argmax",
    "argmin",
    "asin",
    "atan",
    "atan2",
    "ceil",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "is_finite",
    "is_inf",
    "is_nan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "pow",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "top_k",
    "truediv",
    "unsorted_segment_sum",
]


class _Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor: ...


_DOCS = {op.name: op.doc for op in _built_in.plugrad_ops()}


def _named(function: Any, public: str, op: str) -> Any:
    function.__name__ = function.__qualname__ = public
    function.__doc__ = _DOCS[op]
    return function


def _unary(public: str, op: str) -> _Unary:
    def function(x: Any, name: str | None = None) -> Tensor:
        return dispatch.unary(op, x)

    return _named(function, public, op)


def _binary(public: str, op: str) -> _Binary:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return dispatch.binary(op, x, y)

    return _named(function, public, op)


def _reduction(public: str, op: str) -> _Reduction:
    def function(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        if axis is None and not keepdims:
            return dispatch.unary(op, input_tensor)
        return dispatch.apply(op, (input_tensor,), {"axis": axis, "keep_dims": bool(keepdims)})

    return _named(function, public, op)


abs = _unary("abs", "Abs")
acos = _unary("acos", "Acos")
asin = _unary("asin", "Asin")
atan = _unary("atan", "Atan")
ceil = _unary("ceil", "Ceil")
cos = _unary("cos", "Cos")
cosh = _unary("cosh", "Cosh")
erf = _unary("erf", "Erf")
erfc = _unary("erfc", "Erfc")
exp = _unary("exp", "Exp")
expm1 = _unary("expm1", "Expm1")
floor = _unary("floor", "Floor")
is_finite = _unary("is_finite", "IsFinite")
is_inf = _unary("is_inf", "IsInf")
is_nan = _unary("is_nan", "IsNan")
log = _unary("log", "Log")
log1p = _unary("log1p", "Log1p")
logical_not = _unary("logical_not", "LogicalNot")
negative = _unary("negative", "Neg")
reciprocal = _unary("reciprocal", "Reciprocal")
rsqrt = _unary("rsqrt", "Rsqrt")
sigmoid = _unary("sigmoid", "Sigmoid")
sign = _unary("sign", "Sign")
sin = _unary("sin", "Sin")
sinh = _unary("sinh", "Sinh")
sqrt = _unary("sqrt", "Sqrt")
square = _unary("square", "Square")
tan = _unary("tan", "Tan")
tanh = _unary("tanh", "Tanh")

add = _binary("add", "AddV2")
equal = _binary("equal", "Equal")
floordiv = _binary("floordiv", "FloorDiv")
floormod = _binary("floormod", "FloorMod")
greater = _binary("greater", "Greater")
greater_equal = _binary("greater_equal", "GreaterEqual")
less = _binary("less", "Less")
less_equal = _binary("less_equal", "LessEqual")
logical_and = _binary("logical_and", "LogicalAnd")
logical_or = _binary("logical_or", "LogicalOr")
logical_xor = _binary("logical_xor", "LogicalXor")
maximum = _binary("maximum", "Maximum")
minimum = _binary("minimum", "Minimum")
mod = _binary("mod", "FloorMod")
multiply = _binary("multiply", "Mul")
not_equal = _binary("not_equal", "NotEqual")
pow = _binary("pow", "Pow")
squared_difference = _binary("squared_difference", "SquaredDifference")
subtract = _binary("subtract", "Sub")

reduce_all = _reduction("reduce_all", "All")
reduce_any = _reduction("reduce_any", "Any")
reduce_max = _reduction("reduce_max", "Max")
reduce_mean = _reduction("reduce_mean", "Mean")
reduce_min = _reduction("reduce_min", "Min")
reduce_prod = _reduction("reduce_prod", "Prod")
reduce_sum = _reduction("reduce_sum", "Sum")


def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y. Integers become floats first: int32 and int64 become float64."""
    return true_divide(x, y)


truediv = divide


def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Like `divide`, and 0 where `y` is 0."""
    x, y = conversion.operand_pair("DivNoNan", x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        return true_divide(where(y == 0, 0, x), where(y == 0, 1, y))
    return dispatch.binary("DivNoNan", x, y)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y)."""
    return dispatch.binary("Atan2", y, x)


def round(x: Any, name: str | None = None) -> Tensor:
    """Rounds to the nearest integer, and halves to even."""
    x = conversion.convert(x)
    return x if x.dtype.is_integer else raw.Round(x)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """log(1 + exp(features))."""
    return dispatch.unary("Softplus", features)


def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """exp(logits), scaled to sum to 1 along `axis`, by default the last."""
    return raw.Softmax(logits, axis=-1 if axis is None else axis)


def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return raw.LogSoftmax(logits, axis=-1 if axis is None else axis)


def add_n(inputs: Any, name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return dispatch.apply("AddN", listed(inputs), {})


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = conversion.convert(input_tensor)
    wide = at_least_float32(x)
    peak = reduce_max(stop_gradient(wide), axis, True)
    peak = where(is_finite(peak), peak, 0)
    total = log(reduce_sum(exp(wide - peak), axis, keepdims))
    return cast(total + raw.Reshape(peak, shape=total.shape), x.dtype)


def _scaled_variance(x: Tensor, axis: Any, keepdims: bool, *bounds: float) -> tuple[Tensor, Tensor]:
    """The variance of `x` over a scale that lies within `bounds`, and that scale."""
    if not x.dtype.is_floating:
        raise ArgumentTypeError(f"A variance takes floats, not {x.dtype}. Convert with pg.cast.")
    x = centered(at_least_float32(x), axis)
    scale = scale_for(peak_of(stop_gradient(x), axis), *bounds)
    variance = reduce_mean(square(x / scale), axis, keepdims)
    return variance, raw.Reshape(scale, shape=variance.shape)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean."""
    x = conversion.convert(input_tensor)
    # The result is a square itself, so only the sum on the way to it needs room.
    variance, scale = _scaled_variance(x, axis, keepdims, 1, 2**20)
    return cast(variance * scale * scale, x.dtype)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of `reduce_variance`. Where it is zero, so is its gradient."""
    x = conversion.convert(input_tensor)
    variance, scale = _scaled_variance(x, axis, keepdims)
    return cast(root(variance) * scale, x.dtype)


def argmax(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first maximum along `axis`, by default the first."""
    return raw.ArgMax(input, axis=0 if axis is None else axis, output_type=output_type)


def argmin(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first minimum along `axis`, by default the first."""
    return raw.ArgMin(input, axis=0 if axis is None else axis, output_type=output_type)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums. With `exclusive`, each leaves out its own element."""
    return raw.Cumsum(x, axis=axis, exclusive=exclusive, reverse=reverse)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running products. With `exclusive`, each leaves out its own element."""
    return raw.Cumprod(x, axis=axis, exclusive=exclusive, reverse=reverse)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The sum of the rows of each segment. Rows with a negative id are dropped."""
    return raw.UnsortedSegmentSum(data, segment_ids, num_segments=num_segments)
