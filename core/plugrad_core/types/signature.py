"""Checks a call's arguments against its op, before any kernel runs, and infers the outputs."""

from __future__ import annotations

import marshal
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plugrad_core.types.dtypes import DType, as_dtype
from plugrad_core.types.errors import ArgumentTypeError, PluginError
from plugrad_core.types.ops import REQUIRED, Op
from plugrad_core.types.shapes import Spec, TensorShape, as_axes, broadcast_shapes
from plugrad_core.types.values import Source


def check_count(op: Op, count: int) -> None:
    if count < max(len(op.inputs) - op.variadic, op.variadic and op.infer is None) or (
        count > len(op.inputs) and not op.variadic
    ):
        raise ArgumentTypeError(
            f"{op.name} takes the inputs ({', '.join(op.inputs)}); got {count}."
        )


def check_names(op: Op, attrs: Mapping[str, Any]) -> None:
    if unknown := [name for name in attrs if name not in op.attrs]:
        known = ", ".join([*op.inputs, *op.attrs])
        raise ArgumentTypeError(f"{op.name} has no attribute {unknown[0]!r}. It takes ({known}).")


def freeze(value: Any) -> Any:
    """An attribute in a form that its owner cannot change: lists and integer tensors as tuples."""
    if isinstance(value, range):
        return tuple(value)
    if isinstance(value, list) or (isinstance(value, tuple) and not hasattr(value, "_fields")):
        return tuple([freeze(item) for item in value])
    if isinstance(value, Source):
        if value.dtype.is_differentiable:
            raise ArgumentTypeError(
                f"An attribute cannot be a {value.dtype} tensor, since no gradient would reach it. "
                "Pass a Python number."
            )
        return freeze(value._read(False).tolist())
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.flags.writeable = False
    return value.item() if isinstance(value, np.generic) else value


def cache_key(values: Iterable[Any]) -> tuple[Any, ...]:
    """A key that tells 1, 1.0 and True apart, and 0.0 from -0.0. KeyError if there is none."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int or kind is str or value is None:
            key.append(value)
        elif kind is tuple or kind is list or kind is TensorShape:
            key.append(cache_key(value))
        elif kind is bool:
            key.append(b"true" if value else b"false")
        elif kind is float or kind is DType or kind is complex:
            key.append((kind, str(value)))
        else:
            raise KeyError(kind)
    return tuple(key)


def quick_key(attrs: Mapping[str, Any]) -> Hashable:
    """A key for attributes that is as strict as `cache_key`, in a fifth of its time.

    Look up any attributes by it, but store only under those that have a `cache_key`: `marshal`
    writes a NumPy value as bare bytes, and takes a dict, which its owner may change.
    """
    try:
        return marshal.dumps(attrs, 2)  # type: ignore[arg-type]  # Later formats show refcounts.
    except ValueError:
        try:
            return (*attrs, cache_key(attrs.values()))
        except KeyError:
            return None


def check(
    op: Op, specs: Sequence[Spec], given: Mapping[str, Any]
) -> tuple[dict[str, Any], Sequence[Spec], bool]:
    """The attributes in their one form, the outputs' specs, and whether there is a bare one."""
    attrs = {**op.attrs, **given}
    if missing := [name for name, value in attrs.items() if value is REQUIRED]:
        raise ArgumentTypeError(f"it needs the attribute {missing[0]!r}.")

    shared = [spec for i, spec in enumerate(specs) if op.input_name(i) not in op.own_dtype]
    for spec in shared:
        if spec.dtype is not shared[0].dtype:
            raise ArgumentTypeError(
                f"the dtypes {shared[0].dtype} and {spec.dtype} differ. Convert one with pg.cast."
            )
    if shared and shared[0].dtype not in op.dtypes:
        raise _refusal(op, shared[0].dtype)

    if op.normalize is not None:
        rewritten = op.normalize(*specs, **attrs)
        if not (isinstance(rewritten, Mapping) and rewritten.keys() <= attrs.keys()):
            raise PluginError(
                f"its `normalize` must return a dict with some of the attributes {list(attrs)}, "
                f"not {rewritten!r:.80}."
            )
        attrs.update(rewritten)
    elif op.family == "reduction":
        attrs["axis"] = as_axes(attrs["axis"], len(specs[0].shape))
    if op.infer is None:
        return attrs, [_family_output(op, specs, (shared or specs)[0].dtype, attrs)], True
    inferred = op.infer(*specs, **attrs)
    listed = [inferred] if isinstance(inferred, Spec) else inferred
    if not isinstance(listed, list | tuple) or not all(isinstance(s, Spec) for s in listed):
        raise PluginError(
            f"its `infer` must return a Spec or a list of them, not {inferred!r:.80}."
        )
    outputs = [
        Spec(tuple([size and int(size) for size in spec.shape]), as_dtype(spec.dtype))
        for spec in listed
    ]
    if not op.data_dependent and any(None in spec.shape for spec in outputs):
        raise PluginError("its `infer` left a size open, so the op needs data_dependent=True.")
    return attrs, outputs, isinstance(inferred, Spec)


def _refusal(op: Op, dtype: DType) -> ArgumentTypeError:
    allowed = sorted(op.dtypes, key=lambda each: ("buifcO".index(each.kind), each.size))
    # What takes all real numbers and no complex ones compares or rounds them.
    orders = dtype.is_complex and {each.kind for each in allowed} & {*"ifc"} == {*"if"}
    why = "Complex numbers have no order. " if orders else ""
    return ArgumentTypeError(
        f"it takes {', '.join(map(str, allowed))}, not {dtype}. {why}{dtype._how_to_get(*allowed)}"
    )


def _family_output(op: Op, specs: Sequence[Spec], dtype: DType, attrs: Mapping[str, Any]) -> Spec:
    shape = specs[0].shape
    if op.family == "elementwise":
        shape = broadcast_shapes(*(spec.shape for spec in specs))
    elif op.family == "reduction":
        axes, keep = as_axes(attrs["axis"], len(shape)), attrs.get("keep_dims")
        shape = tuple(1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes)
    return Spec(shape, dtype)
