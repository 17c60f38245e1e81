"""A program that uses every op that has C, with awkward inputs."""

import numpy as np

import plugrad as pg
from plugrad_ops import plugin

OPS = {op.name: op for op in plugin.plugrad_ops() if op.expression}
DTYPES = [pg.bool, *pg.extend.dtypes.EVERY_INTEGER, *pg.extend.FLOATS]
_SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, 0.5, -0.5, 1.5, 2.5, 1e-6, -1e-20]
_SPECIAL += [7.25, -30, 900, 6e4, 1e30]
_ULPS = {"float16": 1, "bfloat16": 1, "float32": 8, "float64": 64}


def pairs(dtype):
    """Every pair of awkward values, but for the integer divisors and powers that are errors."""
    if dtype.is_floating:
        with np.errstate(over="ignore"):
            xs = ys = np.array(_SPECIAL).astype(dtype.dtype)
    elif dtype.is_bool:
        xs = ys = np.array([False, True])
    else:
        xs = np.array([0, 1, -1, 2, -7, 7, 100]).astype(dtype.dtype)
        xs = np.append(xs, np.array([dtype.min, dtype.max], dtype.dtype))
        ys = xs[xs != 0]
    return [grid.ravel() for grid in np.meshgrid(xs, ys)]


def _every_op(x, y, power, flag):
    special, results = {"Pow": (x, power), "SelectV2": (flag, x, y)}, {}
    for name, op in OPS.items():
        if x.dtype in op.dtypes and not op.attrs:
            results[name] = op(*special.get(name, (x, y)[: len(op.inputs)]))
    for target in DTYPES:
        if not (x.dtype.is_floating and target.is_integer):  # Most of these would be out of range.
            results[f"Cast to {target}"] = pg.cast(x, target)
    return results


def compiled(body, *args):
    """The results of `body` as one compiled kernel. It is traced on specs, so no op runs alone."""
    f = pg.function(
        lambda go, *args: pg.cond(go, lambda: body(*args), lambda: body(*args)), strict=True
    )
    return f(pg.constant(True), *map(pg.constant, args))


def check_every_op(device, dtype):
    x, y = pairs(dtype)
    arrays = [x, y, y & 7 if dtype.is_integer else y, x != y]
    with pg.device("cpu"):
        wanted = {name: each.numpy() for name, each in _every_op(*map(pg.constant, arrays)).items()}
    with pg.device(device):
        got = compiled(_every_op, *arrays)
    _assert_results([got[name].numpy() for name in wanted], wanted)


def _assert_results(got, wanted):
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
