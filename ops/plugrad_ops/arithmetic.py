"""Elementwise arithmetic, rounding, selection and casts."""

from functools import reduce
from typing import Any

import numpy as np

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    broadcast_shapes,
    dtypes,
    errors,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import (
    ANY,
    BUT_STRINGS,
    EVERY_DTYPE,
    INEXACT,
    NUMERIC,
    POSITIVE,
    REAL,
    SIGNED,
    define,
    elementwise,
    real_spec,
    require,
    require_dtype,
)
from plugrad_ops.measures import TOKENS, WIDTH, elements, no_flops
from plugrad_ops.precision import in_float32
from plugrad_ops.tensors import cast

NEGATABLE = (*dtypes.COMPLEX, *SIGNED)


def _select_infer(condition: Spec, t: Spec, e: Spec) -> Spec:
    require_dtype(condition, [dtypes.bool], "the condition")
    return Spec(broadcast_shapes(condition.shape, t.shape, e.shape), t.dtype)


elementwise(
    "SelectV2(condition, t, e): `t` where `condition` holds, else `e`.",
    np.where,
    "condition ? t : e",
    None,
    lambda g, condition: raw.SelectV2(condition, g, 0),
    lambda g, condition: raw.SelectV2(condition, 0, g),
    selects=True,
    dtypes=EVERY_DTYPE,
    own_dtype=["condition"],
    infer=_select_infer,
    samples=lambda s: [
        Sample(s.mask(s.m, s.n), s.values(s.m, s.n), s.values(s.m, s.n)),
        Sample(s.mask(s.m, 1), s.values(s.n), s.values()),
    ],
    primitive=True,
)


def _cast_attrs(x: Spec, DstT: Any) -> dict[str, Any]:
    dtype = dtypes.as_dtype(DstT)
    require_dtype(Spec((), dtype), BUT_STRINGS, "the new dtype")
    if x.dtype.is_complex and dtype.kind not in "bc":
        raise errors.ArgumentTypeError(
            f"a cast to {dtype} would drop the imaginary part. Take pg.math.real or pg.abs first."
        )
    return {"DstT": dtype}


def _cast_gradient(op: Record, g: Tensor) -> Tensor:
    dtype = op.inputs[0].dtype
    return cast(raw.Real(g) if g.dtype.is_complex and not dtype.is_complex else g, dtype)


def _cast_samples(s: Sampler) -> list[Sample]:
    """Each pair may cost a device a build, so the rarer dtypes meet only a few others."""
    common, hubs = (*dtypes.NUMBERS[::-1], dtypes.bool), (dtypes.float32, dtypes.int64)
    if s.dtype.is_complex:
        targets = [*dtypes.COMPLEX, dtypes.bool]
    elif s.dtype in common:
        rare = [dtype for dtype in BUT_STRINGS if dtype not in common and s.dtype in hubs]
        targets = [*sorted(common, key=lambda dtype: dtype is not dtypes.float32), *rare]
    else:
        targets = [*hubs, dtypes.bool]
    # A value outside the range of an integer type has no defined result.
    return [
        Sample(s.values(s.m, s.n, low=0.0 if dtype.is_unsigned else -2.0), DstT=dtype)
        for dtype in targets
    ]


_CAST_TO = {"float32": "int32", "complex64": "complex128", "complex128": "complex64"}
define(
    "Cast(x): `x` as another dtype. Floats become integers by dropping the fraction.",
    attrs={"DstT": REQUIRED},
    attr_docs={"DstT": "DType: that of the result."},
    family="elementwise",
    dtypes=BUT_STRINGS,
    normalize=_cast_attrs,
    infer=lambda x, DstT: Spec(x.shape, DstT),
    numpy=lambda x, DstT: x.astype(DstT.dtype),
    gradient=_cast_gradient,
    samples=_cast_samples,
    traits=["correctly_rounded"],
    primitive=True,
    flops=no_flops,
    sizes={
        "bert": lambda s: Sample(
            s.values(TOKENS, 4 * WIDTH), DstT=_CAST_TO.get(s.dtype.name, "float32")
        )
    },
)

