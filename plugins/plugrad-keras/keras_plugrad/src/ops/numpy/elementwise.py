"""NumPy's elementwise functions."""

import math
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.backend_utils import vectorize_impl

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor, promote
from keras_plugrad.src.ops.operands import (
    as_bool,
    as_float,
    as_floats,
    as_number,
    as_numbers,
    binary,
    keeping_bools,
    unary,
    widened,
)


def _same_dtype(function: Callable[..., Any]) -> Callable[[Any, Any], pg.Tensor]:
    """A binary function whose result has the dtype of its operands, also for bools."""
    return lambda x1, x2: keeping_bools(function, *promote(x1, x2))


def _bitwise(function: Callable[..., Any]) -> Callable[[Any, Any], pg.Tensor]:
    """`_same_dtype`, with the parameter names that Keras gives these."""
    return lambda x, y: keeping_bools(function, *promote(x, y))


def _shift(function: Callable[..., Any]) -> Callable[[Any, Any], pg.Tensor]:
    return lambda x, y: function(*as_numbers(x, y))


def _as_bools(*values: Any) -> list[pg.Tensor]:
    return [as_bool(x) for x in values]


def _comparable(x1: Any, x2: Any) -> list[pg.Tensor]:
    """Promoted operands. A Python integer that would wrap around widens the other instead."""
    for number, other in ((x1, x2), (x2, x1)):
        if type(number) is int and _within(number, convert_to_tensor(other).dtype) != number:
            return promote(x1, x2, dtype="int64")
    return as_numbers(x1, x2)


def _rounded_once(function: Callable[..., Any], *tensors: pg.Tensor) -> pg.Tensor:
    """A formula of several steps, which takes them in float32 for half precision."""
    return pg.cast(function(*map(widened, tensors)), tensors[0].dtype)


def _formula(function: Callable[[pg.Tensor], Any]) -> Callable[[Any], pg.Tensor]:
    return unary(lambda x: _rounded_once(function, x))


def _is_exact(x: pg.Tensor) -> bool:
    return x.dtype.is_integer or x.dtype.is_bool


def _is_nonnegative(x: pg.Tensor) -> bool:
    return x.dtype.is_unsigned or x.dtype.is_bool


def _bits(x: pg.Tensor) -> pg.Tensor:
    return pg.bitcast(pg.stop_gradient(x), f"int{8 * x.dtype.size}")


arccos = unary(pg.acos)
arccosh = unary(pg.acosh)
arcsin = unary(pg.asin)
arcsinh = unary(pg.asinh)
arctan = unary(pg.atan)
arctanh = unary(pg.atanh)
ceil = unary(pg.math.ceil)
cos = unary(pg.cos)
cosh = unary(pg.cosh)
exp = unary(pg.exp)
exp2 = unary(lambda x: 2.0**x)
expm1 = unary(pg.math.expm1)
floor = unary(pg.floor)
i0 = unary(pg.math.bessel_i0)
log = unary(pg.math.log)
log10 = _formula(lambda x: pg.math.log(x) / math.log(10))
log1p = unary(pg.math.log1p)
log2 = _formula(lambda x: pg.math.log(x) / math.log(2))
reciprocal = unary(pg.math.reciprocal)
sin = unary(pg.sin)
sinh = unary(pg.sinh)
sqrt = unary(pg.sqrt)
tan = unary(pg.tan)
tanh = unary(pg.tanh)

abs = absolute = unary(lambda x: x if _is_nonnegative(x) else pg.abs(x), convert_to_tensor)
conj = conjugate = unary(lambda x: pg.math.conj(x) if x.dtype.is_complex else x, convert_to_tensor)
real = unary(lambda x: pg.math.real(x) if x.dtype.is_complex else x, convert_to_tensor)
imag = unary(lambda x: keeping_bools(pg.math.imag, x), convert_to_tensor)
negative = unary(lambda x: 0 - x if x.dtype.is_unsigned else -x, convert_to_tensor)
sign = unary(
    lambda x: pg.cast(x != 0, x.dtype) if _is_nonnegative(x) else pg.sign(x), convert_to_tensor
)
square = unary(pg.square, as_number)
trunc = unary(
    lambda x: x if _is_exact(x) else pg.where(x < 0, ceil(x), floor(x)), convert_to_tensor
)

