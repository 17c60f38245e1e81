"""Branches and loops. Eagerly they are plain Python, and under `function` each is one op."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from plugrad._api import nest
from plugrad._graph import batching, flow, gradients, nests  # noqa: F401 - they register rules
from plugrad._graph.masks import Tensors, present, scattered
from plugrad._graph.tensor_array import TensorArray, is_known
from plugrad._graph.tracer import Body, Tracer, active_tracer, traced
from plugrad._graph.untraceable import Untraceable, at_this_line
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError

Branch = Callable[[], Any]


def _truth(value: Any) -> Any:
    """A condition as a Python bool if it may be read, else as a scalar bool tensor."""
    if is_known(value) or value.shape.num_elements() != 1:
        return bool(value)
    value = raw.Reshape(value, shape=()) if value.shape else value._operand()
    return value if value.dtype.is_bool else value != 0


def _give_up(why: Untraceable) -> None:
    if (tracer := active_tracer()) is not None:
        tracer.give_up(why)


def _choose(index: Any, branches: Sequence[Branch], names: Sequence[str]) -> Any:
    """The result of the branch at `index`, or of the last one if that is out of range."""
    if isinstance(index, Tensor):
        templates, variables = list[Any](), list[list[Any]]()

        def flat(branch: Branch) -> Tensors:
            variables.append([])
            tensors, template = nests.split(branch(), variables[-1])
            templates.append(template)
            return tensors

        try:
            reconcile = partial(nests.reconcile, templates, names)
            results = flow.switch(index, [partial(flat, b) for b in branches], branches, reconcile)
            for place, column in enumerate(zip(*variables, strict=True)):
                if column[0] is not None and all(each is column[0] for each in column):
                    results[place] = column[0]
            return nests.joined(results, templates[0])
        except Untraceable as why:
            _give_up(why)
        index = int(index._read(False))
    return branches[index if 0 <= index < len(branches) else -1]()


def cond(
    pred: Any,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`. Only that one runs.

    Under `function` both are traced, and their results must agree in structure, shape and dtype.
    """
    if not (callable(true_fn) and callable(false_fn)):
        raise ArgumentTypeError("cond needs true_fn and false_fn, as functions of no arguments.")
    return _choose(_truth(pred), [false_fn, true_fn], ["false_fn", "true_fn"])


def _check_callable(what: str, branches: Sequence[Any]) -> None:
    if not branches:
        raise InvalidArgumentError(f"{what} needs at least one branch.")
    if odd := [each for each in branches if not callable(each)]:
        raise ArgumentTypeError(f"{what} takes functions of no arguments, not {odd[0]!r:.60}.")


def switch_case(
    branch_index: Any, branch_fns: Any, default: Branch | None = None, name: str = "switch_case"
) -> Any:
    """The result of the branch at `branch_index`. Out of range, that of `default` or the last.

    `branch_fns` is a list of functions, or a dict or pairs whose keys count up from 0.
    """
    if not isinstance(branch_fns, Mapping | list | tuple):
        raise ArgumentTypeError(f"branch_fns must be a list or a dict, not {branch_fns!r:.60}.")
    listed: list[Any] = [*branch_fns.items()] if isinstance(branch_fns, Mapping) else [*branch_fns]
    if all(isinstance(each, tuple) and len(each) == 2 for each in listed):
        keys = [as_int(key, "A branch's key") for key, _ in listed]
        if sorted(keys) != [*range(len(keys))]:
            raise InvalidArgumentError(f"The branches' keys must count up from 0, unlike {keys}.")
        listed = [listed[keys.index(key)][1] for key in range(len(keys))]
    names = [*(f"branch {index}" for index in range(len(listed))), "default"]
    _check_callable("switch_case", branches := listed + [default] * (default is not None))
    index = branch_index if is_known(branch_index) else branch_index._operand()
    if is_known(index) or index.shape or not index.dtype.is_integer:
        index = as_int(index, "branch_index")
    return _choose(index, branches, names)


