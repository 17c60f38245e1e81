"""Running sums and products."""

from typing import Any

from plugrad_core.extend import Record, Sample, Sampler, Tensor, as_axis
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import batch_along_axis
from plugrad_ops.define import NUMERIC, Function, as_flags, define
from plugrad_ops.measures import ROWS, per_element
from plugrad_ops.precision import in_float32
from plugrad_ops.shapes import with_size
from plugrad_ops.tensors import filled, narrow


def scan(name: str, doc: str, combine: Function, unit: int, **fields: Any) -> None:
    def formula(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        """log2(n) rounds, each of which combines the tensor with a shifted copy."""
        size = x.shape[axis]

        def shifted(y: Tensor, by: int) -> Any:
            units = filled(unit, with_size(y.shape, axis, by), y.dtype)
            if reverse:
                return raw.ConcatV2(narrow(y, axis, by, None), units, axis=axis)
            return raw.ConcatV2(units, narrow(y, axis, None, size - by), axis=axis)

        if exclusive and size:
            x = shifted(x, 1)
        for power in range(max(size - 1, 0).bit_length()):
            x = combine(x, shifted(x, 1 << power))
        return x

    def samples(s: Sampler) -> list[Sample]:
        # A long product must stay in range.
        spread = min(1.5, 6 / max(s.m, s.n, 1)) if unit and s.dtype.is_differentiable else 2.0
        calls: list[dict[str, Any]] = [
            {"axis": 1},
            {"exclusive": True},
            {"axis": -1, "exclusive": True, "reverse": True},
        ]
        low, high = unit - spread, unit + spread
        return [Sample(s.values(s.m, s.n, low=low, high=high), **attrs) for attrs in calls]

    define(
        f"{name}(x): {doc}",
        attrs={"axis": 0, "exclusive": False, "reverse": False},
        attr_docs={
            **attributes.AXIS,
            "exclusive": "bool: each result leaves out its own element.",
            "reverse": "bool: it runs from the end.",
        },
        dtypes=NUMERIC,
        normalize=lambda x, axis, **flags: {
            "axis": as_axis(axis, len(x.shape)),
            **as_flags(**flags),
        },
        decomposition=in_float32(formula),
        batch=batch_along_axis(name),
        samples=samples,
        flops=per_element(1),
        sizes=ROWS,
        **fields,
    )


def _cumsum_gradient(op: Record, g: Tensor) -> Any:
    return raw.Cumsum(g, **{**op.attrs, "reverse": not op.get_attr("reverse")})


scan("Cumsum", "Running sums.", lambda a, b: a + b, 0, family="linear", gradient=_cumsum_gradient)
# No rule: the usual one divides by the input, and the decomposition is exact at zeros.
scan("Cumprod", "Running products.", lambda a, b: a * b, 1)
