"""Warns of the parts of a function that `grad` took for constants, since its tape is hidden."""

import dis
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from plugrad._autodiff.ancestry import ancestors_of
from plugrad._autodiff.explain import Step, recomputes, steps_of
from plugrad._autodiff.history import ObservedTape
from plugrad_core.extend import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity, locations
from plugrad_core.types.errors import PlugradWarning

_ADDERS = ("add", "append", "appendleft", "extend", "insert")


def warn(tape: ObservedTape, value: Tensor, arguments: Sequence[Any]) -> None:
    """`tape` has recorded how `value` came from tensors that stand for `arguments`."""
    variables = [each for each in arguments if isinstance(each, Variable)]
    escapes = [
        event
        for event in tape._events
        if event.kind == "escape" and event.ids[0] in tape._followed and _is_kept(event.location)
    ]
    if variables:
        inputs = [*[record._input_ids for record in tape._records], *tape._unfollowed]
        used = set().union(*inputs)
        variables = [each for each in variables if each._id in used]
    if not variables and not escapes:
        return
    makers = {y: step for step in reversed([*steps_of(tape)]) for y in step.outputs}
    ancestors = _ancestors(tape, makers, [value._id])
    if direct := [each._name for each in variables if each._id in ancestors]:
        locations.warn(
            f"The function reads the variable {direct[0]!r} directly, and the gradient leaves that "
            "use out: the function gets the variable's value as its argument. Compute with the "
            "argument, or use a GradientTape. If this is meant, pass variable.read_value().",
            PlugradWarning,
        )
    made = (identity.FROM_NUMPY, identity.FROM_PYTHON)
    newest = max((each for each in ancestors if identity.birth(each) in made), default=0)
    covered = [step for step in makers.values() if _has_own_gradient(tape, step)]
    for event in escapes:
        if event.time > newest:
            break
        behind = _ancestors(tape, makers, event.ids)
        if not any(step.time > event.time and behind & set(step.inputs) for step in covered):
            locations.warn(
                "The gradient may be incomplete: a value that depends on the argument leaves "
                f"through NumPy at {locations.describe(event.location)}, and a constant made after "
                "that feeds the result. Use plugrad ops instead. If no gradient should flow there, "
                "read pg.stop_gradient(value).",
                PlugradWarning,
            )
            break


def _has_own_gradient(tape: ObservedTape, step: Step) -> bool:
    return step.record is not None and step.record._carries_rule and not recomputes(tape, step)


def _ancestors(tape: ObservedTape, makers: dict[int, Step], ids: Iterable[int]) -> set[int]:
    """What led to `ids` since the tape was opened, without the insides of custom gradients."""

    def parents(tensor: int) -> Sequence[int]:
        if (step := makers.get(tensor)) is None or step.time < tape._events[0].time:
            return ()
        return step.inputs[len(step.outputs) if _has_own_gradient(tape, step) else 0 :]

    return ancestors_of(ids, parents)


@lru_cache(maxsize=256)
def _is_kept(location: locations.Location) -> bool:
    """Whether the statement there keeps its result, unlike `log.append(x.numpy())` or an `if`.

    Logging is often followed by arrays that have nothing to do with it, such as the data of a fit.
    """
    code, offset = location
    steps = [*dis.get_instructions(code)]
    ends = ("POP_", "STORE_", "RETURN_", "YIELD_", "JUMP_BACKWARD")
    end = next((s for s in steps if s.offset > offset and s.opname.startswith(ends)), None)
    if end is None or not end.opname.startswith("POP_"):
        return True
    # A container that it adds to is no log if the code goes on to use it in another way.
    uses = [(s, after.argval in _ADDERS) for s, after in pairwise(steps) if "LOAD_" in s.opname]
    line = locations.line_number(location)
    filled = {
        _last_name(s) for s, adds in uses if adds and s.positions and s.positions.lineno == line
    }
    return any(s.offset > end.offset and not adds and _last_name(s) in filled for s, adds in uses)


def _last_name(step: dis.Instruction) -> str:
    """From Python 3.13, one instruction may load two names."""
    return step.argrepr.removeprefix("NULL + ").removesuffix(" + NULL").rpartition(", ")[2]