isfinite = unary(pg.math.is_finite)
isinf = unary(pg.math.is_inf)
isnan = unary(pg.math.is_nan)
isneginf = unary(lambda x: x == -math.inf)
isposinf = unary(lambda x: x == math.inf)
isreal = unary(lambda x: pg.math.imag(x) == 0)
signbit = unary(lambda x: _bits(x) < 0)

add = _same_dtype(pg.add)
multiply = _same_dtype(pg.multiply)
maximum = _same_dtype(pg.maximum)
minimum = _same_dtype(pg.minimum)
subtract = binary(pg.subtract, promote)
floor_divide = binary(pg.math.floordiv, as_numbers)
mod = binary(pg.math.floormod, as_numbers)
fmod = binary(pg.truncatemod, as_numbers)
power = binary(pg.pow, as_numbers)
divide = true_divide = binary(pg.divide)
divide_no_nan = binary(pg.math.divide_no_nan)
arctan2 = binary(pg.atan2)
logaddexp = binary(pg.raw_ops.LogAddExp)

equal = binary(pg.equal, _comparable)
not_equal = binary(pg.not_equal, _comparable)
greater = binary(pg.greater, _comparable)
greater_equal = binary(pg.greater_equal, _comparable)
less = binary(pg.less, _comparable)
less_equal = binary(pg.less_equal, _comparable)

logical_and = binary(pg.logical_and, _as_bools)
logical_or = binary(pg.logical_or, _as_bools)
logical_xor = binary(pg.math.logical_xor, _as_bools)
logical_not = unary(pg.logical_not, as_bool)

bitwise_and = _bitwise(pg.bitwise.bitwise_and)
bitwise_or = _bitwise(pg.bitwise.bitwise_or)
bitwise_xor = _bitwise(pg.bitwise.bitwise_xor)
bitwise_invert = bitwise_not = unary(
    lambda x: ~x if x.dtype.is_bool else pg.bitwise.invert(x), convert_to_tensor
)
bitwise_left_shift = left_shift = _shift(pg.bitwise.left_shift)
bitwise_right_shift = right_shift = _shift(pg.bitwise.right_shift)


@_formula
def sinc(x: pg.Tensor) -> Any:
    # Near zero the quotient's derivatives cancel, and the series has them.
    is_small = pg.abs(x) < 1e-2
    far = math.pi * pg.where(is_small, 1, x)
    near = pg.square(math.pi * pg.where(is_small, x, 0))
    series = 1 - near / 6 * (1 - near / 20 * (1 - near / 42))
    return pg.where(is_small, series, pg.sin(far) / far)


def logaddexp2(x1: Any, x2: Any) -> pg.Tensor:
    ln2 = math.log(2)
    return _rounded_once(lambda a, b: logaddexp(a * ln2, b * ln2) / ln2, *as_floats(x1, x2))


def heaviside(x1: Any, x2: Any) -> pg.Tensor:
    x, at_zero = as_floats(x1, x2)
    return pg.where(x == 0, at_zero, pg.maximum(pg.sign(x), 0))


def ldexp(x1: Any, x2: Any) -> pg.Tensor:
    x, exponent = as_float(x1), as_number(x2)
    if not exponent.dtype.is_integer:
        raise pg.errors.ArgumentTypeError(
            f"ldexp exponent must be an integer type, not {exponent.dtype.name}."
        )
    wide = widened(x)
    # A power of two can overflow where the product does not, so it is applied in three parts.
    limit = 3 * (math.frexp(wide.dtype.max)[1] - 2)
    total = clip(pg.cast(exponent, wide.dtype), -limit, limit)
    third = pg.round(total / 3)
    return pg.cast(wide * 2.0**third * 2.0**third * 2.0 ** (total - 2 * third), x.dtype)


