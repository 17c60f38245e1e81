"""`GraphCompiler`: the base class for a device's own compiler of whole graphs."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from plugrad_core.extend import Call, Op, PreparedKernel, errors
from plugrad_core.host import registry
from plugrad_core.host.spelling import suggestion
from plugrad_core.types import locations
from plugrad_core.types.regions import CONTROL_FLOW, Compiler, CompilerKernel
from plugrad_ops import PRIMITIVES


class GraphCompiler(Compiler):
    """Subclass it to get each step of a `function` as one `Region`. This is provisional.

        class MyCompiler(GraphCompiler):
            keep = {"Conv2D", "Expm1"}

            def compile(self, region): ...

        plugin.add_compiler("mydevice", MyCompiler)

    A region holds the primitives and the ops in `keep`. Every other op is decomposed for it, even
    one that has a kernel. An eager call that it takes, and no kernel does, is a region of one op.
    """

    keep: Collection[str] = ()
    """The names of the ops that arrive whole."""
    control_flow = False
    """Whether `Cond`, `While` and `Scan` arrive too, with regions for their bodies."""

    def takes(self, call: Call) -> bool:
        """Whether a region may hold this call. Override it to leave some to their kernels."""
        name = call.op.name
        return self.control_flow if name in CONTROL_FLOW else self.kernel(call.op) is not None

    def kernel(self, op: Op) -> PreparedKernel | None:
        """The kernel for eager calls of a primitive or a kept op. It compiles each signature."""
        is_whole = op.name in self._kept or op.name in PRIMITIVES
        return self._kernel if is_whole and not (op.stateful or op.data_dependent) else None

    @cached_property
    def _kept(self) -> set[str]:
        listed = [self.keep] if isinstance(self.keep, str | Op) else self.keep
        names = {str(getattr(each, "name", getattr(each, "__name__", each))) for each in listed}
        known = {name: repr(name) for name in registry.current().op_names()}
        for name in sorted(names - known.keys()):
            if hint := suggestion(name, known, 0.8):  # Else its plugin may just not be installed.
                message = f"{type(self).__name__}.keep has {name!r}, which is no op. {hint}"
                locations.warn(message, errors.PluginWarning)
        return names - {*CONTROL_FLOW}

    @cached_property
    def _kernel(self) -> PreparedKernel:
        return CompilerKernel(self._prepare, direct=True)

    def _prepare(self, call: Call) -> Any:
        from plugrad._graph.compiling import region_of

        kernel = self.compile(region_of(call)) if self.takes(call) else None
        if kernel is None:
            return NotImplemented
        return kernel if len(call.outputs) != 1 else lambda *buffers: kernel(*buffers)[0]
