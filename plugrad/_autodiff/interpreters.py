"""What transforms need to know of the other interpreters that are open."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plugrad._autodiff.batched import BatchInterpreter
from plugrad_core.engine import scope
from plugrad_core.engine.backward import RuleWrapper
from plugrad_core.extend import Tensor


class DeferringInterpreter(scope.Interpreter):
    """Its ops may be differentiated later, by tapes that are not open now, as a tracer's are."""

    def defers_gradients(self) -> bool:
        return True

    def recomputed(self, call: Callable[[], Any], f: Any) -> Any:
        """`call()`, which runs `f`, such that those tapes keep none of its intermediate values."""
        return call()


class RematInterpreter(DeferringInterpreter, scope.BlockInterpreter):
    """Sees one of `recompute_grad`'s two calls, which run the same ops under different tapes."""

    def same_choice(self, choice: str) -> str:
        """`choice` in the first call, and in the second what was chosen at that point then."""
        raise NotImplementedError


def innermost_deferring(interpreters: Sequence[scope.Interpreter]) -> DeferringInterpreter | None:
    found = (each for each in reversed(interpreters) if isinstance(each, DeferringInterpreter))
    return next((each for each in found if each.defers_gradients()), None)


def in_remat(interpreters: Sequence[scope.Interpreter]) -> bool:
    return any(isinstance(each, RematInterpreter) for each in interpreters)


def rule_wrapper() -> RuleWrapper:
    """That of the backward pass that is running, such as `strong_zeros`."""
    state = scope.current().backward
    return state.wrapper if state else None


def is_followed(tensor: Tensor, interpreters: Sequence[scope.Interpreter]) -> bool:
    """Whether one of `interpreters` differentiates `tensor`, or the batch that it stands for."""
    for each in reversed(interpreters):
        if isinstance(each, BatchInterpreter):
            tensor = each.batch.unwrapped(tensor)
        elif each._follows(tensor):
            return True
    return False


def differentiates(interpreter: scope.Interpreter) -> bool:
    return type(interpreter)._follows is not scope.Interpreter._follows


@contextmanager
def undifferentiated() -> Iterator[None]:
    """A block that the open tapes and accumulators do not see."""
    rest = [each for each in scope.current().interpreters if not differentiates(each)]
    with scope.Changed(interpreters=tuple(rest)):
        yield
