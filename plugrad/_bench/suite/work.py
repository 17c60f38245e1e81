"""The work behind each case, as a function of no arguments that is ready to be timed."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import plugrad as pg

from .arguments import SIDES, first_sample
from .cases import OP_PASSES, Case
from .internals import registry
from .workloads import WORKLOADS

Work = Callable[[], object]

CHAIN_LENGTH = 100


class Absent(Exception):
    """This plugrad, on this machine, has nothing to measure for the case."""


def prepare(case: Case) -> Work:
    if case.phase in OP_PASSES:
        return _op(case)
    if (case.subject, case.size) in WORKLOADS:
        return _training_step(case)
    return {"overhead": _overhead, "transfer": _transfer}[case.subject](case)


def functions() -> SimpleNamespace:
    """What a workload needs of plugrad."""
    return SimpleNamespace(exp=pg.exp, tanh=pg.tanh, sum=pg.reduce_sum, mean=pg.reduce_mean)


def _op(case: Case) -> Work:
    if case.subject not in registry.current().op_names():
        raise Absent(f"there is no op {case.subject}")
    op = registry.current().op(case.subject)
    if pg.as_dtype(case.dtype) not in op.dtypes:
        raise Absent(f"{op.name} does not take {case.dtype}")
    if (sample := first_sample(op, case.dtype, case.size)) is None:
        raise Absent(f"{op.name} has no samples; give its definition a `samples` function")
    inputs = [pg.constant(array) for array in sample.inputs]
    forward = partial(getattr(pg.raw_ops, op.name), *inputs, **sample.attrs)
    if case.phase == "forward":
        return forward
    if registry.current().gradient(op.name).state not in ("rule", "decomposition"):
        raise Absent(f"{op.name} has no gradient")
    sources = [x for x in inputs if x.dtype.is_floating]
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        outputs = forward()
    targets = [y for y in pg.nest.flatten(outputs) if y.dtype.is_floating]
    if not (sources and targets):
        raise Absent(f"{op.name} has no float input and output")
    # Not ones_like, which may be a view of one number, and so quicker to read than a gradient is.
    upstream = [pg.constant(np.ones(tuple(y.shape), y.dtype.dtype)) for y in targets]
    backward = partial(tape.gradient, targets, sources, upstream)
    try:
        gradients = backward()
    except pg.errors.MissingGradientError as error:
        raise Absent(error) from error
    if all(gradient is None for gradient in gradients):
        raise Absent(f"the gradient of {op.name} is None")
    return backward


def _overhead(case: Case) -> Work:
    start = pg.constant(np.ones(1, case.dtype))

    def dispatch() -> Any:
        x = start
        for _ in range(CHAIN_LENGTH):
            x = x * start
        return x

    def tape() -> Any:
        with pg.GradientTape() as recording:
            recording.watch(start)
            end = dispatch()
        return recording.gradient(end, start)

    return {"dispatch": dispatch, "tape": tape}[case.phase]


def _transfer(case: Case) -> Work:
    array = np.ones((SIDES[case.size],) * 2, case.dtype)
    return partial(pg.constant, array) if case.phase == "upload" else pg.constant(array).numpy


def _training_step(case: Case) -> Work:
    compiled = case.phase.startswith("function")
    if compiled and not hasattr(pg, "function"):
        raise Absent("this plugrad has no `function`")
    workload, ops = WORKLOADS[case.subject, case.size](), functions()
    variables = [pg.Variable(array) for array in workload.parameters]
    # The rate is tiny so that the last step timed works on the same numbers as the first.
    optimizer = pg.optimizers.SGD(1e-9)

    def step(*data: Any) -> Any:
        with pg.GradientTape() as tape:
            loss = workload.loss(ops, variables, data)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    wrap = getattr(pg, "function") if compiled else lambda plain: plain  # noqa: B009
    return partial(wrap(step), *map(pg.constant, workload.data))
