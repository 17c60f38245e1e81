"""Taking, stopping, replacing and recomputing gradients."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from keras.src import tree
from keras.src.backend.common import global_state
from keras.src.backend.common.backend_utils import standardize_argnums

import plugrad as pg
from keras_plugrad.src.conversion import as_tensors, convert_to_tensor, with_variables_read

Function = Callable[..., Any]

# What a layer's call depends on besides its arguments, by the names in Keras's global state.
_MUTABLE_SCOPES = ("current_call_ctx", "remat_scope_stack")
_SCOPES = ("autocast_scope", "stateless_scope", *_MUTABLE_SCOPES)


def stop_gradient(variable: Any) -> Any:
    return tree.map_structure(pg.stop_gradient, as_tensors(variable))


def grad(f: Function, argnums: Any = 0) -> Function:
    def gradient(*args: Any, **kwargs: Any) -> Any:
        arguments, positions = list(args), standardize_argnums(argnums, len(args))
        for i in positions:  # New tensors, in case one is passed twice or captured too.
            arguments[i] = tree.map_structure(pg.identity, as_tensors(args[i]))
        sources = tuple(arguments[i] for i in positions)
        with pg.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            y = convert_to_tensor(f(*arguments, **kwargs))
        found = tape.gradient(y, sources, unconnected_gradients="zero")
        return found[0] if isinstance(argnums, int) else found

    return gradient


def custom_gradient(f: Function) -> Function:
    @pg.custom_gradient
    @functools.wraps(f)  # Its signature tells which argument each gradient is for.
    def forward(*args: Any, **kwargs: Any) -> tuple[Any, Function]:
        y, backward = f(*args, **kwargs)
        upstream = inspect.signature(backward).parameters.get("upstream")
        if upstream is None or upstream.kind is not upstream.KEYWORD_ONLY:
            return y, backward
        return y, lambda *given: backward(*args, upstream=given if given[1:] else given[0])

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*with_variables_read(args), **with_variables_read(kwargs))

    return call


def _scopes() -> dict[str, Any]:
    return {name: global_state.get_global_attribute(name) for name in _SCOPES}


@contextmanager
def _inside(scopes: dict[str, Any]) -> Iterator[None]:
    before = _scopes()
    try:
        for name, scope in scopes.items():
            global_state.set_global_attribute(name, scope)
        yield
    finally:
        for name, scope in before.items():
            global_state.set_global_attribute(name, scope)


def remat(f: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        scopes = _scopes()
        changing = {name: copy.copy(scopes[name]) for name in _MUTABLE_SCOPES}

        def again(*args: Any, **kwargs: Any) -> Any:
            """The backward pass runs when the layers' scopes have closed."""
            with _inside(scopes | {name: copy.copy(each) for name, each in changing.items()}):
                return f(*args, **kwargs)

        return pg.recompute_grad(again)(*with_variables_read(args), **with_variables_read(kwargs))

    return call