def case(
    pred_fn_pairs: Any,
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """The result of the first `(pred, fn)` whose `pred` holds, or else of `default`.

    It is an error if none holds and there is no default, or if several do and it is `exclusive`.
    Unless `strict`, a result that is a list or tuple of one is unpacked.
    """
    if not isinstance(pred_fn_pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pred_fn_pairs
    ):
        raise ArgumentTypeError("case takes a list of (pred, fn) pairs.")
    branches = [fn for _, fn in pred_fn_pairs] + [default] * (default is not None)
    _check_callable("case", branches)
    flags = [_truth(pred) for pred, _ in pred_fn_pairs]
    if any(isinstance(flag, Tensor) for flag in flags):
        held = raw.Cast(conversion.convert([*flags, True]), DstT=dtypes.int32)
        index, count = raw.ArgMax(held, axis=0), raw.Sum(held, axis=0) - 1
    else:
        index, count = [*flags, True].index(True), sum(flags)
    if default is None:
        _require(count > 0, "No condition of case holds, and it has no default.")
    if exclusive:
        _require(count < 2, "Several conditions of case hold, though it is exclusive.")
    names = [*(f"branch {i}" for i in range(len(flags))), "default"]
    return _choose(index, branches if strict else [partial(_unpacked, b) for b in branches], names)


def _require(condition: Any, message: str) -> None:
    if isinstance(condition, Tensor):
        raw.Assert(condition, pieces=(message,))
    elif not condition:
        raise InvalidArgumentError(message)


def _unpacked(branch: Branch) -> Any:
    result = branch()
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def next_carries(result: Any, template: Any) -> Tensors:
    """The tensors of a round's result, which must be like those that `template` was made of."""
    tensors, new = nests.split(result)
    for before, after in zip(
        *(map(nests.kind_of, nest.flatten(t)) for t in (template, new)), strict=True
    ):
        if before != after:
            raise Untraceable(at_this_line(f"changes a loop's value from {before} to {after}"))
    return tensors


def nested_like(state: Any, result: Any) -> Any:
    """A round's result as tensors, nested as `state` is."""
    try:
        nest.assert_same_structure(state, result, check_types=False)
    except InvalidArgumentError as error:
        error.args = (f"A loop's body must return values nested like those it carries. {error}",)
        raise
    return nest.pack_sequence_as(state, nests.as_tensors(nest.flatten(result)))


def stop_gradients(structure: Any) -> Any:
    """For `back_prop=False`."""

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, TensorArray):
            return leaf._holding(stop(leaf._stacked()))
        return leaf if leaf is None else raw.StopGradient(leaf)

    return nest.map_structure(stop, structure)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return them.

    Under `function` the body is traced once, and must keep each value's shape and dtype.
    """
    if not (callable(cond) and callable(body)):
        raise ArgumentTypeError("while_loop needs cond and body, as functions of the loop_vars.")
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError(
            f"loop_vars must be a list or tuple of values, not {loop_vars!r}."
        )
    most = maximum_iterations
    if not (most is None or isinstance(most, Operand)):
        most = None if most == math.inf else math.ceil(most)

    def goes_on(state: Any, count: Any) -> Any:
        within = most is None or _truth(count < most)
        return _choose(within, [lambda: False, lambda: _truth(cond(*state))], ["the limit", "cond"])

    def advanced(state: Any) -> Any:
        result = body(*state)
        bare = len(state) == 1 and not isinstance(result, list | tuple)
        return nested_like(state, [result] if bare else result)

    def step(template: Any, carried: Tensors) -> Tensors:
        state = advanced(nests.joined(carried[2:], template))
        count = None if most is None else carried[1] + 1
        return [conversion.convert(goes_on(state, count)), count, *next_carries(state, template)]

    state, why = nests.as_tensors(loop_vars), None
    flag, count = goes_on(state, 0), 0
    if flag is not False and active_tracer() is not None:
        try:
            tensors, template = nests.split(state)
            dtype = most.dtype if isinstance(most, Operand) else dtypes.int64
            zero = None if most is None else conversion.convert(0, dtype)
            initial = [conversion.convert(flag), zero, *tensors]
            results = flow.loop(partial(step, template), initial, [body, cond])
            state, flag = nests.joined(results[2:], template), False
        except Untraceable as error:
            why = error.with_traceback(None)
    while True:
        if why is not None and not is_known(flag):  # Until then the loop is unrolled in the trace.
            _give_up(why)
        if not flag:
            return state if back_prop else stop_gradients(state)
        state, count = advanced(state), count + 1
        flag = goes_on(state, count)


def _recomputed(call: Callable[[], Any], f: Any) -> Any:
    """One Call, whose gradient then runs its graph again."""
    templates: list[Any] = []

    def flat() -> Tensors:
        tensors, template = nests.split(call())
        templates.append(template)
        return tensors

    try:
        bodies: list[Body]
        with traced([flat], [], [f]) as bodies:
            closure, results = flow.Closure(bodies, 0), present(bodies[0].results)
            graph = closure.graph(bodies[0], results, [y.type for y in results])
    except Untraceable:
        return call()
    outputs = closure.apply("Call", [], 0, graph=graph)
    return nests.joined(scattered(bodies[0].results, outputs), templates[0])


Tracer._recompute = _recomputed
