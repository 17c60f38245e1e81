"""The quick tier: the cases that find the most for their time.

Each op runs once. The rest of the time goes to what a plugin's author wrote by hand, and little to
the kernels that plugrad generates, each of which costs a build.
"""

from collections.abc import Callable

from plugrad._conformance.function_check import has_compiler
from plugrad._conformance.variants import (
    PLAIN,
    Variant,
    input_dtypes,
    is_exact,
    is_primitive,
    usual_dtype,
)
from plugrad_core.engine import execution
from plugrad_core.extend import Device, DType, Op, dtypes
from plugrad_core.host import placement, registry
from plugrad_core.host.compilers import Compilers
from plugrad_core.host.loading import BUILT_IN, manager

Filter = Callable[[str, DType, Variant], int | None]
"""From a case's check, dtype and kind of input to how many of its samples run. None is all."""

_SLOW = ("very-wide", "very-tall", "wide", "tall", "large-transposed")
_LARGE = ("large", "layers", "long-layers")
_HARD = ("nan", "huge", "tiny", "ties", "index-past-end", "tiled")
_IN_EACH_FLOAT = ("plain", "halfway", "long-rows")


def has_own_compiler(device: Device) -> bool:
    """Whether a plugin compiles its graphs in a way of its own."""
    compilers = Compilers()
    compiler = compilers.of(device)[0]
    return compilers.take_regions or (compiler is not None and compiler.keep is not None)


def is_handwritten(op: Op, device: Device) -> bool:
    """Whether a plugin gives the op, gives it a kernel, or has its own compiler keep it whole."""
    compiler = Compilers().of(device)[0]
    given = compiler and compiler.kernel(op)
    if not is_exact(op) or (given and has_own_compiler(device)):
        return True
    routes = (next(execution.routes(op, device, input_dtypes(op, d)), None) for d in op.dtypes)
    return any(
        route.kernel is not given and manager.infos[route.plugin].tier != BUILT_IN
        for route in routes
        if route and route.kind == "native"
    )


def quick_cases(op: Op, device: Device) -> Filter:
    by_hand, is_compiled = is_handwritten(op, device), has_own_compiler(device)
    is_generated = not (by_hand or is_compiled or device is placement.host()) and has_compiler(
        device
    )
    rule_from = manager.infos.get(registry.current().gradient(op.name).plugin)
    has_own_rule = rule_from is not None and rule_from.tier != BUILT_IN

    def is_quick(check: str, dtype: DType, variant: Variant) -> bool:
        is_usual, name = dtype is usual_dtype(op), variant.name
        if check == "function":
            is_whole = by_hand or is_primitive(op)
            wanted = (*_IN_EACH_FLOAT, "tiny", "tiled", "long-tiles") if is_whole else ("tiny",)
            return is_compiled and (name in wanted or (is_usual and variant.costly))
        if check == "gradient":
            is_cheap = by_hand or device is placement.host()
            return variant is PLAIN and is_usual and is_cheap
        if check != "values":
            return (
                check in ("rule", "decomposition")
                and variant is PLAIN
                and (by_hand or has_own_rule)
            )
        if by_hand:
            return name not in _SLOW and (is_usual or name not in _LARGE or not is_primitive(op))
        if is_primitive(op) and dtype in dtypes.FLOATS and name in _IN_EACH_FLOAT:
            return True
        return is_usual and (variant is PLAIN or (is_primitive(op) and name in _HARD))

    def count(check: str, dtype: DType, variant: Variant) -> int | None:
        if not is_quick(check, dtype, variant):
            return 0
        # Each sample of a generated kernel is a build.
        is_central = is_primitive(op) and dtype is usual_dtype(op)
        return 1 if is_generated and not is_central else None

    return count
