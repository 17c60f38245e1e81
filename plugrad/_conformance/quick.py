"""The quick tier: the cases that find the most for their time."""

from plugrad._conformance.variants import PLAIN, Variant, is_exact, usual_dtype
from plugrad_core.extend import Device, DType, Op
from plugrad_ops import PRIMITIVES


def is_quick(op: Op, device: Device, check: str, dtype: DType, variant: Variant) -> bool:
    if check == "values" and (op.name in PRIMITIVES or not is_exact(op)):
        return variant is PLAIN or (dtype is usual_dtype(op) and max(variant.size) < 100)
    return check in ("values", "gradient") and dtype is usual_dtype(op) and variant is PLAIN
