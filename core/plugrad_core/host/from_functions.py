"""Reading an op's definition off a Python function, and making a kernel of a NumPy function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import ArgumentTypeError, PluginError
from plugrad_core.types.ops import REQUIRED, Call, Op
from plugrad_core.types.shapes import Spec, broadcast_shapes


def op_like(function: Callable[..., Any], name: str | None, fields: Mapping[str, Any]) -> Op:
    """An op with the name, parameters and docstring of `function`, unless `fields` say others."""
    if isinstance(function, Op) or not callable(function):
        raise ArgumentTypeError(
            f"An op is made from a function, not from {function!r}. To give an op a second "
            "implementation, use `kernel`."
        )
    name = name or getattr(function, "__name__", "")
    if name in ("", "<lambda>"):
        raise ArgumentTypeError(
            f"{function!r} has no name, so give one, as in numpy_op('MyOp')(f)."
        )
    if isinstance(function, np.ufunc):
        found = _ufunc_fields(function)
    else:
        doc = (inspect.getdoc(function) or "").partition("\n")[0]
        found = {"doc": doc, **_parameters(function, name, fields)}
    return Op(name, **{**found, **fields, "attrs": found.get("attrs", fields.get("attrs", {}))})


def _ufunc_fields(ufunc: np.ufunc) -> dict[str, Any]:
    inputs = ["x", "y", "z", *(f"x{i}" for i in range(4, ufunc.nin + 1))][: ufunc.nin]
    if ufunc.signature is not None:  # Such as matmul, which works on whole axes.
        return {"inputs": inputs}

    def infer(*specs: Spec, **attrs: Any) -> list[Spec]:
        return [Spec(broadcast_shapes(*(s.shape for s in specs)), specs[0].dtype)] * ufunc.nout

    if ufunc.nout > 1:
        return {"inputs": inputs, "infer": infer}
    return {"inputs": inputs, "family": "elementwise"}


def _parameters(function: Callable[..., Any], name: str, fields: Mapping[str, Any]) -> Any:
    given = fields.get("attrs", {})
    if not isinstance(given, Mapping):
        return {}  # `Op` says what is wrong.
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        if "inputs" in fields:
            return {}
        raise ArgumentTypeError(
            f"{name}: Python cannot tell the parameters of {function!r}. Pass inputs=['x', ...]."
        ) from None
    inputs, attrs = [], {}
    for index, each in enumerate(parameters):
        by_name = each.kind is each.KEYWORD_ONLY
        if each.kind is each.VAR_POSITIONAL:
            inputs.append(f"*{each.name}")
        elif each.kind is each.VAR_KEYWORD or (
            index < len(fields.get("inputs", ())) and not by_name
        ):
            continue
        elif each.default is not each.empty:
            # Calls drop `name`, as TensorFlow's label. `Op` refuses one that is meant to be used.
            is_label = each.name == "name" and each.default is None
            if not is_label and each.kind is not each.POSITIONAL_ONLY:
                attrs[each.name] = each.default
        elif by_name or each.name in given or "inputs" in fields:
            attrs[each.name] = REQUIRED
        else:
            inputs.append(each.name)
    return {"inputs": inputs, "attrs": {**attrs, **given}}


def numpy_kernel(function: Callable[..., Any], call: Call) -> Callable[..., Any]:
    """Adapts a user's function, which may return a scalar, a wider dtype or an array it keeps."""
    halves = [spec.dtype._is_half for spec in call.inputs]

    def kernel(*arrays: Any) -> Any:
        # Much of NumPy and SciPy refuses half precision, and the rest rounds at every step.
        wide = [x.astype(np.float32) if half else x for x, half in zip(arrays, halves, strict=True)]
        results = function(*wide, **call.attrs)
        if results is NotImplemented:
            return results
        results = results if isinstance(results, tuple | list) else [results]
        adopted = [_adopted(r, spec.dtype) for r, spec in zip(results, call.outputs, strict=False)]
        return [*adopted, *results[len(adopted) :]]

    return kernel


def _adopted(result: Any, dtype: DType) -> Any:
    """A copy, in `dtype` if that only rounds a float or narrows integers that fit."""
    if result is None:
        return result
    array = np.asarray(result)
    if array is not result and isinstance(result, np.ndarray) and np.ma.is_masked(result):
        raise PluginError(
            "The function returned a masked array, and a tensor has no mask. Say what the masked "
            "elements become, as with `.filled(np.nan)`."
        )
    if dtype.kind in "fc" and array.dtype.kind == dtype.kind:
        return array.astype(dtype.dtype)
    if dtype.is_integer and array.dtype.kind in "iu":
        narrow = array.astype(dtype.dtype)
        if np.array_equal(narrow, array):
            return narrow
    return array.copy()
