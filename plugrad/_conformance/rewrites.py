"""Formulas that algebra would simplify, and that a compiler must leave as they are written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad._conformance.declared import precision
from plugrad._conformance.function_check import replay
from plugrad._conformance.layouts import dense
from plugrad._conformance.trial import ConformanceError, read
from plugrad_core.extend import Device, DType, Tensor
from plugrad_core.extend import raw_ops as raw

_SIZE = 256

# x and y are of about 1, t vanishes beside 1, and n is infinite. No product is followed by a sum,
# which a device may fuse.
_Formula = Callable[..., Any]
_FORMULAS: dict[str, _Formula] = {
    "(1 + t) - 1": lambda t, **_: (1 + t) - 1,
    "(t + x) - x": lambda t, x, **_: (t + x) - x,
    "(x + y) + z": lambda x, y, z, **_: (x + y) + z,
    "(x + 0.1) + 0.7": lambda x, **_: (x + 0.1) + 0.7,
    "(x * 0.1) * 0.7": lambda x, **_: (x * 0.1) * 0.7,
    "(x * y) * z": lambda x, y, z, **_: (x * y) * z,
    "log(exp(t))": lambda t, **_: raw.Log(raw.Exp(t)),
    "exp(log(-x))": lambda x, **_: raw.Exp(raw.Log(-x)),
    "sqrt(-x) * sqrt(-x)": lambda x, **_: raw.Sqrt(-x) * raw.Sqrt(-x),
    "exp(1000 * x) * exp(-1000 * x)": lambda x, **_: raw.Exp(1000 * x) * raw.Exp(-1000 * x),
    "n - n": lambda n, **_: n - n,
    "n * 0": lambda n, **_: n * 0,
    "n / n": lambda n, **_: n / n,
}
_QUOTIENTS: dict[str, _Formula] = {
    "x / 3": lambda x, **_: x / 3,
    "(x / y) / z": lambda x, y, z, **_: (x / y) / z,
    "x / (y / z)": lambda x, y, z, **_: x / (y / z),
    "x * (y / z)": lambda x, y, z, **_: x * (y / z),
    "(x * y) / y": lambda x, y, **_: (x * y) / y,
}


def rewrites(device: Device, dtype: DType) -> None:
    """Under `function` each formula gives the very bits that it gives eagerly."""
    formulas = dict(_FORMULAS)
    if precision(device).division == 0.5 or dtype.size == 8:
        formulas |= _QUOTIENTS
    for narrow in (d for d in device.dtypes if d.is_floating and 1 < d.size < dtype.size):
        formulas[f"x cast to {narrow} and back"] = lambda x, narrow=narrow, **_: raw.Cast(
            raw.Cast(x, DstT=narrow), DstT=dtype
        )
    x, y, z = np.random.default_rng(0).uniform(1, 2, (3, _SIZE))
    arrays = {"x": x, "y": y, "z": z, "t": x * 1e-20, "n": x * np.inf}
    inputs = [dense(each.astype(dtype.dtype), device) for each in arrays.values()]

    def compute(*tensors: Tensor) -> list[Tensor]:
        named = dict(zip(arrays, tensors, strict=True))
        return [formula(**named) for formula in formulas.values()]

    pairs = zip(formulas, compute(*inputs), replay(compute, inputs), strict=True)
    changed = [text for text, a, b in pairs if not np.array_equal(read(a), read(b), equal_nan=True)]
    if changed:
        raise ConformanceError(
            f"these give other values under `function` than eagerly: {'; '.join(changed)}. Turn "
            "off the compiler's algebraic simplifier and its fast-math: formulas such as that of "
            "Expm1 rely on each rounding. If you cannot, have the compiler keep whole each op "
            "whose `function` cases fail, and list this case as an expected failure."
        )
