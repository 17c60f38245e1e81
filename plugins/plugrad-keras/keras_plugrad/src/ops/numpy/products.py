"""NumPy's products of vectors, matrices and tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor, promote
from keras_plugrad.src.ops.numpy.elementwise import conjugate, multiply
from keras_plugrad.src.ops.numpy.shapes import expand_dims, moveaxis, ravel
from keras_plugrad.src.ops.operands import as_float, as_tuple


def _contract(function: Callable[..., Any], *operands: Any, widens_int8: bool = False) -> pg.Tensor:
    """A sum of products of promoted operands. Bools and narrow integers accumulate in int32."""
    tensors = promote(*operands)
    dtype = tensors[0].dtype
    if dtype.is_floating or dtype.size >= 4:
        return convert_to_tensor(function(*tensors))
    if widens_int8 and all(convert_to_tensor(x).dtype == pg.int8 for x in operands):
        dtype = pg.int32
    return pg.cast(function(*(pg.cast(x, pg.int32) for x in tensors)), dtype)


def _matmul(a: pg.Tensor, b: pg.Tensor) -> pg.Tensor:
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    return pg.matmul(a[None], b)[..., 0, :] if a.ndim == 1 else pg.matmul(a, b)


def matmul(x1: Any, x2: Any) -> pg.Tensor:
    return _contract(_matmul, x1, x2, widens_int8=True)


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> pg.Tensor:
    """The keywords `optimize` and `precision` are hints to other backends, and change nothing."""
    if unknown := kwargs.keys() - {"optimize", "precision"}:
        raise pg.errors.ArgumentTypeError(f"einsum does not take {sorted(unknown)}.")

    def contract(*tensors: pg.Tensor) -> pg.Tensor:
        return pg.einsum(subscripts, *_stretched(subscripts, tensors))

    return _contract(contract, *operands, widens_int8=True)


def _stretched(subscripts: str, tensors: Sequence[pg.Tensor]) -> Sequence[pg.Tensor]:
    """The operands, with each lettered axis of size 1 broadcast to its size in the others."""
    terms = subscripts.replace(" ", "").partition("->")[0].split(",")
    pairs = zip(terms, tensors, strict=False)
    labels = [term.replace("...", "." * (x.ndim + 3 - len(term))) for term, x in pairs]
    if [*map(len, labels)] != [x.ndim for x in tensors]:
        return tensors  # For `pg.einsum` to say what is wrong.
    axes = [[*zip(term, x.shape, strict=True)] for term, x in zip(labels, tensors, strict=True)]
    sizes = {label: n for each in axes for label, n in each if n != 1 and label != "."}
    shapes = [tuple(sizes.get(label, 1) if n == 1 else n for label, n in each) for each in axes]
    return [
        x if x.shape == shape else pg.broadcast_to(x, shape)
        for x, shape in zip(tensors, shapes, strict=True)
    ]


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> pg.Tensor:
    axes = axes if isinstance(axes, int) else [list(as_tuple(each)) for each in axes]
    return _contract(lambda a, b: pg.tensordot(a, b, axes), x1, x2)


def dot(x1: Any, x2: Any) -> pg.Tensor:
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else multiply(a, b)


def inner(x1: Any, x2: Any) -> pg.Tensor:
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


def vdot(x1: Any, x2: Any) -> pg.Tensor:
    return dot(conjugate(ravel(x1)), ravel(x2))


def outer(x1: Any, x2: Any) -> pg.Tensor:
    return multiply(ravel(x1)[:, None], ravel(x2))


def kron(x1: Any, x2: Any) -> pg.Tensor:
    a, b = promote(x1, x2)
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    blocks = multiply(expand_dims(a, range(1, 2 * rank, 2)), expand_dims(b, range(0, 2 * rank, 2)))
    return pg.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> pg.Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promote(moveaxis(x1, axisa, -1), moveaxis(x2, axisb, -1))
    if {a.shape[-1], b.shape[-1]} - {2, 3}:
        raise pg.errors.InvalidArgumentError(
            f"The dimension of a cross product must be 2 or 3, not {a.shape[-1]} and {b.shape[-1]}."
        )
    u, v = ([*pg.unstack(x, axis=-1), pg.zeros_like(x[..., 0])] for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return u[0] * v[1] - u[1] * v[0]
    return pg.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def slogdet(x: Any) -> tuple[pg.Tensor, pg.Tensor]:
    sign, logarithm = pg.linalg.slogdet(as_float(x))
    return sign, pg.math.real(logarithm)