def nextafter(x1: Any, x2: Any) -> pg.Tensor:
    x, toward = as_floats(x1, x2)
    if x.dtype.size > 2:
        return pg.math.nextafter(x, toward)
    # Floats of one sign are ordered as their bits are.
    start = pg.where(x == 0, pg.bitwise.bitwise_and(_bits(toward), -(2**15)), _bits(x))
    outward = ((toward > x) == (x > 0)) | (x == 0)
    moved = pg.bitcast(pg.where(outward, start + 1, start - 1), x.dtype)
    return pg.where(isnan(x) | isnan(toward), math.nan, pg.where(x == toward, toward, moved))


def gcd(x1: Any, x2: Any) -> pg.Tensor:
    a, b = map(absolute, promote(x1, x2))
    if not a.dtype.is_integer:
        raise pg.errors.InvalidArgumentError(
            f"Arguments to gcd and lcm must be integers, not {a.dtype.name}."
        )

    def step(a: pg.Tensor, b: pg.Tensor) -> tuple[pg.Tensor, pg.Tensor]:
        return pg.where(b == 0, a, b), a % pg.where(b == 0, 1, b)

    start = (a + 0 * b, b + 0 * a)
    return convert_to_tensor(pg.while_loop(lambda _, b: pg.reduce_any(b != 0), step, start)[0])


def lcm(x1: Any, x2: Any) -> pg.Tensor:
    a, b = promote(x1, x2)
    return absolute(a // pg.maximum(gcd(a, b), 1) * b)


def round(x: Any, decimals: int = 0) -> Any:
    x = convert_to_tensor(x)
    if x.dtype.is_complex:
        return pg.complex(round(real(x), decimals), round(imag(x), decimals))
    factor = 10 ** max(decimals, -decimals)
    if _is_exact(x):
        if decimals >= 0:
            return x
        wide = pg.cast(x, pg.int64)
        whole = wide // factor
        goes_up = 2 * (wide % factor) + whole % 2 > factor  # A tie goes to the even multiple.
        return pg.cast(pg.where(goes_up, whole + 1, whole) * factor, x.dtype)
    if decimals > 0:
        return _rounded_once(lambda y: pg.round(y * float(factor)) / float(factor), x)
    if decimals < 0:
        return _rounded_once(lambda y: pg.round(y / float(factor)) * float(factor), x)
    return pg.round(x)


def clip(x: Any, x_min: Any, x_max: Any) -> pg.Tensor:
    x = as_number(x)
    if x_min is not None:
        x = maximum(x, _within(x_min, x.dtype))
    return convert_to_tensor(x) if x_max is None else minimum(x, _within(x_max, x.dtype))


def _within(bound: Any, dtype: pg.DType) -> Any:
    """The bound, or for a Python integer that would wrap around in `dtype`, its nearest value."""
    is_integer = type(bound) is int and dtype.is_integer
    return min(max(bound, int(dtype.min)), int(dtype.max)) if is_integer else bound


def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> pg.Tensor:
    a, b = map(widened, as_floats(x1, x2))
    close = (a == b) | (isfinite(b) & (pg.abs(a - b) <= atol + rtol * pg.abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> pg.Tensor:
    y = convert_to_tensor(x)
    if y.dtype.is_complex:
        re, im = (nan_to_num(part(y), nan, posinf, neginf) for part in (real, imag))
        return pg.complex(re, im)
    if _is_exact(y):
        return y
    largest = float(y.dtype.max)
    for found, value in (
        (isnan(y), nan),
        (isposinf(y), largest if posinf is None else posinf),
        (isneginf(y), -largest if neginf is None else neginf),
    ):
        y = pg.where(found, convert_to_tensor(value, y.dtype.name), y)
    return y


def vectorize(pyfunc: Any, *, excluded: Any = None, signature: str | None = None) -> Any:
    return vectorize_impl(pyfunc, _vmap, excluded=excluded, signature=signature)


def _vmap(function: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
    """`function`, mapped over the first axis of the arguments whose `in_axes` is not None."""

    def mapped(*args: Any) -> Any:
        batched = {i: args[i] for i, axis in enumerate(in_axes) if axis is not None}
        return pg.vectorized_map(
            lambda rows: function(*(rows.get(i, arg) for i, arg in enumerate(args))), batched
        )

    return mapped
