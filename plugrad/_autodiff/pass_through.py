"""Functions whose gradient is the upstream gradient, unchanged."""

import functools
from collections.abc import Callable
from typing import Any

from plugrad._api.arguments import listed
from plugrad._api.arrays import identity
from plugrad._autodiff.custom_gradient import custom_gradient
from plugrad_core.extend import Tensor


def identity_n(input: Any, name: str | None = None) -> list[Tensor]:
    """`identity` of each tensor in a list."""
    return [identity(each) for each in listed(input)]


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` with the gradient of the identity: each result's goes to the argument in its place.

        quantize = pg.grad_pass_through(pg.round)  # The straight-through estimator.

    The variables that `f` reads get no gradient from it.
    """

    def gradients(*upstream: Tensor, variables: Any = None) -> Any:
        return upstream if variables is None else (upstream, [None] * len(variables))

    @custom_gradient
    @functools.wraps(f)
    def passed(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs), gradients

    return passed  # type: ignore[no-any-return]
