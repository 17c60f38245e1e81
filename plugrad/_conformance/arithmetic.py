"""What arithmetic an op does, as its family and its decomposition show."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Op, Sampler, Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.host import placement
from plugrad_ops import PRIMITIVES

_ADDING = {"AddV2", "MatMul", "ScatterAddRows", "Sum"}


class _Lister(scope.Interpreter):
    """Follows decompositions to their end, and runs no kernel: every result is zeros."""

    def __init__(self) -> None:
        self.ops: set[Op] = set()

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if any(x.dtype.is_floating for x in inputs):
            self.ops.add(plan.op)
        if plan.op.decomposition:
            return plan.decompose(inputs, (self,))
        zeros = (np.zeros(y.spec.shape, y.dtype.dtype) for y in plan.outputs)
        return [conversion.convert(each, device=plan.device) for each in zeros]


@lru_cache(1024)
def _parts(op: Op) -> frozenset[Op]:
    """The op, and all that its samples decompose into and that take floats."""
    lister, host = _Lister(), placement.host()
    dtype = next((d for d in (dtypes.float32, *dtypes.FLOATS) if d in op.dtypes), None)
    with suppress(Exception, SystemExit), np.errstate(all="ignore"):  # The cases report it.
        for sample in op.draw_samples(Sampler(dtype)) if dtype and op.decomposition else ():
            inputs = [conversion.convert(x, device=host) for x in sample.inputs]
            with scope.Changed(device=host, interpreters=(lister,)):
                dispatch.apply(op.name, inputs, sample.attrs)
    return frozenset({op, *lister.ops})


def uses(op: Op, *names: str) -> bool:
    """Whether it is, or decomposes into, each of these primitives."""
    return set(names) <= {part.name for part in _parts(op)}


def multiplies_matrices(op: Op) -> bool:
    return any(part.family == "bilinear" for part in _parts(op))


def accumulates(op: Op) -> bool:
    """Whether a result may be a sum of many elements."""

    def adds(part: Op) -> bool:
        if part.name in PRIMITIVES:
            return part.name in _ADDING
        # What has no decomposition may do anything, unless it is ours and not linear.
        is_opaque = part.decomposition is None and "identity" not in part.traits
        return is_opaque and (part.family == "linear" or "exact" not in part.traits)

    return op.family != "elementwise" and (op.family == "bilinear" or any(map(adds, _parts(op))))


@lru_cache(1024)
def has_tiles(op: Op) -> bool:
    """Whether it multiplies matrices, or its samples grow with the sampler's `tile`."""

    def shapes(tile: int) -> list[tuple[int, ...]]:
        samples = op.draw_samples(Sampler(next(iter(op.dtypes)), tile=tile))
        return [x.shape for sample in samples for x in sample.inputs]

    with suppress(Exception, SystemExit), np.errstate(all="ignore"):  # The cases report it.
        return multiplies_matrices(op) or shapes(1) != shapes(2)
    return False
