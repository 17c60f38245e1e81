"""MulNoNan, Xlogy, Xlog1py, LogAddExp and NextAfter."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Sample, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import ANY, INEXACT, POSITIVE, elementwise, require_dtype
from plugrad_ops.precision import in_float32
from plugrad_ops.special import on_host, scipy

elementwise(
    "MulNoNan(x, y): x * y, and 0 where y is 0, even if x is infinite or NaN.",
    lambda x, y: np.where(y == 0, 0, x * y),
    "y == (T)0 ? (T)0 : x * y",
    lambda g, y: raw.MulNoNan(g, y),
    lambda g, x: raw.MulNoNan(x, g),
    formula=lambda x, y: raw.SelectV2(y == 0, 0, x * y),
    dtypes=INEXACT,
    traits=["correctly_rounded"],
)
elementwise(
    "Xlogy(x, y): x * log(y), and 0 where x is 0.",
    lambda x, y: np.where(x == 0, 0, x * np.log(y)),
    "x == (T)0 ? (T)0 : x * log(y)",
    lambda g, y: raw.Xlogy(g, y),
    lambda g, x, y: g * raw.Xdivy(x, y),
    formula=in_float32(lambda x, y: raw.MulNoNan(raw.Log(y), x)),
    dtypes=INEXACT,
    domain=[ANY, POSITIVE],
)
elementwise(
    "Xlog1py(x, y): x * log1p(y), and 0 where x is 0.",
    # NumPy's log1p of a complex number cancels near 0.
    lambda x, y: np.where(x == 0, 0, x * (scipy() if y.dtype.kind == "c" else np).log1p(y)),
    "x == (T)0 ? (T)0 : x * log1p(y)",
    lambda g, y: raw.Xlog1py(g, y),
    lambda g, x, y: g * raw.Xdivy(x, 1 + y),
    formula=in_float32(lambda x, y: raw.MulNoNan(raw.Log1p(y), x)),
    dtypes=INEXACT,
    domain=[ANY, (-0.7, 2.0)],
)


def _difference(x: Tensor, y: Tensor) -> Any:
    """x - y, and 0 for equal infinities."""
    return raw.SelectV2((x == y) & raw.IsInf(x), 0, x - y)


def _log_add_exp_vjp(g: Tensor, x: Tensor, y: Tensor) -> Any:
    """An input of -inf adds nothing, even to another such."""
    return g * raw.SelectV2(x == -math.inf, 0, raw.Sigmoid(_difference(x, y)))


elementwise(
    "LogAddExp(x, y): log(exp(x) + exp(y)), without overflow.",
    np.logaddexp,
    "(x > y ? x : y) + log1p(exp(x == y ? (T)0 : -fabs(x - y)))",
    lambda g, x, y: _log_add_exp_vjp(g, x, y),
    lambda g, x, y: _log_add_exp_vjp(g, y, x),
    formula=in_float32(
        lambda x, y: raw.Maximum(x, y) + raw.Log1p(raw.Exp(-abs(_difference(x, y))))
    ),
)


def _next_attrs(x1: Spec, x2: Spec, T: Any) -> dict[str, Any]:
    """`T` is the inputs' dtype, unless they are widened to compute a reference."""
    dtype = dtypes.as_dtype(T or x1.dtype)
    require_dtype(Spec((), dtype), (dtypes.float32, x1.dtype), "T")
    return {"T": dtype}


on_host(
    "NextAfter(x1, x2): The next value of the dtype `T` after x1, in the direction of x2.",
    lambda x1, x2, T: np.nextafter(x1.astype(T.dtype), x2.astype(T.dtype)),
    lambda op, g: (g, raw.ZerosLike(g)),
    attrs={"T": None},
    attr_docs={"T": "DType: that of the inputs, or float32."},
    normalize=_next_attrs,
    samples=lambda s: [Sample(s.values(s.m, s.n), s.values(s.n), T=s.dtype)],
    reads=(),
    wide=False,
    dtypes=(dtypes.float32, dtypes.float64),
)
