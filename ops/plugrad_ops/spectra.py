"""Fourier transforms over the last `rank` axes, and cosine transforms over the last.

With `adjoint`, a Fourier transform is scaled to be the adjoint of its inverse. So the gradient of
each is one call of the opposite transform, with `adjoint` flipped.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad_core.extend import (
    REQUIRED,
    Call,
    Record,
    Sample,
    Spec,
    Tensor,
    as_int,
    dtypes,
    to_tensor,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import complex_dtype, define, parse, require
from plugrad_ops.measures import elements

PARTS = (dtypes.float32, dtypes.float64)
_FOURIER = {
    "rank": "int: how many of the last axes are transformed, at least 1.",
    "adjoint": "bool: it is scaled to be the adjoint of its inverse.",
}
TRANSPOSED_DCT = {1: 1, 2: 3, 3: 2, 4: 4}


def bins_of(length: int) -> int:
    """How many frequencies of a real signal are not the conjugates of others."""
    return length // 2 + 1 if length else 0


def _transform(heading: str, infer: Callable[..., Spec], **fields: Any) -> None:
    """Register a linear op of the last axes. Attributes are flags, or else integers."""
    name, flags = parse(heading)[0], {k for k, v in fields["attrs"].items() if v is False}

    def checked(x: Spec, rank: int = 1, **attrs: Any) -> Spec:
        require(rank >= 1, f"rank must be at least 1, not {rank}.")
        require(len(x.shape) >= rank, f"the input's rank must be at least {rank}.")
        return infer(x, **attrs)

    define(
        heading,
        family="linear",
        normalize=lambda x, **attrs: {
            key: bool(value) if key in flags else as_int(value, key) for key, value in attrs.items()
        },
        infer=checked,
        batch=lambda inputs, batched, **attrs: getattr(raw, name)(*inputs, **attrs),
        on_host=True,
        flops=_fft_flops,
        **fields,
    )


def _fft_flops(call: Call) -> float:
    """By convention 5 n log2(n) for each transform of n complex numbers, and half for real ones."""
    specs = [*call.inputs, *call.outputs]
    signal = next((each for each in specs if not each.dtype.is_complex), specs[0])
    length = math.prod(signal.shape[-call.attrs.get("rank", 1) :])
    return (5 if signal.dtype.is_complex else 2.5) * elements(signal) * math.log2(max(length, 1))


def _opposite(op: Record) -> dict[str, Any]:
    return {"rank": op.attrs["rank"], "adjoint": not op.attrs["adjoint"]}


_transform(
    "ComplexFFT(input): The discrete Fourier transform, or its `inverse`.",
    lambda x, **attrs: x,
    attrs={"rank": 1, "inverse": False, "adjoint": False},
    attr_docs={**_FOURIER, "inverse": "bool: the inverse transform."},
    dtypes=dtypes.COMPLEX,
    gradient=lambda op, g: raw.ComplexFFT(g, inverse=not op.attrs["inverse"], **_opposite(op)),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), rank=2),
        Sample(s.values(s.m, s.n), inverse=True),
    ],
)
_transform(
    "RealFFT(input): The Fourier transform of real numbers, without the conjugate half of the "
    "last axis.",
    lambda x, adjoint: Spec((*x.shape[:-1], bins_of(x.shape[-1])), complex_dtype(x.dtype)),
    attrs={"rank": 1, "adjoint": False},
    attr_docs=_FOURIER,
    dtypes=PARTS,
    gradient=lambda op, g: raw.InverseRealFFT(g, length=op.inputs[0].shape[-1], **_opposite(op)),
    samples=lambda s: [Sample(s.values(s.m, s.n), rank=2), Sample(s.values(s.m, s.n + 1))],
    sizes={"whisper": lambda s: Sample(s.values(3000, 400))},
)


def _inverse_real_infer(x: Spec, length: int, adjoint: bool) -> Spec:
    require(length >= 0, f"length must be at least 0, not {length}.")
    require(x.shape[-1] == bins_of(length), f"{length} samples need {bins_of(length)} frequencies.")
    return Spec((*x.shape[:-1], length), x.dtype.real_dtype)


_transform(
    "InverseRealFFT(input): The inverse of RealFFT, with `length` samples in the last axis.",
    _inverse_real_infer,
    attrs={"length": REQUIRED, "rank": 1, "adjoint": False},
    attr_docs={**_FOURIER, "length": "int: the size of the result's last axis."},
    dtypes=dtypes.COMPLEX,
    gradient=lambda op, g: raw.RealFFT(g, **_opposite(op)),
    samples=lambda s: [
        Sample(s.values(s.m, bins_of(s.n)), length=s.n, rank=2),
        Sample(s.values(s.m, bins_of(s.n + 1)), length=s.n + 1),
    ],
)


def _dct_infer(x: Spec, type: int, orthonormal: bool) -> Spec:
    require(type in TRANSPOSED_DCT, f"type must be 1, 2, 3 or 4, not {type}.")
    require(type > 1 or not orthonormal, "type 1 has no orthonormal form.")
    require(type > 1 or x.shape[-1] > 1, "type 1 needs at least 2 samples.")
    return x


def _term_weights(type: int, like: Tensor) -> Tensor:
    """The unnormalized sums of types 1 and 3 count the terms at their ends half."""
    weights = np.ones(like.shape[-1])
    weights[:1] = 0.5 if type in (1, 3) else 1
    weights[1:][-1:] = 0.5 if type == 1 else 1
    return to_tensor(weights, like.dtype)


def _dct_gradient(op: Record, g: Tensor) -> Any:
    own, orthonormal = op.attrs["type"], op.attrs["orthonormal"]
    other = TRANSPOSED_DCT[own]
    if orthonormal or own == 4:
        return raw.DCT(g, type=other, orthonormal=orthonormal)
    return raw.DCT(g / _term_weights(other, g), type=other) * _term_weights(own, g)


_transform(
    "DCT(input): The discrete cosine transform of `type` 1 to 4.",
    _dct_infer,
    attrs={"type": 2, "orthonormal": False},
    attr_docs={"type": "int: 1 to 4.", "orthonormal": "bool: it is scaled to be orthonormal."},
    dtypes=PARTS,
    gradient=_dct_gradient,
    samples=lambda s: [
        Sample(s.values(s.m, s.n), orthonormal=True),
        Sample(s.values(s.m, s.n + 2), type=1),
        *(Sample(s.values(s.m, s.n), type=each) for each in (2, 3, 4)),
    ],
)
