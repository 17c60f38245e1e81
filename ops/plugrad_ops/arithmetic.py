"""Elementwise arithmetic, rounding, selection and casts."""

from functools import reduce
from typing import Any

from plugrad_core.extend import (
    ALL_DTYPES,
    NUMBERS,
    REQUIRED,
    Sample,
    Sampler,
    Spec,
    Tensor,
    broadcast_shapes,
    dtypes,
    literal_value,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import SIGNED, cast, define, elementwise, in_float32, require, require_dtype

ANY, POSITIVE = (-2.0, 2.0), (0.3, 2.5)
CASTABLE = (dtypes.bool, *NUMBERS)


def _select_infer(condition: Spec, t: Spec, e: Spec) -> Spec:
    require_dtype(condition, [dtypes.bool], "the condition")
    return Spec(broadcast_shapes(condition.shape, t.shape, e.shape), t.dtype)


elementwise(
    "SelectV2",
    "condition t e",
    "`t` where `condition` holds, else `e`.",
    None,
    lambda g, condition: raw.SelectV2(condition, g, 0),
    lambda g, condition: raw.SelectV2(condition, 0, g),
    exact=True,
    dtypes=ALL_DTYPES,
    own_dtype=["condition"],
    infer=_select_infer,
    samples=lambda s: [
        Sample(s.mask(s.m, s.n), s.values(s.m, s.n), s.values(s.m, s.n)),
        Sample(s.mask(s.m, 1), s.values(s.n), s.values()),
    ],
)


def _cast_attrs(x: Spec, DstT: Any) -> dict[str, Any]:
    require_dtype(Spec((), dtypes.as_dtype(DstT)), CASTABLE, "the new dtype")
    return {"DstT": dtypes.as_dtype(DstT)}


def _cast_samples(s: Sampler) -> list[Sample]:
    # A value outside the range of the integer type has no defined result.
    unsigned = Sample(s.values(s.m, s.n, low=0.0), DstT=dtypes.uint8)
    others = [dtype for dtype in reversed(CASTABLE) if dtype is not dtypes.uint8]
    others.sort(key=lambda dtype: dtype is not dtypes.float32)
    return [*(Sample(s.values(s.m, s.n), DstT=dtype) for dtype in others), unsigned]


define(
    "Cast",
    "x",
    "`x` as another dtype. Floats become integers by dropping the fraction.",
    attrs={"DstT": REQUIRED},
    family="elementwise",
    dtypes=CASTABLE,
    normalize=_cast_attrs,
    infer=lambda x, DstT: Spec(x.shape, DstT),
    gradient=lambda op, g: cast(g, op.inputs[0].dtype),
    samples=_cast_samples,
    primitive=True,
)

elementwise("AddV2", "x y", "x + y.", lambda g: g, lambda g: g, dtypes=NUMBERS)
elementwise("Mul", "x y", "x * y.", lambda g, y: g * y, lambda g, x: g * x, dtypes=NUMBERS)
elementwise("Neg", "x", "-x.", lambda g: -g, formula=lambda x: x * -1, dtypes=SIGNED)
elementwise(
    "Sub",
    "x y",
    "x - y.",
    lambda g: g,
    lambda g: -g,
    formula=lambda x, y: x + y * (255 if y.dtype is dtypes.uint8 else -1),
    dtypes=NUMBERS,
)
elementwise(
    "RealDiv",
    "x y",
    "x / y.",
    lambda g, y: g / y,
    lambda g, y, out: -g * (out / y),
    domain=[ANY, POSITIVE],
)
elementwise(
    "DivNoNan",
    "x y",
    "x / y, and 0 where y is 0.",
    lambda g, y: raw.DivNoNan(g, y),
    lambda g, y, out: -g * raw.DivNoNan(out, y),
    formula=lambda x, y: raw.SelectV2(y == 0, 0, x / y),
    domain=[ANY, POSITIVE],
)
# The rules of Reciprocal, Sqrt and Rsqrt divide with this. As in TensorFlow, an element that the
# target does not use then gets a gradient of 0, even where the slope is infinite or NaN.
elementwise(
    "Xdivy",
    "x y",
    "x / y, and 0 where x is 0.",
    lambda g, y: raw.Xdivy(g, y),
    lambda g, y, out: raw.Xdivy(-g * out, y),
    formula=lambda x, y: raw.SelectV2(x == 0, 0, x / y),
    domain=[ANY, POSITIVE],
)


def _divisor_samples(s: Sampler) -> list[Sample]:
    """Divisors of both signs, and never zero."""
    below = (-2.5, -0.3) if s.dtype is not dtypes.uint8 else POSITIVE
    return [
        Sample(s.values(s.m, s.n), s.values(s.m, s.n, low=0.3, high=2.5)),
        Sample(s.values(s.m, 1), s.values(s.n, low=below[0], high=below[1])),
        Sample(s.values(), s.values(low=0.3, high=2.5)),
    ]


elementwise(
    "FloorDiv",
    "x y",
    "x // y, as in Python. An integer divisor of zero is an error.",
    dtypes=NUMBERS,
    samples=_divisor_samples,
)
elementwise(
    "FloorMod",
    "x y",
    "x % y, with the sign of y. An integer divisor of zero is an error.",
    lambda g: g,
    lambda g, x, y: -g * (x // y),
    dtypes=NUMBERS,
    samples=_divisor_samples,
)


def _pow_base(g: Tensor, x: Tensor, y: Tensor) -> Any:
    power = literal_value(y)
    if power == 2:
        return 2 * (g * x)
    if power is not None:
        return g * (power * x ** (power - 1)) if power else raw.ZerosLike(g)
    # The slope of x ** 0 is 0, and not 0 times infinity, wherever 1 / x overflows.
    flat = (y == 0) & (abs(x) < 4 / float(x.dtype.max))
    return g * _vanishing_product(x ** raw.SelectV2(flat, 1, y - 1), y)


def _vanishing_product(power: Tensor, factor: Tensor) -> Any:
    """A power that goes to 0 outruns a factor that goes to infinity."""
    return power * raw.SelectV2((power == 0) & raw.IsInf(factor), 0, factor)


def _pow_exponent(g: Tensor, x: Tensor, out: Tensor) -> Any:
    """As in TensorFlow, it is 0 where x has no logarithm."""
    positive = x > 0
    logarithm = raw.Log(raw.SelectV2(positive, x, 1))
    return g * _vanishing_product(raw.SelectV2(positive | (out != out), out, 0), logarithm)


elementwise(
    "Pow",
    "x y",
    "x ** y. An integer to a negative power is an error.",
    _pow_base,
    _pow_exponent,
    dtypes=NUMBERS,
    domain=[POSITIVE, (0.0, 2.0)],
)
elementwise(
    "Square", "x", "x * x.", lambda g, x: 2 * (g * x), formula=lambda x: x * x, dtypes=NUMBERS
)
elementwise(
    "SquaredDifference",
    "x y",
    "(x - y) ** 2.",
    lambda g, x, y: 2 * g * (x - y),
    lambda g, x, y: 2 * g * (y - x),
    formula=in_float32(lambda x, y: raw.Square(x - y)),
    dtypes=SIGNED,
)
elementwise(
    "Reciprocal",
    "x",
    "1 / x.",
    lambda g, x: raw.Xdivy(raw.Xdivy(-g, x), x),
    formula=lambda x: 1 / x,
    domain=POSITIVE,
)
elementwise(
    "Sqrt", "x", "The square root.", lambda g, out: raw.Xdivy(0.5 * g, out), domain=POSITIVE
)
elementwise(
    "Rsqrt",
    "x",
    "1 / sqrt(x).",
    lambda g, x: raw.Xdivy(raw.Xdivy(-0.5 * g, x), raw.Sqrt(x)),
    formula=in_float32(lambda x: 1 / raw.Sqrt(x)),
    domain=POSITIVE,
)
elementwise(
    "Abs",
    "x",
    "The absolute value.",
    lambda g, x: g * raw.Sign(x),
    formula=lambda x: raw.SelectV2(x < 0, 0 - x, x + 0),  # Adding 0 clears the sign of -0.0.
    exact=True,
    dtypes=NUMBERS,
)
elementwise(
    "Sign",
    "x",
    "-1, 0 or 1, and NaN for NaN.",
    lambda g: raw.ZerosLike(g),
    formula=lambda x: raw.SelectV2(x > 0, 1, raw.SelectV2(x < 0, -1, x)),
    dtypes=SIGNED,
)
elementwise(
    "Maximum",
    "x y",
    "The larger of the two, and NaN if either is. At a tie the gradient goes to `x`.",
    lambda g, x, y: raw.SelectV2(x >= y, g, 0),
    lambda g, x, y: raw.SelectV2(x >= y, 0, g),
    formula=lambda x, y: raw.SelectV2(x < y, y, raw.SelectV2(y == y, x, y)),
    exact=True,
    dtypes=NUMBERS,
)
elementwise(
    "Minimum",
    "x y",
    "The smaller of the two, and NaN if either is. At a tie the gradient goes to `x`.",
    lambda g, x, y: raw.SelectV2(x <= y, g, 0),
    lambda g, x, y: raw.SelectV2(x <= y, 0, g),
    formula=lambda x, y: raw.SelectV2(y < x, y, raw.SelectV2(y == y, x, y)),
    exact=True,
    dtypes=NUMBERS,
)


def _round(x: Tensor) -> Any:
    below = raw.Floor(x)
    odd = below != 2 * raw.Floor(below * 0.5)
    return raw.SelectV2((x - below > 0.5) | ((x - below == 0.5) & odd), raw.Ceil(x), below)


elementwise("Floor", "x", "Rounds down.")
elementwise("Ceil", "x", "Rounds up.", formula=lambda x: -raw.Floor(-x))
elementwise(
    "Round", "x", "Rounds to the nearest integer, and halves to even.", formula=in_float32(_round)
)


def _add_n_infer(*inputs: Spec) -> Spec:
    require(len({spec.shape for spec in inputs}) == 1, "it takes one or more tensors of one shape.")
    return inputs[0]


define(
    "AddN",
    "*inputs",
    "The sum of tensors of one shape.",
    family="elementwise",
    dtypes=NUMBERS,
    infer=_add_n_infer,
    decomposition=in_float32(lambda *inputs: reduce(raw.AddV2, inputs)),
    gradient=lambda op, g: (g,) * len(op.inputs),
    samples=lambda s: [Sample(*(s.values(s.m, s.n) for _ in range(count))) for count in (3, 1)],
)
