"""What a profiler is told. It only watches, so all runs as it would without one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from plugrad_core.types.devices import Device
from plugrad_core.types.ops import Op
from plugrad_core.types.values import TensorType


@dataclass(eq=False)
class Expansion:
    """One call of an op that runs as other ops, by its formula.

    Attributes:
        forward: If set, this stands for the backward pass through that call.
        is_rule: The ops are those of the op's gradient rule instead.
    """

    op: Op
    inputs: tuple[TensorType, ...]
    attrs: Mapping[str, Any]
    device: Device
    forward: Expansion | None = None
    is_rule: bool = False

    @property
    def call(self) -> Expansion:
        """What the forward and the backward pass share."""
        return self.forward or self

    @cached_property
    def _backward(self) -> Expansion:
        return Expansion(self.op, self.inputs, self.attrs, self.device, self, self.is_rule)


Within = tuple[Expansion, ...]
"""The calls that an op is a part of, outermost first."""


def outermost(within: Within) -> str | None:
    return within[0].op.name if within else None


def backward_of(within: Within) -> Within:
    return tuple([each if each.forward else each._backward for each in within])


class Profiler(Protocol):
    """Each method returns `run(*args)`."""

    fused: bool
    """Whether a graph's compiled kernels may take in several of the ops that were traced."""

    def op(self, plan: Any, run: Callable[..., Any], *args: Any) -> Any:
        """An eager op, whose result is a list of values."""

    def graph(self, run: Callable[..., Any], *args: Any) -> Any:
        """One run of a graph. Only the nodes that it announces are timed."""

    def node(self, plan: Any, within: Within, run: Callable[..., Any], *args: Any) -> Any:
        """A graph's op."""

    def compiled(
        self,
        ops: Sequence[str],
        device: Device,
        within: Within,
        run: Callable[..., Any],
        *args: Any,
    ) -> Any:
        """A graph's kernel for several `ops`."""
