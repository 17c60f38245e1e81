"""Making complex numbers, and taking them apart.

The gradient of a real loss for z = x + iy is dL/dx + i dL/dy, as in TensorFlow and PyTorch.
"""

from typing import Any

import numpy as np

from plugrad_core.extend import Record, Spec, Tensor, broadcast_shapes, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import complex_dtype, define, real_spec


def _joined(real: Any, imag: Any, out: Any = None) -> Any:
    """`real + 1j * imag` would turn an infinite part into NaN, and lose the sign of a zero."""
    if out is None:
        shape = np.broadcast_shapes(real.shape, imag.shape)
        out = np.empty_like(real, np.promote_types(real.dtype, np.complex64), shape=shape)
    out.real, out.imag = real, imag
    return out


def _complex_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor | None]:
    return raw.Real(g) if op.needs[0] else None, raw.Imag(g) if op.needs[1] else None


def _angle_gradient(op: Record, g: Tensor) -> Any:
    """It is 0 at 0, as the gradient of the absolute value is."""
    return raw.DivNoNan(raw.Complex(0, g), raw.Conj(op.inputs[0]))


define(
    "Complex(real, imag): real + imag * 1j.",
    family="elementwise",
    dtypes=[dtypes.float32, dtypes.float64],
    infer=lambda real, imag: Spec(
        broadcast_shapes(real.shape, imag.shape), complex_dtype(real.dtype)
    ),
    numpy=_joined,
    gradient=_complex_gradient,
    on_host=True,
)


def _of_complex(heading: str, **fields: Any) -> None:
    define(heading, family="elementwise", dtypes=dtypes.COMPLEX, **fields)


_of_complex(
    "Real(input): The real part.",
    infer=real_spec,
    numpy=np.real,
    gradient=lambda op, g: raw.Complex(g, 0),
    on_host=True,
)
_of_complex(
    "Imag(input): The imaginary part.",
    infer=real_spec,
    numpy=np.imag,
    gradient=lambda op, g: raw.Complex(0, g),
    on_host=True,
)
_of_complex(
    "Conj(input): The complex conjugate.",
    numpy=np.conjugate,
    decomposition=lambda z: raw.Complex(raw.Real(z), -raw.Imag(z)),
    gradient=lambda op, g: raw.Conj(g),
)
_of_complex(
    "Angle(input): The argument of a complex number, from -pi to pi.",
    infer=real_spec,
    numpy=np.angle,
    decomposition=lambda z: raw.Atan2(raw.Imag(z), raw.Real(z)),
    gradient=_angle_gradient,
    reads=["input"],
)
