"""What code can ask about the trace that it runs in."""

from typing import Any

from plugrad._graph.symbols import is_concrete
from plugrad._graph.tracer import active_tracer
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.frontend.variable import Variable


def executing_eagerly() -> bool:
    """False while `function` traces the code that asks, and else True."""
    return active_tracer() is None


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of `tensor` in NumPy, or None if another run of this code could find another.

    That is so for a variable, for what depends on an argument or a variable while `function`
    traces, and for an example of `vectorized_map`. A tensor is known whole or not at all, with
    `partial` too. A value that is no tensor is returned as it is.
    """
    if not isinstance(tensor, Tensor):
        return None if isinstance(tensor, Variable) else tensor
    tracer = active_tracer()
    is_known = is_concrete(tensor) and (tracer is None or tracer.is_static(tensor))
    return tensor.numpy() if is_known else None