elementwise(
    "AddV2(x, y): x + y.",
    np.add,
    "x + y",
    lambda g: g,
    lambda g: g,
    dtypes=NUMERIC,
    primitive=True,
    traits=["correctly_rounded"],
)
elementwise(
    "Mul(x, y): x * y.",
    np.multiply,
    "x * y",
    lambda g, y: g * y,
    lambda g, x: g * x,
    dtypes=NUMERIC,
    primitive=True,
    traits=["correctly_rounded"],
)
elementwise(
    "Neg(x): -x.",
    np.negative,
    "-x",
    lambda g: -g,
    formula=lambda x: x * -1,
    algebraic=True,
    dtypes=NEGATABLE,
)
elementwise(
    "Sub(x, y): x - y.",
    np.subtract,
    "x - y",
    lambda g: g,
    lambda g: -g,
    formula=lambda x, y: x + y * (int(y.dtype.max) if y.dtype.is_unsigned else -1),
    algebraic=True,
    dtypes=NUMERIC,
    traits=["correctly_rounded"],
)
elementwise(
    "RealDiv(x, y): x / y.",
    np.divide,
    "x / y",
    lambda g, y: g / y,
    lambda g, y, out: -g * (out / y),
    dtypes=INEXACT,
    domain=[ANY, POSITIVE],
    primitive=True,
    traits=["correctly_rounded"],
)
elementwise(
    "DivNoNan(x, y): x / y, and 0 where y is 0.",
    lambda x, y: np.where(y == 0, 0, x / y),
    "y == (T)0 ? (T)0 : x / y",
    lambda g, y: raw.DivNoNan(g, y),
    lambda g, y, out: -g * raw.DivNoNan(out, y),
    formula=lambda x, y: raw.SelectV2(y == 0, 0, x / y),
    algebraic=True,
    dtypes=INEXACT,
    domain=[ANY, POSITIVE],
    traits=["correctly_rounded"],
)
# The rules of Reciprocal, Sqrt and Rsqrt divide with this. As in TensorFlow, an element that the
# target does not use then gets a gradient of 0, even where the derivative is infinite or NaN.
elementwise(
    "Xdivy(x, y): x / y, and 0 where x is 0.",
    lambda x, y: np.where(x == 0, 0, x / y),
    "x == (T)0 ? (T)0 : x / y",
    lambda g, y: raw.Xdivy(g, y),
    lambda g, y, out: raw.Xdivy(-g * out, y),
    formula=lambda x, y: raw.SelectV2(x == 0, 0, x / y),
    algebraic=True,
    dtypes=INEXACT,
    domain=[ANY, POSITIVE],
    traits=["correctly_rounded"],
)


elementwise(
    "Square(x): x * x.",
    np.square,
    "x * x",
    lambda g, x: 2 * (g * x),
    formula=lambda x: x * x,
    algebraic=True,
    dtypes=NUMERIC,
    traits=["correctly_rounded"],
)


def _squared_length(x: Any) -> Any:
    return (x.real**2 + x.imag**2).astype(x.dtype) if x.dtype.kind == "c" else np.square(x)


def _without_imag(g: Tensor) -> Tensor:
    return cast(raw.Real(g), g.dtype) if g.dtype.is_complex else g


elementwise(
    "SquaredDifference(x, y): abs(x - y) ** 2, in the dtype of the inputs.",
    lambda x, y: _squared_length(x - y),
    "(x - y) * (x - y)",
    lambda g, x, y: 2 * _without_imag(g) * (x - y),
    lambda g, x, y: 2 * _without_imag(g) * (y - x),
    formula=in_float32(lambda x, y: raw.Square(x - y)),
    holomorphic=False,
    dtypes=NEGATABLE,
)
elementwise(
    "Reciprocal(x): 1 / x.",
    np.reciprocal,
    "(T)1 / x",
    lambda g, x: raw.Xdivy(raw.Xdivy(-g, x), x),
    formula=lambda x: 1 / x,
    algebraic=True,
    dtypes=INEXACT,
    domain=POSITIVE,
    traits=["correctly_rounded"],
)
elementwise(
    "Sqrt(x): The square root.",
    np.sqrt,
    "sqrt(x)",
    lambda g, out: raw.Xdivy(0.5 * g, out),
    dtypes=INEXACT,
    domain=POSITIVE,
    primitive=True,
    traits=["correctly_rounded"],
)
elementwise(
    "Rsqrt(x): 1 / sqrt(x).",
    lambda x: 1 / np.sqrt(x),
    "(T)1 / sqrt(x)",
    lambda g, x: raw.Xdivy(raw.Xdivy(-0.5 * g, x), raw.Sqrt(x)),
    formula=in_float32(lambda x: 1 / raw.Sqrt(x)),
    algebraic=True,
    dtypes=INEXACT,
    domain=POSITIVE,
)


