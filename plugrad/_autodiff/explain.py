"""Why is my gradient None? Replays what a tape knows, and follows the source towards the target.

A tape keeps ids, never values, of every op in its block, and `recent_ops` does the same
for the last ops outside any. Each tensor that the source reaches is marked as either still
connected, or with the first cut on its way.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plugrad._autodiff import barriers
from plugrad._autodiff.ancestry import ancestors_of
from plugrad._autodiff.history import Event, ObservedTape
from plugrad_core.extend import DType, Record
from plugrad_core.frontend.tensor import Operand, Tensor, recent_ops
from plugrad_core.frontend.variable import Variable, VariableSlice
from plugrad_core.types import identity
from plugrad_core.types.identity import birth
from plugrad_core.types.locations import Location, describe

CONNECTED = ""  # The mark of a tensor that no cut separates from the source.


class Step(NamedTuple):
    """One op. `record` is None if the tape did not follow it. `seen`: it ran in the block.

    The way through a dataset or a queue is a step too, which has a `crossing`.
    """

    time: int
    outputs: Sequence[int]
    inputs: Sequence[int]
    record: Record | None
    seen: bool
    crossing: barriers.Crossing | None = None


def explain(tape: ObservedTape, targets: Sequence[Any], source: Tensor | Variable) -> str:
    opened = [event.location for event in tape._events if event.kind == "open"]
    if not opened:
        return "This tape was never opened. Compute the target inside `with tape:`."
    inquiry = _Inquiry(tape, source, describe(opened[-1]))
    not_a_tensor = (
        "The target is no tensor: it was computed with NumPy or Python, which the tape opened at "
        f"{inquiry.block} cannot follow. Use plugrad ops instead."
    )
    answers = [
        inquiry.about(target)
        if isinstance(target, Operand)
        else inquiry.through_numpy(None) or not_a_tensor
        for target in targets
    ]
    if not answers:
        return "There is no target."
    if CONNECTED in answers:
        return f"The target is connected to {inquiry.name}, so there is a gradient."
    return next((answer for answer in answers if answer != inquiry.unused), inquiry.unused)


def steps_of(tape: ObservedTape) -> Iterator[Step]:
    """Every op of which something is known. Where one comes twice, the first knows more."""
    for record in tape._records:
        if record._output_ids:
            yield Step(record._output_ids[0], record._output_ids, record._input_ids, record, True)
    for seen, ops in ((True, tape._unfollowed), (False, recent_ops.copy())):
        for output, *inputs in ops:
            yield Step(output, (output,), inputs, None, seen)
    for each in barriers.crossings(tape):
        yield Step(each.output, (each.output,), each.inputs, None, True, each)


def recomputes(tape: ObservedTape, step: Step) -> bool:
    """Whether the CustomGradient op `step` stands for a call through `recompute_grad`."""
    return any(e.kind == "recompute" and e.ids[0] < step.time < e.time for e in tape._events)


class _Inquiry:
    """All that one source reaches on a tape, each tensor with its mark."""

    def __init__(self, tape: ObservedTape, source: Tensor | Variable, block: str) -> None:
        self.tape, self.source, self.block = tape, source, block
        self.name = (
            f"the variable {source._name!r}" if isinstance(source, Variable) else "the source"
        )
        self.subject = self.name[0].upper() + self.name[1:]  # At the start of a sentence.
        self.unused = (
            f"{self.subject} is unused: in the tape's block at {block} "
            "nothing leads from it to the target."
        )
        self.makers: dict[int, Step] = {}
        steps = []
        for step in steps_of(tape):
            if step.time not in self.makers:  # An op that the tape saw may be a recent op too.
                self.makers.update(dict.fromkeys(step.outputs, step))
                steps.append(step)
        self.marks = {source._id: CONNECTED}
        self.escapes: list[tuple[Event, str]] = []
        items: list[Step | Event] = [*steps, *tape._events]
        for item in sorted(items, key=lambda item: item.time):
            if isinstance(item, Step):
                self._pass_step(item)
            else:
                self._pass_event(item)

    def _pass_step(self, step: Step) -> None:
        if crossing := step.crossing:
            # This outranks an earlier cut, which may be only that no tape sees the ops of a `map`.
            if not self.marks.keys().isdisjoint(step.inputs):
                cause = crossing.cause.format(*map(describe, crossing.locations))
                self.marks.setdefault(crossing.output, cause)
            return
        marks = [
            self.marks[tensor] or self._cut(step, index)
            for index, tensor in enumerate(step.inputs)
            if tensor in self.marks
        ]
        if marks:
            for output in step.outputs:
                if self.marks.get(output) != CONNECTED:
                    self.marks[output] = CONNECTED if CONNECTED in marks else marks[-1]

    def _pass_event(self, event: Event) -> None:
        if event.ids and event.ids[0] in self.marks:
            at = describe(event.location)
            if event.kind == "escape":
                self.escapes.append((event, self.marks[event.ids[0]]))
            elif event.ids[1] != self.source._id:
                self.marks[event.ids[1]] = self.marks[event.ids[0]] or (
                    f"The path goes through an assignment to a variable at {at}, and gradients do "
                    "not pass through state. Compute with the value itself."
                )

    def _cut(self, step: Step, index: int) -> str:
        """Why no gradient flows from a step's outputs to one connected input, or CONNECTED."""
        record = step.record
        if not step.seen:
            return self._outside(step.time, "Part of the path was")
        if record is None or not record._binding.needs[index]:
            return (
                f"{self.subject} was not watched yet when the block at "
                f"{self.block} used it. Call tape.watch before the first use."
            )
        name, at, binding = record.name, record.location, record._binding
        if not binding.flows and "identity" in binding.op.traits:
            return f"The path goes through stop_gradient at {at}."
        if not any(each.dtype.is_differentiable for each in binding.output_types):
            return (
                f"The path goes through a value of {_kind(binding.output_types[0].dtype)} at {at} "
                f"(op {name}). Gradients flow only through complex numbers and floats of 16 bits "
                "or more."
            )
        if not binding.flows:
            return f"The path goes through {name} at {at}, a non-differentiable op."
        if record._carries_rule and index < len(step.outputs):
            return f"The custom gradient at {at} gives no gradient for what its function captured."
        if (step.outputs[0], index) not in self.tape._declined:
            return CONNECTED
        if record._carries_rule and recomputes(self.tape, step):
            return (
                "The path is cut inside the function that was called through "
                f"recompute_grad at {at}. The tape keeps nothing of its ops: to find the line, ask "
                "again without recompute_grad."
            )
        rule = "custom gradient" if record._carries_rule else f"gradient rule of {name}"
        return f"The {rule} at {at} returned None for the input on the path."

    def _state_at(self, time: int) -> tuple[str, Location | None]:
        """The last event before `time` that started or stopped the recording."""
        kinds = ("open", "close", "pause", "resume")
        before = [e for e in self.tape._events if e.kind in kinds and e.time < time]
        return (before[-1].kind, before[-1].location) if before else ("close", None)

    def _reset_after(self, time: int) -> Event | None:
        return next((e for e in self.tape._events if e.kind == "reset" and e.time > time), None)

    def _outside(self, time: int, what: str) -> str:
        state, location = self._state_at(time)
        if state == "pause" and location is not None:
            return f"{what} computed under stop_recording at {describe(location)}."
        if state != "close" and (reset := self._reset_after(time)):
            return f"{what} forgotten when the tape was reset at {describe(reset.location)}."
        why = "Move that computation into the block."
        if state != "close":
            why = (
                "A tape sees only the thread that opened it, and stops at its first gradient call."
            )
        return f"{what} computed outside the tape's block at {self.block}. {why}"

    def _ancestors(self, tensor: int) -> set[int]:
        return ancestors_of([tensor], lambda y: self.makers[y].inputs if y in self.makers else ())

    def _unwatched(self) -> str:
        source, where = self.source, f"the tape opened at {self.block}"
        if isinstance(source, Variable) and not source.trainable:
            return (
                f"The variable {source._name!r} is not watched by {where}: it is frozen "
                "(trainable=False). Make it trainable, or call tape.watch on it."
            )
        if isinstance(source, Variable):
            return (
                f"The variable {source._name!r} is not watched by {where}, which has "
                "watch_accessed_variables=False. Call tape.watch on it."
            )
        if isinstance(source, VariableSlice):
            return (
                f"The source is a new slice of a variable, which is not watched by {where}. Ask "
                "for the variable's gradient, and slice that."
            )
        maker = self.makers.get(source._id)
        if maker is not None and maker.seen:
            return (
                f"The source is a tensor that is not watched by {where}, nor computed from a "
                "watched one. Call tape.watch on it before it is used."
            )
        if any(birth(tensor) == identity.VARIABLE for tensor in self._ancestors(source._id)):
            return (
                f"The source is not watched by {where}: it is a tensor computed from a variable. "
                "If the variable was rebound, as by `v = v - step`, use v.assign or v.assign_sub; "
                "otherwise call tape.watch."
            )
        return f"The source is a tensor that is not watched by {where}. Call tape.watch(source)."

    def through_numpy(self, ancestors: set[int] | None) -> str | None:
        """Blames the conversions after which a constant entered the target's computation.

        `ancestors` is None for a target that is itself no tensor.
        """
        made = (identity.FROM_NUMPY, identity.FROM_PYTHON)
        arrays = [tensor for tensor in ancestors or () if birth(tensor) in made]
        # A Python number is shared, so what tells is when it was used.
        steps = [self.makers[tensor] for tensor in ancestors or () if tensor in self.makers]
        numbers = [s.time for s in steps if identity.LITERAL in map(birth, s.inputs)]
        sure = [
            (e, cut)
            for e, cut in self.escapes
            if ancestors is None or e.time < max(arrays, default=0)
        ]
        suspects = sure or [
            (e, cut) for e, cut in self.escapes if e.scalar and e.time < max(numbers, default=0)
        ]
        places = [*dict.fromkeys(describe(e.location) for e, cut in suspects if cut == CONNECTED)]
        if not places:
            return suspects[-1][1] if suspects else None
        cause = (
            f"leaves through NumPy at {' or '.join(places[:4])}, where a value is turned into an "
            "array or a Python number. What comes back is a constant. Use plugrad ops instead, or "
            "make that code an op with a gradient rule."
        )
        return (
            f"The path {cause}" if sure else f"Unless the number is only logged, the path {cause}"
        )

    def about(self, target: Any) -> str:
        """CONNECTED, or the cause."""
        tape, source = self.tape, self.source
        if not source.dtype.is_differentiable:
            return (
                f"The source has {_kind(source.dtype)}, and the tape opened at {self.block} "
                "follows floats only. Make it a float."
            )
        if target._id == source._id:
            return CONNECTED
        mark = self.marks.get(target._id)
        if mark is None and not target.dtype.is_differentiable:
            return (
                f"The target has {_kind(target.dtype)}, and the tape opened at {self.block} "
                "follows floats only."
            )
        watches_itself = (
            isinstance(source, Variable) and source.trainable and tape._watch_accessed_variables
        )
        if source._id not in tape._followed and not watches_itself:
            if mark is None and (reset := self._reset_after(source._id)):
                return f"{self._unwatched()} The tape was reset at {describe(reset.location)}."
            return self._unwatched()
        if mark is not None:
            return mark
        ancestors = self._ancestors(target._id)
        if cause := self.through_numpy(ancestors):
            return cause
        maker = self.makers.get(target._id)
        late = target._id > self.tape._events[-1].time and self._state_at(target._id)[0] == "close"
        if not (maker and maker.seen) and (late or birth(target._id) == identity.COMPUTED):
            return self._outside(target._id, "The target was")
        # Nothing is known of what another tape saw, or of what happened long ago.
        forgotten = [
            tensor
            for tensor in ancestors
            if birth(tensor) == identity.COMPUTED
            and tensor > source._id
            and tensor not in self.makers
        ]
        if forgotten:
            cause = self._outside(max(forgotten), "the target depends on a value that was")
            return f"The tape saw no path from {self.name} to the target. But {cause}"
        return self.unused


def _kind(dtype: DType) -> str:
    return f"the integer dtype {dtype}" if dtype.is_integer else f"the dtype {dtype}"
