"""Loops over the first axis of tensors: `scan`, `map_fn`, `foldl` and `foldr`."""

from collections.abc import Callable
from typing import Any

from plugrad._api import nest
from plugrad._api.arguments import on_device_of
from plugrad._api.specs import TensorSpec
from plugrad._autodiff.structural import repeated, stack_results, structural_op
from plugrad._graph import flow, nests
from plugrad._graph.control_flow import nested_like, next_carries, stop_gradients
from plugrad._graph.masks import Tensors
from plugrad._graph.tracer import active_tracer
from plugrad._graph.untraceable import Untraceable
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError


def _elements(what: str, fn: Any, elems: Any) -> Any:
    if not callable(fn):
        raise ArgumentTypeError(f"{what} takes a function first, not {fn!r:.60}.")
    with on_device_of(*nest.flatten(elems)):
        elems = nest.map_structure(conversion.convert, elems)
    shapes = [tuple(x.shape) for x in nest.flatten(elems)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise InvalidArgumentError(
            f"{what} needs tensors whose first axes have one size, and elems has the shapes "
            f"{shapes}. A list counts as a nest, not as one tensor."
        )
    return elems


def _iterate(
    what: str,
    fn: Any,
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    elems: Any,
    reverse: bool,
) -> tuple[Any, Any]:
    """`step(state, row)` gives the next state and a result. Returns the last, and them stacked."""
    wholes, templates = nest.flatten(elems), list[Any]()
    length, tracer = len(wholes[0]), active_tracer()

    def flat(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        new, result = step(nests.joined(carried, template), nest.pack_sequence_as(elems, rows))
        results, shape = nests.split(result)
        templates.append(shape)
        return next_carries(new, template), results

    if tracer is not None or not length:  # With no rows, only a trace tells the results' shapes.
        try:
            tensors, template = nests.split(state)
            carried, stacked = flow.scan(flat, tensors, wholes, length, reverse, [fn])
            return nests.joined(carried, template), nests.joined(stacked, templates[-1])
        except Untraceable as why:
            if not length:
                raise InvalidArgumentError(
                    f"{what} has no rows, and no trace tells the shapes of its results, since the "
                    f"function {why.what}."
                ) from why.__cause__
            assert tracer is not None
            tracer.give_up(why)
    results = []
    rows = [*zip(*(structural_op("Unpack", [x]) for x in wholes), strict=True)]
    for row in reversed(rows) if reverse else rows:
        state, result = step(state, nest.pack_sequence_as(elems, row))
        results.append(result)
    return state, nest.map_structure(
        lambda *column: stack_results(column[::-1] if reverse else column, what, "a result"),
        *results,
        check_types=False,
    )


def _accumulate(
    what: str, fn: Any, elems: Any, initializer: Any, reverse: bool, stacks: bool
) -> Any:
    elems = _elements(what, fn, elems)
    wholes = nest.flatten(elems)
    if initializer is None:
        if not len(wholes[0]):
            raise InvalidArgumentError(f"{what} needs an initializer, since elems is empty.")
        first = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
        elems = nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems)
    else:
        with on_device_of(*wholes):
            first = nests.as_tensors(initializer)

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = nested_like(state, fn(state, row))
        return state, state if stacks else ()

    if not len(nest.flatten(elems)[0]):
        size = int(initializer is None)
        return nest.map_structure(lambda x: repeated(x, size), first) if stacks else first
    last, stacked = _iterate(what, fn, step, first, elems, reverse)
    if not stacks or initializer is not None:
        return stacked if stacks else last
    return nest.map_structure(
        lambda x, ys: structural_op(
            "ConcatV2", [ys, x[None]] if reverse else [x[None], ys], axis=0
        ),
        first,
        stacked,
    )


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Each state of `state = fn(state, row)` over the rows of `elems`, stacked.

        pg.scan(lambda total, x: total + x, pg.constant([1, 2, 3]))  # [1, 3, 6]

    `elems` and the state may be nests. With no `initializer`, the first row is the first state.
    Under `function`, `fn` is traced once, however many rows there are.
    """
    result = _accumulate("scan", fn, elems, initializer, bool(reverse), stacks=True)
    return result if back_prop else stop_gradients(result)


def scan_with_carry(
    fn: Callable[[Any, Any], tuple[Any, Any]], elems: Any, initializer: Any, reverse: bool = False
) -> tuple[Any, Any]:
    """The last carry of `carry, y = fn(carry, row)` over the rows, and each `y` stacked.

        pg.scan_with_carry(lambda sum, x: (sum + x, -sum), pg.constant([1, 2]), 0)  # 3, [0, -1]

    This is JAX's `scan`. `elems`, the carry and `y` may be nests, and None stands for nothing.
    """
    elems = _elements("scan_with_carry", fn, elems)

    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        if not isinstance(pair := fn(carry, row), list | tuple) or len(pair) != 2:
            raise InvalidArgumentError("scan_with_carry's function must return a pair: (carry, y).")
        with on_device_of(*nest.flatten(row)):
            return nested_like(carry, pair[0]), nests.as_tensors(pair[1])

    with on_device_of(*nest.flatten(elems)):
        first = nests.as_tensors(initializer)
    return _iterate("scan_with_carry", fn, step, first, elems, bool(reverse))


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last state of `scan`."""
    result = _accumulate("foldl", fn, elems, initializer, False, stacks=False)
    return result if back_prop else stop_gradients(result)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """`foldl`, from the last row to the first."""
    result = _accumulate("foldr", fn, elems, initializer, True, stacks=False)
    return result if back_prop else stop_gradients(result)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn` of each row of `elems`, one after another, stacked. `vectorized_map` is faster.

    `fn_output_signature`, or `dtype`, is a nest of dtypes or `TensorSpec`s that the results must
    fit. Unlike in TensorFlow, it may always be left out.
    """
    elems = _elements("map_fn", fn, elems)
    wanted = dtype if fn_output_signature is None else fn_output_signature

    def checked(spec: Any, y: Any) -> Any:
        y = conversion.convert(y, spec.dtype if isinstance(spec, TensorSpec) else spec)
        if isinstance(spec, TensorSpec) and not spec.is_compatible_with(y):
            raise InvalidArgumentError(f"map_fn's function returned {y._type.spec}, not {spec}.")
        return y

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        result = fn(row)
        with on_device_of(*nest.flatten(row)):
            if wanted is None:
                return state, nests.as_tensors(result)
            return state, nest.map_structure(checked, wanted, result, check_types=False)

    result = _iterate("map_fn", fn, step, (), elems, False)[1]
    return result if back_prop else stop_gradients(result)
