"""If, Loop and Scan, as plugrad's control flow wherever their shapes are fixed."""

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing import protos
from plugrad_onnx._importing.program import Body
from plugrad_onnx._importing.shapes import Ints, move_axis
from plugrad_onnx._importing.table import op, require

_ENDLESS = 2**31 - 1  # Exporters write such a limit, or a larger one, for a while loop.


@op("If")
def _if(condition: Tensor, *, then_branch: Body, else_branch: Body) -> Any:
    return tuple(pg.cond(condition, then_branch, else_branch))


def _no_rows(body: Body, first: int) -> list[Any]:
    """The scan outputs of a loop that never ran, by their declared types."""
    kinds = [each.tensor_type for each in body.program.output_types[first:]]
    shapes = [[s if isinstance(s, int) else 0 for s in protos.sizes_of(k) or ()] for k in kinds]
    return [
        pg.zeros([0, *shape], protos.dtype_of(kind.elem_type) if kind.elem_type else pg.float32)
        for kind, shape in zip(kinds, shapes, strict=True)
    ]


@op("Loop")
def _loop(most: Any = None, condition: Any = None, *initial: Any, body: Body) -> Any:
    most = most if most is None else pg.reshape(most, [])
    going = pg.constant(True) if condition is None else pg.reshape(condition, [])
    program, count = body.program, len(initial)
    # As in onnxruntime, the body's condition counts even if the node is given none.
    is_same = program.passed_on.get(program.outputs[0]) == 1
    has_rows = len(program.outputs) > 1 + count

    def advance(i: Tensor, going: Tensor, carried: Sequence[Any]) -> Any:
        flag, *results = body(i, going, *carried)
        return i + 1, going if is_same else pg.reshape(flag, []), results[:count], results[count:]

    i, carried = pg.constant(0, pg.int64), [*initial]
    is_plain = all(isinstance(each, Tensor) for each in initial)
    if is_plain and not has_rows:
        *_, carried = pg.while_loop(
            lambda i, going, carried: going,
            lambda *state: advance(*state)[:3],
            (i, going, carried),
            maximum_iterations=most,
        )
        return tuple(carried)

    # The number of rounds is a size here, so it must be known in Python.
    rounds, rows = None if most is None else int(most), list[Any]()
    is_steady = is_same or program.outputs[0] in program.known
    while (rounds is None or len(rows) < rounds) and going:
        if rows and is_plain and is_steady and rounds is not None and rounds < _ENDLESS:
            return _remaining_rounds(advance, rounds, carried, rows[0])
        i, going, carried, row = advance(i, going, carried)
        rows.append(row)
    stacked = map(pg.stack, zip(*rows, strict=True)) if rows else _no_rows(body, 1 + count)
    return *carried, *stacked


def _remaining_rounds(advance: Any, rounds: int, carried: list[Any], first: Sequence[Any]) -> Any:
    """All of a loop's outputs, after a first round that has shown their shapes."""

    def step(i: Tensor, carried: list[Any], arrays: list[Any]) -> Any:
        after, _, carried, row = advance(i, pg.constant(True), carried)
        return after, carried, [a.write(i, y) for a, y in zip(arrays, row, strict=True)]

    arrays = [pg.TensorArray(y.dtype, rounds, element_shape=y.shape).write(0, y) for y in first]
    state = pg.constant(1, pg.int64), carried, arrays
    _, carried, arrays = pg.while_loop(lambda i, *_: i < rounds, step, state)
    return *carried, *(each.stack() for each in arrays)


@op("Scan")
def _scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Any:
    def each(tensors: Sequence[Any], axes: Ints, directions: Ints) -> Any:
        zeros = [0] * len(tensors)
        require(
            len(axes or zeros) == len(directions or zeros) == len(tensors),
            f"Scan needs an axis and a direction for each of {len(tensors)} tensors.",
        )
        return zip(tensors, axes or zeros, directions or zeros, strict=True)

    def turned(x: Tensor, is_reversed: int) -> Any:
        return pg.reverse(x, [0]) if is_reversed else x

    count = len(inputs) - num_scan_inputs
    scanned = each(inputs[count:], scan_input_axes, scan_input_directions)
    state, rows = inputs[:count], [turned(move_axis(x, a, 0), way) for x, a, way in scanned]

    def step(state: Any, row: Any) -> Any:
        results = body(*state, *row)
        return results[:count], results[count:]

    last, stacked = pg.scan_with_carry(step, rows, state)
    outputs = each(stacked, scan_output_axes, scan_output_directions)
    return *last, *(move_axis(turned(y, way), 0, axis) for y, axis, way in outputs)