def _sign_vjp(g: Tensor, x: Tensor) -> Any:
    """A complex number's sign turns with it, and takes no notice of its length."""
    sign = raw.Sign(x)
    return sign * raw.Complex(0, raw.DivNoNan(raw.Imag(g * raw.Conj(sign)), abs(x)))


elementwise(
    "Abs(x): The absolute value. That of a complex number is real.",
    np.absolute,
    {"f": "fabs(x)", "iu": "x < (T)0 ? -x : x"},
    lambda g, x: cast(g, x.dtype) * raw.Sign(x),
    formula=lambda x: raw.SelectV2(x < 0, 0 - x, x + 0),  # Adding 0 clears the sign of -0.0.
    selects=True,
    dtypes=NUMERIC,
    infer=real_spec,
)
elementwise(
    "Sign(x): -1, 0 or 1, and NaN for NaN. For a complex number x / abs(x), and 0 at 0.",
    np.sign,
    "x > (T)0 ? (T)1 : x < (T)0 ? (T)-1 : x + (T)0",
    lambda g, x: _sign_vjp(g, x) if g.dtype.is_complex else raw.ZerosLike(g),
    formula=lambda x: raw.SelectV2(x > 0, 1, raw.SelectV2(x < 0, -1, x)),
    selects=True,
    dtypes=NEGATABLE,
)
elementwise(
    "Maximum(x, y): The larger of the two, and NaN if either is. At a tie the gradient goes to "
    "`x`.",
    np.maximum,
    {"f": "x > y || x != x ? x : y", "iu": "x > y ? x : y"},
    lambda g, x, y: raw.SelectV2(x >= y, g, 0),
    lambda g, x, y: raw.SelectV2(x >= y, 0, g),
    formula=lambda x, y: raw.SelectV2(x < y, y, raw.SelectV2(y == y, x, y)),
    selects=True,
    dtypes=REAL,
)
elementwise(
    "Minimum(x, y): The smaller of the two, and NaN if either is. At a tie the gradient goes to "
    "`x`.",
    np.minimum,
    {"f": "x < y || x != x ? x : y", "iu": "x < y ? x : y"},
    lambda g, x, y: raw.SelectV2(x <= y, g, 0),
    lambda g, x, y: raw.SelectV2(x <= y, 0, g),
    formula=lambda x, y: raw.SelectV2(y < x, y, raw.SelectV2(y == y, x, y)),
    selects=True,
    dtypes=REAL,
)


def _round(x: Tensor) -> Any:
    below = raw.Floor(x)
    odd = below != 2 * raw.Floor(below * 0.5)
    return raw.SelectV2((x - below > 0.5) | ((x - below == 0.5) & odd), raw.Ceil(x), below)


elementwise("Floor(x): Rounds down.", np.floor, "floor(x)", primitive=True)
elementwise("Ceil(x): Rounds up.", np.ceil, "ceil(x)", formula=lambda x: -raw.Floor(-x))
elementwise(
    "Round(x): Rounds to the nearest integer, and halves to even.",
    np.rint,
    "rint(x)",
    formula=in_float32(_round),
)


def _add_n_infer(*inputs: Spec) -> Spec:
    require(len({spec.shape for spec in inputs}) == 1, "it takes one or more tensors of one shape.")
    return inputs[0]


define(
    "AddN(*inputs): The sum of tensors of one shape.",
    family="elementwise",
    dtypes=NUMERIC,
    infer=_add_n_infer,
    decomposition=in_float32(lambda *inputs: reduce(raw.AddV2, inputs)),
    gradient=lambda op, g: (g,) * len(op.inputs),
    samples=lambda s: [Sample(*(s.values(s.m, s.n) for _ in range(count))) for count in (3, 1)],
    flops=lambda call: (len(call.inputs) - 1) * elements(call.outputs[0]),
)
