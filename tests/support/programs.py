"""Programs that use every op of the kernel generator, with inputs and the CPU's results."""

from dataclasses import replace

import numpy as np

import plugrad as pg
from plugrad_devices.codegen.calls import node_for
from plugrad_devices.codegen.program import Cast, Input, Program
from plugrad_ops import plugin

OPS = {op.name: op for op in plugin.plugrad_ops() if op.expression}
DTYPES = [pg.bool, *pg.extend.NUMBERS]
_SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, 0.5, -0.5, 1.5, 2.5, 1e-6, -1e-20]
_SPECIAL += [7.25, -30, 900, 6e4, 1e30]
_ULPS = {"float16": 1, "bfloat16": 1, "float32": 8, "float64": 64}


def node(name, args, dtype, result=None):
    """The node of a built-in op on earlier nodes of `dtype`."""
    inputs = [pg.extend.Spec((), dtype)] * len(args)
    found, _ = node_for(OPS[name], inputs, [pg.extend.Spec((), result or dtype)], {})
    return replace(found, args=args)


def pairs(dtype):
    """Every pair of awkward values, but for the integer divisors and powers that are errors."""
    if dtype.is_floating:
        with np.errstate(over="ignore"):
            xs = ys = np.array(_SPECIAL).astype(dtype.dtype)
    elif dtype.is_bool:
        xs = ys = np.array([False, True])
    else:
        xs = np.array([0, 1, -1, 2, -7, 7, 100, dtype.min, dtype.max], np.int64).astype(dtype.dtype)
        ys = xs[xs != 0]
    return [grid.ravel() for grid in np.meshgrid(xs, ys)]


def every_op(dtype):
    """A program of three inputs, its inputs, and a label and the right value for each output."""
    x, y = pairs(dtype)
    arrays = [x, y, y & 7 if dtype.is_integer else y]
    nodes = [Input(dtype)] * 3 + [node("NotEqual", (0, 1), dtype, pg.bool)]
    tensors, wanted = [*map(pg.constant, arrays), pg.not_equal(x, y)], {}
    special = {"Pow": (0, 2), "SelectV2": (3, 0, 1)}
    for name, op in OPS.items():
        if dtype in op.dtypes and not op.attrs:
            args = special.get(name, tuple(range(len(op.inputs))))
            result = op(*(tensors[i] for i in args))
            nodes.append(node(name, args, dtype, result.dtype))
            wanted[name] = result.numpy()
    for target in DTYPES:
        if not (dtype.is_floating and target.is_integer):  # Most of these would be out of range.
            nodes.append(Cast((0,), target))
            wanted[f"Cast to {target}"] = pg.cast(x, target).numpy()
    return Program(tuple(nodes), tuple(range(4, len(nodes)))), arrays, wanted


def assert_results(got, wanted):
    import ml_dtypes

    for ours, (label, theirs) in zip(got, wanted.items(), strict=True):
        assert ours.dtype == theirs.dtype, label
        if ulps := _ULPS.get(ours.dtype.name):
            limits = ml_dtypes.finfo(ours.dtype)
            ours, theirs = ours.astype(float), theirs.astype(float)
            bounds = ulps * float(limits.eps), float(limits.tiny)
            np.testing.assert_allclose(ours, theirs, *bounds, err_msg=label)
        else:
            np.testing.assert_array_equal(ours, theirs, label)
