"""Linear quantization, and products of 8-bit integers, which are exact."""

from functools import reduce
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.elementwise import converted
from plugrad_onnx._importing.linalg import matmul
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.shapes import along, sliced
from plugrad_onnx._importing.table import op, require
from plugrad_onnx._importing.windows import conv

_EXACT_TERMS = 2**24 // 255**2  # So many products add up in float32 with no rounding.


def _spread(value: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if value.size == 1 and not block_size:
        return pg.reshape(value, [])
    size = x.shape[as_axis(axis, x.ndim)]
    if block_size:
        return sliced(pg.repeat(value, block_size, axis), axis, slice(size))
    if value.ndim > 1:  # A batch of matrices has one for each.
        return value
    require(len(value) == size, f"{len(value)} scales or zero points do not fit {x.shape}.")
    return along(value, axis, x.ndim)


def _centred(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Any:
    y = pg.cast(x, pg.float32)
    return y if zero is None else y - pg.cast(_spread(zero, x, axis, block_size), pg.float32)


def _quantized(x: Tensor, zero: Any, dtype: pg.DType, saturate: int = 1) -> Any:
    """`x` is already divided by the scale."""
    x = pg.cast(x, pg.float32)
    if dtype.is_integer:
        x = pg.round(x) if zero is None else pg.round(x) + pg.cast(zero, pg.float32)
        return pg.saturate_cast(x, dtype)
    return converted(x if zero is None else x + pg.cast(zero, pg.float32), dtype, saturate)


@op("QuantizeLinear", frozen="scale")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = dtype_of(output_dtype) if output_dtype else pg.uint8 if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    working = working if working.is_floating else pg.float32
    ratio = pg.cast(x, working) / pg.cast(_spread(scale, x, axis, block_size), working)
    zero = zero if zero is None else _spread(zero, x, axis, block_size)
    return _quantized(ratio, zero, dtype, saturate)


@op("DequantizeLinear", frozen="scale")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    factor = pg.cast(_spread(scale, x, axis, block_size), pg.float32)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return pg.cast(_centred(x, zero, axis, block_size) * factor, dtype)


@op("DynamicQuantizeLinear")
def _quantize_dynamically(x: Tensor) -> Any:
    low, high = pg.minimum(pg.reduce_min(x), 0), pg.maximum(pg.reduce_max(x), 0)
    scale = pg.where(high == low, 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, pg.uint8)
    return _quantized(x / scale, zero, pg.uint8), scale, zero


def _products(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> list[Any]:
    """The terms of a matrix product, as floats. Devices multiply those far faster than integers."""
    a, b = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    depth = -min(b.ndim, 2)
    require(a.shape[-1] == b.shape[depth], f"{a.shape} and {b.shape} cannot be multiplied.")
    parts = [slice(i, i + _EXACT_TERMS) for i in range(0, a.shape[-1] or 1, _EXACT_TERMS)]
    return [matmul(a[..., part], sliced(b, depth, part)) for part in parts]


@op("MatMulInteger")
def _matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Any:
    return reduce(pg.add, (pg.cast(y, pg.int32) for y in _products(a, b, a_zero, b_zero)))


@op("QLinearMatMul", frozen="a_scale b_scale y_scale")
def _quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Any:
    if a.dtype.is_integer and b.dtype.is_integer:
        y = pg.cast(_matmul_integer(a, b, a_zero, b_zero), pg.float32)
    else:
        y = reduce(pg.add, _products(a, b, a_zero, b_zero))
    rows, columns, scale = (
        pg.cast(_spread(each, y, axis), pg.float32)
        for each, axis in ((a_scale, -2), (b_scale, -1), (y_scale, -2))
    )
    return _quantized(y * (rows * columns / scale), _spread(y_zero, y, -2), y_zero.dtype)


@op("ConvInteger")
def _conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attrs: Any
) -> Any:
    exact = pg.float32 if w.size <= len(w) * _EXACT_TERMS else pg.float64
    x, w = pg.cast(_centred(x, x_zero, 1), exact), pg.cast(_centred(w, w_zero, 0), exact)
    return pg.cast(conv(x, w, **attrs), pg.int32)


@op("QLinearConv", frozen="x_scale w_scale y_scale")
def _quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Any:
    y = _conv_integer(x, w, x_zero, w_zero, **attrs)
    y = y if bias is None else y + along(bias, 1, y.ndim)
    factor = _spread(x_scale * w_scale / y_scale, y, 1)
    return _quantized(pg.cast(y, pg.float32) * factor, _spread(y_zero, y, 1), y_zero.dtype)
