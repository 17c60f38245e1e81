"""The plugin API: all that is needed to write an op, a gradient, a device or a tool.

`formula_op`, `numpy_op`, `add_op` and `kernel` register for the running script or notebook. A
package makes a `Plugin` of its own, and uses its methods of the same names.
"""

from plugrad_core.extend import (
    ALL_DTYPES,
    API_VERSION,
    FLOATS,
    INTEGERS,
    NUMBERS,
    REQUIRED,
    Backend,
    Call,
    Device,
    DType,
    Op,
    Plugin,
    PreparedKernel,
    Record,
    Region,
    Rule,
    Sample,
    Sampler,
    Spec,
    Tensor,
    as_axes,
    as_axis,
    as_int,
    as_ints,
    broadcast_shapes,
    dtypes,
    errors,
    hookimpl,
    literal_value,
    plugin_manager,
    raw_ops,
    to_tensor,
    unbroadcast,
)
from plugrad_core.plugin import script as _script
from plugrad_devices.codegen.calls import expression_kernel
from plugrad_ops import PRIMITIVES as _PRIMITIVES

PRIMITIVES = tuple(sorted(_PRIMITIVES))
"""The ops for which a device must have kernels."""

add_op = _script.add_op
formula_op = _script.formula_op
kernel = _script.kernel
numpy_op = _script.numpy_op

__all__ = [
    "ALL_DTYPES",
    "API_VERSION",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "PRIMITIVES",
    "REQUIRED",
    "Backend",
    "Call",
    "DType",
    "Device",
    "Op",
    "Plugin",
    "PreparedKernel",
    "Record",
    "Region",
    "Rule",
    "Sample",
    "Sampler",
    "Spec",
    "Tensor",
    "add_op",
    "as_axes",
    "as_axis",
    "as_int",
    "as_ints",
    "broadcast_shapes",
    "dtypes",
    "errors",
    "expression_kernel",
    "formula_op",
    "hookimpl",
    "kernel",
    "literal_value",
    "numpy_op",
    "plugin_manager",
    "raw_ops",
    "to_tensor",
    "unbroadcast",
]
