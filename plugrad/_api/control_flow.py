"""`cond` and `while_loop`. They read their condition, as Python's `if` and `while` do."""

from collections.abc import Callable
from typing import Any

from plugrad._api import nest
from plugrad_core.extend import Tensor, raw_ops
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError


def _as_tensors(structure: Any) -> Any:
    return nest.map_structure(
        lambda leaf: leaf if leaf is None or isinstance(leaf, Tensor) else conversion.convert(leaf),
        structure,
    )


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`. Only that one runs."""
    if not (callable(true_fn) and callable(false_fn)):
        raise ArgumentTypeError("cond needs true_fn and false_fn, as functions of no arguments.")
    return true_fn() if pred else false_fn()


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
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return them."""
    if not (callable(cond) and callable(body)):
        raise ArgumentTypeError("while_loop needs cond and body, as functions of the loop_vars.")
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError(
            f"loop_vars must be a list or tuple of values, not {loop_vars!r}."
        )
    state, count = _as_tensors(loop_vars), 0
    while (maximum_iterations is None or count < maximum_iterations) and cond(*state):
        result = body(*state)
        if len(state) == 1 and not isinstance(result, list | tuple):
            result = [result]
        nest.assert_same_structure(state, result, check_types=False)
        state, count = nest.pack_sequence_as(state, _as_tensors(nest.flatten(result))), count + 1
    return state if back_prop else nest.map_structure(raw_ops.StopGradient, state)
