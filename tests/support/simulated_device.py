"""A device and a graph compiler on NumPy, whose arithmetic a test can replace op by op."""

import numpy as np

import plugrad as pg
from plugrad.extend import PRIMITIVES, Call, GraphCompiler, Plugin, Precision, PreparedKernel
from plugrad_devices.cpu import kernels
from support.toy_device import Box, ToyDevice


def honest(call, *arrays):
    """Any op, by the CPU. Half precision is computed in float32 and rounded once."""
    if call.op.name in PRIMITIVES:
        return [np.asarray(kernels.preparer(call.op)(call)(*arrays))]
    with pg.device("cpu"), call.device._first_call(True):
        results = getattr(pg.raw_ops, call.op.name)(*map(pg.constant, arrays), **call.attrs)
    return [np.asarray(each) for each in pg.nest.flatten(results)]


def simulated(compute=honest, ops=(), precision=None, compiled=None, keep=()):
    """The plugin of the device `sim:0`, which has kernels for the primitives and for `ops`.

    `compute(call, *arrays)` lists an op's results. With `compiled`, the device has a compiler, and
    `compiled(region, node, call, values)` lists a node's.
    """
    plugin, device = Plugin(), ToyDevice("sim:0", (pg.bool, *pg.extend.NUMBERS))
    device.precision = precision or Precision()
    plugin.add_backend("sim", lambda: [device])

    def cast(call, results):
        pairs = zip(results, call.outputs, strict=True)
        return [np.asarray(y).astype(spec.dtype.dtype) for y, spec in pairs]

    def prepare(call):
        return lambda *boxes: [*map(Box, cast(call, compute(call, *(x.array for x in boxes))))]

    class Compiler(GraphCompiler):
        def compile(self, region):
            def kernel(*boxes):
                values = dict(zip(region.inputs, (x.array for x in boxes), strict=True))
                values |= region.constants
                for node in region.nodes:
                    specs = [tuple(region.specs[v] for v in each) for each in node[1:3]]
                    call = Call(node.op, *specs, node.attrs, device)
                    results = cast(call, compiled(region, node, call, values))
                    values |= zip(node.outputs, results, strict=True)
                return [Box(values[value]) for value in region.outputs]

            return kernel

    for name in {*PRIMITIVES, *ops}:
        plugin.kernel(name, "sim")(PreparedKernel(prepare))
    if compiled:
        Compiler.keep = keep
        plugin.add_compiler("sim", Compiler)
    return plugin
