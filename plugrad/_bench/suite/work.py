"""The work behind each case, as a function of no arguments that is ready to be timed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.extend import Op

from .arguments import SIDES, sample_at
from .blocks import BLOCKS
from .calls import OpCall
from .cases import OP_PASSES, Case
from .internals import registry
from .workloads import WORKLOADS

CHAIN_LENGTH = 100
STEPS = WORKLOADS | {(name, "large"): build for name, build in BLOCKS.items()}
"""The workloads whose training step is timed, by subject and size."""


class Work(NamedTuple):
    """`run` is what is timed. `ops` does the same op by op, for its arithmetic to be counted.

    `attrs` is None unless the work is a pass of one op.
    """

    run: Callable[[], Any]
    ops: Callable[[], Any] | None = None
    inputs: Sequence[Any] = ()
    attrs: Mapping[str, Any] | None = None


class Absent(Exception):
    """This plugrad, on this machine, has nothing to measure for the case."""


def prepare(case: Case, source: Any = None) -> Work:
    """`source` has what the case's name cannot say: an `OpCall`, or a model and its survey."""
    if case.phase in OP_PASSES:
        return _op(case, source)
    if source is not None:
        return _model(case, *source)
    if (case.subject, case.size) in STEPS:
        return _training_step(case)
    return Work({"overhead": _overhead, "transfer": _transfer}[case.subject](case))


def python_fold(advance: Any, items: Any, state: Any) -> Any:
    for at in range(items.shape[0]):
        state = advance(state, items[at])
    return state


def functions(compiled: bool = False) -> SimpleNamespace:
    """What a workload needs of plugrad."""

    def conv(x: Any, filters: Any, stride: int) -> Any:
        margin = [filters.shape[0] // 2] * 2
        return pg.nn.conv2d(x, filters, stride, [[0, 0], margin, margin, [0, 0]])

    named = {
        pg: ("exp", "sin", "tanh", "sigmoid", "reshape", "transpose", "concat"),
        pg.math: ("log",),
        pg.nn: ("relu", "softmax", "gelu", "layer_norm"),
    }
    # An earlier commit may lack some, and then only the workloads that use them are skipped.
    found = {n: getattr(m, n, partial(_lacking, n)) for m, names in named.items() for n in names}
    batch_norm = getattr(pg.nn, "batch_norm", partial(_lacking, "batch_norm"))
    return SimpleNamespace(
        **found,
        sum=pg.reduce_sum,
        mean=pg.reduce_mean,
        conv=conv,
        batch_norm=lambda *inputs: batch_norm(*inputs)[0],
        fold=getattr(pg, "foldl", partial(_lacking, "foldl")) if compiled else python_fold,
    )


def _lacking(name: str, *arguments: Any) -> Any:
    raise Absent(f"this plugrad has no `{name}`")


def _sampled(op: Op, case: Case) -> OpCall:
    if pg.as_dtype(case.dtype) not in op.dtypes:
        raise Absent(f"{op.name} does not take {case.dtype}")
    if (sample := sample_at(op, case.dtype, case.size)) is None:
        if case.size not in SIDES:
            raise Absent(f"{op.name} has no sample of the size {case.size}")
        raise Absent(f"{op.name} has no samples; give its definition a `samples` function")
    needs = [pg.as_dtype(x.dtype).is_floating for x in sample.inputs]
    return OpCall(op.name, case.dtype, sample.inputs, sample.attrs, needs)


def _op(case: Case, call: OpCall | None) -> Work:
    if case.subject not in registry.current().op_names():
        raise Absent(f"there is no op {case.subject}")
    call = call or _sampled(registry.current().op(case.subject), case)
    inputs = [
        pg.extend.to_tensor(x.item(), pg.as_dtype(x.dtype)) if is_literal else pg.constant(x)
        for x, is_literal in zip_longest(call.inputs, call.literals)
    ]
    forward = partial(getattr(pg.raw_ops, call.op), *inputs, **call.attrs)
    if case.phase == "forward":
        return Work(forward, forward, inputs, call.attrs)
    if registry.current().gradient(call.op).state not in ("rule", "decomposition"):
        raise Absent(f"{call.op} has no gradient")
    sources = [x for x, need in zip(inputs, call.needs, strict=True) if need]
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        outputs = forward()
    targets = [y for y in pg.nest.flatten(outputs) if y.dtype.is_floating]
    if not (sources and targets):
        raise Absent(f"{call.op} has no float input and output")
    # Not ones_like, which may be a view of one number, and so quicker to read than a gradient is.
    upstream = [pg.constant(np.ones(tuple(y.shape), y.dtype.dtype)) for y in targets]
    backward = partial(tape.gradient, targets, sources, upstream)
    try:
        gradients = backward()
    except pg.errors.MissingGradientError as error:
        raise Absent(error) from error
    if all(gradient is None for gradient in gradients):
        raise Absent(f"the gradient of {call.op} is None")
    return Work(backward, backward, inputs, call.attrs)


def _overhead(case: Case) -> Callable[[], Any]:
    start = pg.constant(np.ones(1, pg.as_dtype(case.dtype).dtype))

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


def _transfer(case: Case) -> Callable[[], Any]:
    array = np.ones((SIDES[case.size],) * 2, pg.as_dtype(case.dtype).dtype)
    return partial(pg.constant, array) if case.phase == "upload" else pg.constant(array).numpy


def _training_step(case: Case) -> Work:
    compiled = case.phase.startswith("function")
    if compiled and not hasattr(pg, "function"):
        raise Absent("this plugrad has no `function`")
    workload, dtype = STEPS[case.subject, case.size](), pg.as_dtype(case.dtype).dtype
    with np.errstate(over="ignore"):  # A mask's -1e9 may as well be infinite.
        variables = [pg.Variable(array.astype(dtype, copy=False)) for array in workload.parameters]
        data = [pg.constant(array.astype(dtype, copy=False)) for array in workload.data]
    # The rate is tiny so that the last step timed works on the same numbers as the first.
    optimizer, ops = pg.optimizers.SGD(1e-9), functions(compiled)

    def differentiate(ops: Any, data: Sequence[Any]) -> tuple[Any, Any]:
        with pg.GradientTape() as tape:
            loss = workload.loss(ops, variables, data)
        return loss, tape.gradient(loss, variables)

    def step(*data: Any) -> Any:
        loss, gradients = differentiate(ops, data)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return loss

    run = partial(pg.function(step) if compiled else step, *data)
    return Work(run, partial(differentiate, functions(), data), data)


def _model(case: Case, model: Any, by_inputs: bool) -> Work:
    from .models import gradients

    function, inputs = model.load()
    function(*inputs)  # Layers make their variables in their first call.

    def step(*inputs: Any) -> Any:
        is_forward = case.phase.endswith("forward")
        return function(*inputs) if is_forward else gradients(function, inputs, by_inputs)

    run = partial(pg.function(step, strict=True) if "function" in case.phase else step, *inputs)
    try:
        run()
    except pg.errors.TracingError as error:
        raise Absent(error) from error
    tensors = [x for x in pg.nest.flatten(inputs) if pg.is_tensor(x)]
    return Work(run, partial(step, *inputs), tensors)
