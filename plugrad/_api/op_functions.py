"""The functions of `plugrad.math` that are one op. Each name without an underscore is public."""

from typing import Any as _Any

from plugrad._api.wrappers import binary_function as _binary
from plugrad._api.wrappers import reduction_function as _reduction
from plugrad._api.wrappers import unary_function as _unary
from plugrad_core.frontend import tensor as _tensor

abs = _unary("abs", "Abs")
acos = _unary("acos", "Acos")
acosh = _unary("acosh", "Acosh")
asin = _unary("asin", "Asin")
asinh = _unary("asinh", "Asinh")
atan = _unary("atan", "Atan")
atanh = _unary("atanh", "Atanh")
bessel_i0 = _unary("bessel_i0", "BesselI0")
bessel_i0e = _unary("bessel_i0e", "BesselI0e")
bessel_i1 = _unary("bessel_i1", "BesselI1")
bessel_i1e = _unary("bessel_i1e", "BesselI1e")
ceil = _unary("ceil", "Ceil")
cos = _unary("cos", "Cos")
cosh = _unary("cosh", "Cosh")
digamma = _unary("digamma", "Digamma")
erf = _unary("erf", "Erf")
erfc = _unary("erfc", "Erfc")
erfinv = _unary("erfinv", "Erfinv")
exp = _unary("exp", "Exp")
expm1 = _unary("expm1", "Expm1")
floor = _unary("floor", "Floor")
is_finite = _unary("is_finite", "IsFinite")
is_inf = _unary("is_inf", "IsInf")
is_nan = _unary("is_nan", "IsNan")
lgamma = _unary("lgamma", "Lgamma")
log = _unary("log", "Log")
log1p = _unary("log1p", "Log1p")
logical_not = _unary("logical_not", "LogicalNot")
ndtri = _unary("ndtri", "Ndtri")
negative = _unary("negative", "Neg")
reciprocal = _unary("reciprocal", "Reciprocal")
rint = _unary("rint", "Round")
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
multiply_no_nan = _binary("multiply_no_nan", "MulNoNan")
not_equal = _binary("not_equal", "NotEqual")
pow = _binary("pow", "Pow")
squared_difference = _binary("squared_difference", "SquaredDifference")
subtract = _binary("subtract", "Sub")
xdivy = _binary("xdivy", "Xdivy")
xlog1py = _binary("xlog1py", "Xlog1py")
xlogy = _binary("xlogy", "Xlogy")

reduce_all = _reduction("reduce_all", "All")
reduce_any = _reduction("reduce_any", "Any")
reduce_max = _reduction("reduce_max", "Max")
reduce_mean = _reduction("reduce_mean", "Mean")
reduce_min = _reduction("reduce_min", "Min")
reduce_prod = _reduction("reduce_prod", "Prod")
reduce_sum = _reduction("reduce_sum", "Sum")


def atan2(y: _Any, x: _Any, name: str | None = None) -> _tensor.Tensor:
    """The angle of the point (x, y)."""
    return _tensor.binary("Atan2", y, x)


def nextafter(x1: _Any, x2: _Any, name: str | None = None) -> _tensor.Tensor:
    """The next float32 or float64 after `x1` in the direction of `x2`. It runs on the host."""
    return _tensor.binary("NextAfter", x1, x2)
