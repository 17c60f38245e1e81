"""The plugin API: all that is needed to write an op, a gradient, a device or a tool.

`formula_op`, `numpy_op`, `add_op` and `kernel` register for the running script or notebook. A
package makes a `Plugin` of its own, and uses its methods of the same names.
"""

from plugrad._api.namespaces import publish as _publish
from plugrad._graph.graph import Graph as Graph
from plugrad._graph.graph_compiler import GraphCompiler as GraphCompiler
from plugrad._graph.libraries import register_library as register_library
from plugrad_core.extend import *  # noqa: F403
from plugrad_core.host.plugin import script as _script
from plugrad_devices.compiler.dialect import Dialect as Dialect
from plugrad_devices.compiler.dialect import KernelSource as KernelSource
from plugrad_devices.compiler.expression_kernel import expression_kernel as expression_kernel
from plugrad_devices.compiler.kernel_compiler import KernelCompiler as KernelCompiler
from plugrad_ops import PRIMITIVES as _PRIMITIVES

PRIMITIVES = tuple(sorted(_PRIMITIVES))
"""The ops for which a device must have kernels."""

add_op = _script.add_op
formula_op = _script.formula_op
kernel = _script.kernel
numpy_op = _script.numpy_op

# Only the built-in devices need these.
del CONTROL_FLOW, Compiler, CompilerKernel, compilers_of  # noqa: F821
_publish(globals())
