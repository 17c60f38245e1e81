"""Turning values into tensors and back, by Keras's rules for dtypes."""

from typing import Any, NoReturn

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasTensor, KerasVariable, dtypes, standardize_dtype
from keras.src.backend.config import floatx

import plugrad as pg

_WEAK = (bool, int, float)


def refuse(kind: str) -> NoReturn:
    """Raise for a feature that needs sparse, ragged or string tensors."""
    raise pg.errors.UnimplementedError(
        f"The plugrad backend has no {kind} tensors. Use dense arrays of numbers, and do such "
        "preprocessing before the model."
    )


def is_tensor(x: Any) -> bool:
    return pg.is_tensor(x)


def convert_to_tensor(
    x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> pg.Tensor:
    """`x` as a tensor, cast to `dtype`. With none, values from outside get at most 32 bits."""
    if sparse or ragged:
        refuse("sparse" if sparse else "ragged")
    if dtype is not None and (dtype := standardize_dtype(dtype)) == "string":
        refuse("string")
    if isinstance(x, KerasVariable):
        x = x.value
    if isinstance(x, pg.Variable):
        x = x.read_value()
    if isinstance(x, pg.Tensor):
        return x if dtype is None else _cast(x, dtype)
    if isinstance(x, list | tuple) and _holds_tensors(x):
        items = [item if type(item) in _WEAK else convert_to_tensor(item, dtype) for item in x]
        return pg.stack(promote(*items, dtype=dtype))
    return pg.constant(_as_array(x, dtype))


def as_tensors(structure: Any) -> Any:
    """A nest with each leaf but None converted."""
    return tree.map_structure(lambda x: x if x is None else convert_to_tensor(x), structure)


def with_variables_read(structure: Any) -> Any:
    """A nest with tensors for its variables and arrays. Its other leaves stay as they are."""

    def read(x: Any) -> Any:
        return convert_to_tensor(x) if isinstance(x, KerasVariable | np.ndarray) else x

    return tree.map_structure(read, structure)


def _cast(x: pg.Tensor, dtype: str) -> pg.Tensor:
    if x.dtype.is_complex and not dtype.startswith("complex"):
        x = pg.not_equal(x, 0) if dtype == "bool" else pg.math.real(x)
    return pg.cast(x, dtype)


def _holds_tensors(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_tensors, x))
    return is_tensor(x) or isinstance(x, KerasVariable)


def _as_array(x: Any, dtype: str | None) -> Any:
    if x is None or isinstance(x, KerasTensor):
        raise pg.errors.InvalidArgumentError(f"Cannot convert {x} to a tensor: it has no values.")
    if hasattr(x, "nnz") or hasattr(x, "nse") or hasattr(x, "dense_shape"):
        refuse("sparse")
    if hasattr(x, "row_splits"):
        refuse("ragged")
    array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    if array.dtype.hasobject:
        array = np.asarray(array.tolist())
    if array.dtype.kind in "SUT":
        refuse("string")
    if array.dtype.hasobject:
        raise pg.errors.InvalidArgumentError(f"Cannot convert {x!r:.60} to a tensor of numbers.")
    if dtype is None:
        from_python = array.dtype == np.float64 and not hasattr(x, "dtype")
        dtype = floatx() if from_python else dtypes.canonicalize_dtype(array.dtype)
        if array.dtype.kind in "iu" and not np.array_equal(array, array.astype(dtype)):
            dtype = array.dtype.name  # Narrowing would change the values.
    with np.errstate(all="ignore"):
        return array.astype(pg.as_dtype(dtype).as_numpy_dtype, copy=False)


def convert_to_numpy(x: Any) -> Any:
    if isinstance(x, list | tuple) and _holds_tensors(x):
        return np.array([convert_to_numpy(item) for item in x])
    return np.array(x.detach().cpu() if hasattr(x, "detach") else x)


def cast(x: Any, dtype: Any) -> pg.Tensor:
    return convert_to_tensor(x, standardize_dtype(dtype))


def result_type(*values: Any) -> str:
    """The dtype that tensors and Python numbers promote to. The numbers are weakly typed.

    Tensors that agree keep their dtype, even one of 64 bits, which Keras's own rule would narrow.
    """
    weak = {type(x) for x in values if type(x) in _WEAK}
    strong = {x.dtype.name for x in values if type(x) not in _WEAK}
    if len(strong) == 1:
        (dtype,) = strong
        if (
            not weak
            or "float" in dtype
            or "complex" in dtype
            or ("int" in dtype and float not in weak)
        ):
            return str(dtype)
    return str(dtypes.result_type(*strong, *weak))


def promote(*values: Any, dtype: Any = None) -> list[pg.Tensor]:
    """The values as tensors of one dtype: `dtype`, or else the one that they promote to.

    Numbers and arrays go to the device of the first tensor.
    """
    operands = [x if type(x) in _WEAK else convert_to_tensor(x) for x in values]
    dtype = dtype or result_type(*operands)
    if (wanted := pg.as_dtype(standardize_dtype(dtype))).is_integer:
        for x in operands:
            if type(x) is int and not wanted.min <= x <= wanted.max:
                raise pg.errors.InvalidArgumentError(f"{x} does not fit in {dtype}. Cast first.")
    tensors = [convert_to_tensor(x, dtype) for x in operands]
    placed = [_holds_tensors(x) for x in values]
    if all(placed) or not any(placed):
        return tensors
    device = tensors[placed.index(True)].device
    return [x if stays else x.to(device) for x, stays in zip(tensors, placed, strict=True)]
