"""Registering gradients from a script, and overriding them for a block."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from plugrad_core.engine import scope
from plugrad_core.host import registry
from plugrad_core.host.plugin import script
from plugrad_core.types.blocks import reusable
from plugrad_core.types.errors import ArgumentTypeError
from plugrad_core.types.ops import Op, Reads, Rule

Function = TypeVar("Function", bound=Callable[..., Any])


class RegisterGradient:
    """Decorate `rule(op, *upstream)` to make it an op's gradient, in place of any other.

        @pg.RegisterGradient("Cube", reads=["x"])
        def cube_gradient(op, upstream):
            return upstream * 3 * op.inputs[0] ** 2

    `reads` names the inputs, and `"outputs"`, whose values the rule needs. The tape then keeps only
    those. By default it keeps all. With `in_float32`, half precision is computed in float32.
    With `holomorphic`, a rule that is written as for real numbers serves complex ones too.
    """

    def __init__(
        self,
        op_type: str | Op,
        *,
        reads: Reads | None = None,
        in_float32: bool = False,
        holomorphic: bool = False,
    ) -> None:
        self._register = script.gradient(
            op_type, reads=reads, in_float32=in_float32, holomorphic=holomorphic
        )

    def __call__(self, f: Function) -> Function:
        return self._register(f)


def no_gradient(op_type: str | Op) -> None:
    """Mark an op as not differentiable: its gradient is None."""
    script.no_gradient(op_type)


@reusable
def override_gradients(rules: Mapping[str, Callable[..., Any] | Rule | None]) -> Iterator[None]:
    """Use other rules for the ops that are recorded in this block. None means no gradient.

        with pg.override_gradients({"Round": lambda op, upstream: upstream}):
            y = pg.round(x)

    What counts is where an op ran, not where `gradient` is called. Blocks nest.
    """
    if not isinstance(rules, Mapping):
        raise ArgumentTypeError(
            f"override_gradients takes a dict of op names to rules, not {rules!r}."
        )
    checked = {
        registry.current().op(name.name if isinstance(name, Op) else name).name: (
            rule if rule is None or isinstance(rule, Rule) else Rule(rule)
        )
        for name, rule in rules.items()
    }
    with scope.Changed(overrides={**(scope.current().overrides or {}), **checked}):
        yield
