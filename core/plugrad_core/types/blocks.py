"""`reusable`: public `with` blocks from generators."""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

from plugrad_core.types.errors import FailedPreconditionError

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")


class Block(Generic[Value]):
    """Runs a new generator up to its `yield` at each entry, and closes it at the exit."""

    def __init__(self, start: functools.partial[Any]) -> None:
        self._start = start
        self._generator: Generator[Value, None, None] | None = None

    def __enter__(self) -> Value:
        if getattr(self._generator, "gi_suspended", False):
            name = self._start.func.__name__
            raise FailedPreconditionError(f"This block is open already. Call {name} again.")
        self._generator = generator = self._start()
        try:
            return next(generator)  # type: ignore[no-any-return]
        except BaseException:  # Ctrl-C, after which Python would not call `__exit__`.
            generator.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self._generator.close()  # type: ignore[union-attr]

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As a decorator, it puts each call in a block of its own."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with Block(self._start):
                return function(*args, **kwargs)

        return wrapper


def reusable(
    generator: Callable[Parameters, Iterator[Value]],
) -> Callable[Parameters, Block[Value]]:
    """Like `contextlib.contextmanager`, but a block can be entered again once it has ended.

    The generator must clean up in `finally` or `with`: it is closed, and never sees an error.
    """

    @functools.wraps(generator)
    def make(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Block[Value]:
        return Block(functools.partial(generator, *args, **kwargs))

    return make
