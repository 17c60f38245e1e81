"""Matrix products, norms, factorizations, and the parts of matrices."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import check_scalar, listed
from plugrad._api.arrays import pad, reshape, transpose
from plugrad._api.complex import conj
from plugrad._api.creation import cast
from plugrad._api.scaling import in_one_float, in_shared_dtype, scaled_norm
from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor, as_axes, as_axis, as_int, as_ints
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, UnimplementedError
from plugrad_ops.precision import at_least_float32


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes; the others broadcast. The hints are ignored."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise InvalidArgumentError("matmul: ask for either the transpose or the adjoint, not both.")
    if output_type is not None:
        a, b = cast(a, output_type), cast(b, output_type)
    if adjoint_a or adjoint_b:
        a, b = conversion.operand_pair("MatMul", a, b)
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
    return raw.MatMul(
        a, b, transpose_a=transpose_a or adjoint_a, transpose_b=transpose_b or adjoint_b
    )


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Matrices times vectors."""
    a, b = conversion.operand_pair("matvec", a, b)
    return raw.Squeeze(
        matmul(a, raw.ExpandDims(b, axis=-1), transpose_a, adjoint_a=adjoint_a), axis=-1
    )


def matrix_transpose(a: Any, name: str | None = None, conjugate: bool = False) -> Tensor:
    """With the last two axes swapped, and with `conjugate` the adjoint."""
    a = conversion.convert(a)
    return transpose(a, [*range(a.ndim - 2), -1, -2], conjugate)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over two lists."""
    a, b = conversion.operand_pair("tensordot", a, b)
    if not isinstance(axes, list | tuple) and not getattr(axes, "ndim", 0):
        count = as_int(axes, "axes")
        axes = (range(-count, 0), range(count)) if count >= 0 else ()
    if len(axes) != 2:
        raise InvalidArgumentError("tensordot: axes is a count, or a list of axes for each tensor.")
    inner_a, inner_b = (
        [as_axis(axis, x.ndim) for axis in as_ints(each, "axes")]
        for x, each in zip((a, b), axes, strict=True)
    )
    sizes = [a.shape[axis] for axis in inner_a]
    if sizes != [b.shape[axis] for axis in inner_b]:
        raise InvalidArgumentError(
            f"tensordot: axes {inner_a} of {a.shape} do not match axes {inner_b} of {b.shape}."
        )
    free_a, free_b = (
        [i for i in range(x.ndim) if i not in inner] for x, inner in ((a, inner_a), (b, inner_b))
    )
    rows, columns = [a.shape[i] for i in free_a], [b.shape[i] for i in free_b]
    left = reshape(transpose(a, free_a + inner_a), [math.prod(rows), math.prod(sizes)])
    right = reshape(transpose(b, inner_b + free_b), [math.prod(sizes), math.prod(columns)])
    return reshape(left @ right, rows + columns)


def einsum(equation: str, *inputs: Any, optimize: Any = None, name: str | None = None) -> Tensor:
    """A sum of products in Einstein's notation, in a cheap order whatever `optimize` is."""
    if not isinstance(equation, str):
        raise ArgumentTypeError('einsum: the equation is missing. It comes first, as in "ij,j->i".')
    return dispatch.apply("Einsum", inputs, {"equation": equation})


def _one_diagonal(k: Any) -> int:
    offsets = set(as_ints(k, "k"))
    if len(offsets) != 1:
        raise UnimplementedError(f"k = {k} is a band of diagonals. Take them one at a time.")
    return offsets.pop()


def diag(
    diagonal: Any,
    name: str | None = None,
    k: Any = 0,
    num_rows: int = -1,
    num_cols: int = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices with `diagonal` as their diagonal `k`, counted upwards from the main one."""
    square, offset = raw.MatrixDiag(diagonal), _one_diagonal(k)
    top, left, size = max(-offset, 0), max(offset, 0), square.shape[-1]
    if num_rows == num_cols == -1:
        num_rows = num_cols = size + abs(offset)
    bottom, right = (
        0 if n == -1 else n - size - used for n, used in ((num_rows, top), (num_cols, left))
    )
    if min(bottom, right) != 0:
        raise InvalidArgumentError(
            f"diag: {size} values are not diagonal {k} of {num_rows} by {num_cols}."
        )
    if type(padding_value) is not int or padding_value:
        check_scalar(padding_value, "diag: padding_value")
        square = raw.SelectV2(
            raw.MatrixDiag(cast(raw.OnesLike(diagonal), "bool")), square, padding_value
        )
    if not (offset or bottom or right):
        return square
    paddings = [*[(0, 0)] * (square.ndim - 2), (top, bottom), (left, right)]
    return pad(square, paddings, constant_values=padding_value)


def diag_part(
    input: Any,
    name: str | None = None,
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Diagonal `k` of each matrix, counted upwards from the main one."""
    if offset := _one_diagonal(k):
        input = conversion.convert(input)[..., max(-offset, 0) :, max(offset, 0) :]
    return raw.MatrixDiagPart(input)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's diagonal."""
    return pm.reduce_sum(diag_part(x), -1)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Matrices with zeros outside a band. A negative count keeps that whole triangle."""
    return raw.MatrixBandPart(input, num_lower=num_lower, num_upper=num_upper)


def _spectral_norm(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The largest singular value, with `axes` kept."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    (values,) = raw.Svd(transpose(x, [*others, *axes]), compute_uv=False)
    largest = pm.reduce_sum(values[..., :1], -1)  # An empty matrix has none.
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return reshape(raw.SelectV2(largest == 0, 0, largest), kept)


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """A vector norm, over one axis or all elements, or a matrix norm if `axis` is a pair.

    `ord` is "euclidean", a positive number or infinity. For matrices it is "euclidean", "fro", 1,
    2 or infinity. Where the norm is zero, so is its gradient. As in TensorFlow, the Euclidean and
    spectral norms of a complex tensor have that tensor's dtype, and the others are real.
    """
    x = conversion.convert(tensor)
    wide, axes = at_least_float32(x), as_axes(axis, x.ndim)
    of_matrix = axis is not None and len(axes) == 2
    dtype = x.dtype.real_dtype
    if ord == "euclidean" or ord == ("fro" if of_matrix else 2):
        result, dtype = pm.multiply(*scaled_norm([wide], axes)), x.dtype
    elif of_matrix and ord in (1, math.inf):
        summed, other = as_ints(axis, "axis")[:: 1 if ord == 1 else -1]
        result = pm.reduce_max(pm.reduce_sum(abs(wide), summed, True), other, True)
    elif of_matrix and ord == 2:
        result, dtype = _spectral_norm(wide, axes), x.dtype
    elif of_matrix or isinstance(ord, str | None) or not ord > 0:
        raise InvalidArgumentError(
            f"norm: there is no {'matrix' if of_matrix else 'vector'} norm {ord!r}."
        )
    elif ord == math.inf:
        result = pm.reduce_max(abs(wide), axes, True)
    elif ord == 1:
        result = pm.reduce_sum(abs(wide), axes, True)
    else:
        result = pm.multiply(*scaled_norm([wide], axes, float(ord)))
    result = result if x.size else pm.maximum(result, 0)  # The maximum of nothing is -inf.
    return cast(result if keepdims or not axes else raw.Squeeze(result, axis=axes), dtype)


def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    """The Euclidean norm of all the tensors together. Entries that are None are skipped."""
    tensors = [conversion.convert(each) for each in listed(t_list) if each is not None]
    if not tensors:
        return conversion.convert(0.0)
    return in_shared_dtype(pm.multiply(*scaled_norm(in_one_float(tensors))), tensors)
