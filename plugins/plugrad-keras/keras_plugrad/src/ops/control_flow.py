"""Branches and loops.

Each hands plugrad a function of this package in place of the one that it is given. A trace watches
the state of its function's package, and that of Keras, which gives many of them, changes all the
time: it counts names, and keeps its scopes there.
"""

from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree

import plugrad as pg
from keras_plugrad.src.conversion import as_tensors, convert_to_tensor, with_variables_read

Function = Callable[..., Any]


def _branch(function: Function, *operands: Any) -> Callable[[], Any]:
    return lambda: with_variables_read(function(*operands))


def _condition(x: Any) -> Any:
    return x if type(x) is bool else convert_to_tensor(x)


def cond(pred: Any, true_fn: Function, false_fn: Function) -> Any:
    return pg.cond(_condition(pred), _branch(true_fn), _branch(false_fn))


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    index = pg.maximum(convert_to_tensor(index, "int32"), 0)
    return pg.switch_case(index, [_branch(each, *operands) for each in branches])


def _like(old: Any, new: Any) -> Any:
    """A loop's next values as tensors. A Python number takes the dtype of what it replaces."""
    olds, news = tree.flatten(old), tree.flatten(new)
    if len(olds) != len(news):
        raise pg.errors.InvalidArgumentError(
            f"A loop carries {len(olds)} values, and its body has returned {len(news)}."
        )
    leaves = [
        y if y is None else convert_to_tensor(y, x.dtype if type(y) is int else None)
        for x, y in zip(olds, news, strict=True)
    ]
    return tree.pack_sequence_as(old, leaves)


def while_loop(
    cond: Function, body: Function, loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    are_several = isinstance(loop_vars, list | tuple)
    results = pg.while_loop(
        lambda *values: _condition(cond(*values)),
        lambda *values: _like(values, body(*values)),
        as_tensors(tuple(loop_vars) if are_several else (loop_vars,)),
        maximum_iterations=maximum_iterations,
    )
    return results if are_several else results[0]


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    first, end = convert_to_tensor(lower, "int32"), convert_to_tensor(upper, "int32")
    return while_loop(
        lambda i, _: i < end, lambda i, x: (i + 1, body_fun(i, x)), (first, init_val)
    )[1]


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Any, Any]:
    if not callable(f):
        raise pg.errors.ArgumentTypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, bool) and (not isinstance(unroll, int) or unroll < 1):
        raise pg.errors.InvalidArgumentError(
            f"`unroll` must be an positive integer or boolean. Received: unroll={unroll}"
        )
    if xs is None and length is None:
        raise pg.errors.InvalidArgumentError("Got no `xs` to scan over and no `length`.")
    rows = [pg.range(length)] if xs is None else as_tensors(tree.flatten(xs))
    if length is not None and any(x.shape[:1] != (length,) for x in rows):
        shapes = [x.shape for x in rows]
        raise pg.errors.InvalidArgumentError(f"`length` is {length}, and `xs` has shapes {shapes}.")

    def step(carry: Any, row: list[pg.Tensor]) -> tuple[Any, Any]:
        new, y = f(carry, None if xs is None else tree.pack_sequence_as(xs, row))
        return _like(carry, new), as_tensors(y)

    return pg.scan_with_carry(step, rows, as_tensors(init), reverse)


def map(f: Function, xs: Any) -> Any:
    return scan(lambda _, x: ((), f(x)), (), xs)[1]


def vectorized_map(function: Function, elements: Any) -> Any:
    return pg.vectorized_map(lambda x: as_tensors(function(x)), as_tensors(elements), warn=False)


def associative_scan(f: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Each round combines every element with the one twice as far before it as in the last."""
    if not callable(f):
        raise pg.errors.ArgumentTypeError(f"`f` should be a callable. Received: f={f}")
    xs = as_tensors(tree.flatten(elems))
    if len({x.shape[axis] for x in xs}) != 1:
        raise pg.errors.InvalidArgumentError(
            "The arrays must have the same first dimension, or size along `axis`, unlike the "
            f"shapes {[x.shape for x in xs]}."
        )

    def parts(*bounds: int | None) -> list[pg.Tensor]:
        return [x[(*[slice(None)] * (axis % x.ndim), slice(*bounds))] for x in xs]

    xs, distance = parts(None, None, -1 if reverse else 1), 1
    while distance < xs[0].shape[axis]:
        earlier, later = parts(None, -distance), parts(distance, None)
        combined = f(tree.pack_sequence_as(elems, earlier), tree.pack_sequence_as(elems, later))
        pairs = zip(parts(None, distance), tree.flatten(combined), strict=True)
        xs, distance = [pg.concat(pair, axis) for pair in pairs], 2 * distance
    return tree.pack_sequence_as(elems, parts(None, None, -1 if reverse else 1))
