"""The constructors of the special functions, which are SciPy's on the CPU."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from plugrad_core.extend import REQUIRED, Record, Sample, Sampler, Spec, Tensor, as_ints
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function, define, elementwise, parse, require
from plugrad_ops.precision import in_float32
from plugrad_ops.transcription import expression_of


def scipy() -> Any:
    """`scipy.special`, which is slow to import."""
    return import_module("scipy.special")


def on_devices(
    heading: str, numpy: Function, formula: Function, vjp: Function, **fields: Any
) -> None:
    """Register a function of `x` whose `formula` is both its decomposition and its C."""
    elementwise(heading, numpy, expression_of(formula), vjp, formula=in_float32(formula), **fields)


def in_float64(function: Function) -> Function:
    """Makes `function` a `numpy` field. It is given flat float64 arrays of one length."""

    def widened(*arrays: Any, **attrs: Any) -> Any:
        arrays = np.broadcast_arrays(*arrays)
        result = function(*(x.astype(np.float64).ravel() for x in arrays), **attrs)
        return result.reshape(arrays[0].shape)

    return widened


def on_host(heading: str, numpy: Function, gradient: Function, **fields: Any) -> None:
    """Register an elementwise function that is too rare, or iterates too long, for a formula."""
    fields = {"reads": ["inputs"], "wide": True, **fields}
    define(heading, family="elementwise", on_host=True, numpy=numpy, gradient=gradient, **fields)


def partial_derivatives(name: str, sign: int = 1) -> Function:
    """The rule of a function, and of its derivatives, which are all the op `name`."""

    def gradient(op: Record, g: Tensor) -> list[Tensor | None]:
        orders = op.attrs.get("orders", (0,) * len(op.needs))
        g = g if sign > 0 else -g

        def along(index: int) -> Any:
            raised = tuple(order + (i == index) for i, order in enumerate(orders))
            return g * getattr(raw, name)(*op.inputs, orders=raised)

        return [along(index) if need else None for index, need in enumerate(op.needs)]

    return gradient


def with_derivatives(
    heading: str, value: Function, derivative: Function, domain: Sequence[tuple[float, float]]
) -> None:
    """Register a function on the host, and an op for its partial derivatives of any `orders`."""
    name, inputs, _ = parse(heading)
    gradient = partial_derivatives(f"{name}Derivative")

    def normalize(*specs: Spec, orders: Any) -> dict[str, Any]:
        orders = as_ints(orders, "orders")
        require(
            len(orders) == len(inputs) and min(orders) >= 0 and any(orders),
            f"orders must count the derivatives in each of {inputs}, and not all be 0: {orders}.",
        )
        return {"orders": orders}

    def samples(s: Sampler) -> list[Sample]:
        shapes = [(s.n,), (s.m, 1), (s.m, s.n)][-len(inputs) :]
        arrays = [
            s.values(*shape, low=low, high=high)
            for shape, (low, high) in zip(shapes, domain, strict=True)
        ]
        first = (1, *[0] * (len(inputs) - 1))
        return [Sample(*arrays, orders=orders) for orders in (first, first[::-1])]

    on_host(heading, in_float64(value), gradient, domain=domain)
    on_host(
        f"{name}Derivative({', '.join(inputs)}): {name}, differentiated `orders` times in each "
        "input.",
        in_float64(derivative),
        gradient,
        attrs={"orders": REQUIRED},
        attr_docs={"orders": "tuple of ints: a count for each input, not all 0."},
        normalize=normalize,
        samples=samples,
    )
