"""Elementwise ops and casts."""

import math
from functools import reduce
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.table import chosen, op, ops

ops(
    Abs=pg.abs,
    Acos=pg.acos,
    Acosh=pg.acosh,
    Add=pg.add,
    And=pg.logical_and,
    Asin=pg.asin,
    Asinh=pg.asinh,
    Atan=pg.atan,
    Atanh=pg.atanh,
    BitwiseAnd=pg.bitwise.bitwise_and,
    BitwiseNot=pg.bitwise.invert,
    BitwiseOr=pg.bitwise.bitwise_or,
    BitwiseXor=pg.bitwise.bitwise_xor,
    Ceil=pg.math.ceil,
    Cos=pg.cos,
    Cosh=pg.cosh,
    Div=lambda a, b: pg.truncatediv(a, b) if a.dtype.is_integer else a / b,
    Equal=pg.equal,
    Erf=pg.math.erf,
    Exp=pg.exp,
    Expm1=pg.math.expm1,
    Floor=pg.floor,
    Greater=pg.greater,
    GreaterOrEqual=pg.greater_equal,
    IsNaN=lambda x: pg.math.is_nan(computable(x)),
    Less=pg.less,
    LessOrEqual=pg.less_equal,
    Log=pg.math.log,
    Log1p=pg.math.log1p,
    Max=lambda *xs: reduce(pg.maximum, xs),
    Mean=lambda *xs: reduce(pg.add, xs) / len(xs),
    Min=lambda *xs: reduce(pg.minimum, xs),
    Mul=pg.multiply,
    Neg=pg.negative,
    Not=pg.logical_not,
    Or=pg.logical_or,
    Reciprocal=pg.math.reciprocal,
    Round=pg.round,
    Sign=pg.sign,
    Sin=pg.sin,
    Sinh=pg.sinh,
    Sqrt=pg.sqrt,
    Sub=pg.subtract,
    Sum=lambda *xs: reduce(pg.add, xs),
    Tan=pg.tan,
    Where=lambda condition, x, y: pg.where(condition, x, y),
    Xor=pg.math.logical_xor,
)

# The standard's bodies for these overflow in a branch that is not taken, and so in the gradient.
ops(
    Celu=lambda x, *, alpha: pg.where(x > 0, x, _negative_part(x, alpha, alpha)),
    Elu=lambda x, *, alpha: pg.where(x > 0, x, _negative_part(x, alpha)),
    Selu=lambda x, *, alpha, gamma: gamma * pg.where(x > 0, x, _negative_part(x, alpha)),
    Softplus=pg.nn.softplus,
)

ops(
    Gelu=lambda x, *, approximate: pg.nn.gelu(
        x, chosen("approximate", approximate, {"none": False, "tanh": True})
    ),
    HardSigmoid=lambda x, *, alpha, beta: pg.clip_by_value(alpha * x + beta, 0, 1),
    HardSwish=lambda x: x * pg.clip_by_value(x / 6 + 0.5, 0, 1),
    LeakyRelu=lambda x, *, alpha: pg.where(x > 0, x, alpha * x),
    Mish=lambda x: x * pg.tanh(pg.nn.softplus(x)),
    PRelu=lambda x, slope: pg.where(x > 0, x, slope * x),
    Relu=pg.nn.relu,
    Sigmoid=pg.sigmoid,
    Softsign=pg.nn.softsign,
    Tanh=pg.tanh,
    ThresholdedRelu=lambda x, *, alpha: pg.where(x > alpha, x, 0),
)


def _negative_part(x: Tensor, alpha: float, width: float = 1) -> Any:
    return alpha * pg.math.expm1(pg.minimum(x, 0) / width)


def is_float8(dtype: pg.DType) -> bool:
    return dtype in (pg.float8_e4m3fn, pg.float8_e5m2)


def computable(x: Tensor) -> Any:
    """float8 as float32, since it has no arithmetic."""
    return pg.cast(x, pg.float32) if is_float8(x.dtype) else x


def widened(x: Tensor) -> Any:
    """As float32, unless it is float64."""
    return x if x.dtype == pg.float64 else pg.cast(x, pg.float32)


def converted(x: Tensor, dtype: pg.DType, saturate: int = 1) -> Any:
    if x.dtype == dtype:
        return x
    if pg.string in (x.dtype, dtype):
        raise pg.errors.UnimplementedError("Strings cannot be cast.")
    if saturate and is_float8(dtype):
        x = pg.clip_by_value(widened(x), dtype.min, dtype.max)
    return pg.cast(x, dtype)


# The rounding mode is only for FLOAT8E8M0, which plugrad lacks.
ops(
    BitCast=lambda x, *, to: _bit_cast(x, dtype_of(to)),
    Cast=lambda x, *, to, saturate=1, round_mode="": converted(x, dtype_of(to), saturate),
    CastLike=lambda x, like, *, saturate=1, round_mode="": converted(x, like.dtype, saturate),
)


def _bit_cast(x: Tensor, dtype: pg.DType) -> Any:
    bits = pg.bitcast(
        pg.cast(x, pg.uint8) if x.dtype.is_bool else x, pg.uint8 if dtype.is_bool else dtype
    )
    return pg.cast(bits, dtype)


@op("Clip", frozen="low high")
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Any:
    x = x if low is None else pg.maximum(x, low)
    return x if high is None else pg.minimum(x, high)


@op("Pow", frozen="exponent")
def _pow(x: Tensor, exponent: Tensor) -> Any:
    if x.dtype == exponent.dtype or (x.dtype.is_integer and exponent.dtype.is_integer):
        return x ** pg.cast(exponent, x.dtype)
    wide = pg.float64 if x.dtype.is_integer or x.dtype == pg.float64 else pg.float32
    return pg.cast(pg.cast(x, wide) ** pg.cast(exponent, wide), x.dtype)


@op("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int) -> Any:
    return pg.truncatemod(a, b) if fmod else a % b


@op("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Any:
    x = computable(x)
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@op("BitShift")
def _bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Any:
    shift = chosen("direction", direction, {"LEFT": Tensor.__lshift__, "RIGHT": Tensor.__rshift__})
    width = 8 * x.dtype.size
    emptied = shift(shift(x, width - 1), 1)
    return pg.where((count >= 0) & (count < width), shift(x, count), emptied)
