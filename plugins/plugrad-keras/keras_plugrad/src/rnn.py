"""Recurrent layers, each as one scan over time."""

from collections.abc import Callable
from typing import Any, NoReturn

from keras.src import tree

import plugrad as pg
from keras_plugrad.src.conversion import as_tensors, convert_to_tensor, promote

Result = tuple[Any, Any, Any]
"""The last output, all outputs, and the last states."""


def _swap_batch_and_time(x: pg.Tensor) -> Any:
    return pg.transpose(x, (1, 0, *range(2, x.ndim)))


def _where(mask: pg.Tensor, x: pg.Tensor, y: Any) -> Any:
    return pg.where(pg.reshape(mask, (*mask.shape, *[1] * (x.ndim - mask.ndim))), x, y)


def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> Result:
    def in_order(x: pg.Tensor) -> Any:
        x = x if time_major else _swap_batch_and_time(x)
        return x[::-1] if go_backwards else x

    def step(states: list[pg.Tensor], row: dict[str, Any]) -> tuple[Any, Any]:
        nested = tree.pack_sequence_as(initial_states, states)
        output, new = step_function(row["inputs"], [*nested, *(constants or ())])
        pairs = [*zip(tree.flatten(new), states, strict=True)]
        new = [convert_to_tensor(after, before.dtype) for after, before in pairs]
        if mask is not None:
            new = [_where(row["mask"], *pair) for pair in zip(new, states, strict=True)]
        return new, as_tensors(output)

    def masked(outputs: pg.Tensor) -> Any:
        """A masked step gives zeros, or else repeats the output before it."""
        if zero_output_for_mask:
            return _where(rows["mask"], outputs, 0)
        fits = first and (first[0].shape, first[0].dtype) == (outputs.shape[1:], outputs.dtype)
        start = first[0] if fits else pg.zeros_like(outputs[0])
        return pg.scan(
            lambda last, row: _where(row[0], row[1], last), (rows["mask"], outputs), start
        )

    rows = {"inputs": tree.map_structure(in_order, as_tensors(inputs))}
    if mask is not None:
        rows["mask"] = in_order(convert_to_tensor(tree.flatten(mask)[0], "bool"))
    first = as_tensors(tree.flatten(initial_states))
    states, outputs = pg.scan_with_carry(step, rows, first)
    if mask is not None:
        outputs = tree.map_structure(masked, outputs)
    last = tree.map_structure(lambda y: y[-1], outputs)
    if not return_all_outputs:
        outputs = tree.map_structure(lambda y: y[None], last)
    if not time_major:
        outputs = tree.map_structure(_swap_batch_and_time, outputs)
    return last, outputs, tree.pack_sequence_as(initial_states, states)


def _projected(inputs: Any, kernel: Any, bias: Any) -> Any:
    """The inputs' share of the gates, for all steps in one product outside the loop."""
    x, kernel = promote(inputs, kernel)
    y = _swap_batch_and_time(x) @ kernel
    return y if bias is None else y + convert_to_tensor(bias, y.dtype)


def _over_time(
    step: Any, gates: pg.Tensor, states: list[Any], mask: Any, backwards: bool, returns_all: bool
) -> Result:
    if mask is not None:  # Only the layer knows whether a masked step is to give zeros.
        raise NotImplementedError
    states = [convert_to_tensor(state, gates.dtype) for state in states]
    states, outputs = pg.scan_with_carry(step, gates, states, reverse=backwards)
    if not returns_all:
        return states[0], states[0][:, None], states
    return states[0], _swap_batch_and_time(outputs[::-1] if backwards else outputs), states


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> Result:
    gates = _projected(inputs, kernel, bias)
    weights = convert_to_tensor(recurrent_kernel, gates.dtype)

    def step(states: list[pg.Tensor], x: pg.Tensor) -> tuple[Any, Any]:
        i, f, g, o = pg.split(x + states[0] @ weights, 4, axis=1)
        c = recurrent_activation(f) * states[1] + recurrent_activation(i) * activation(g)
        h = recurrent_activation(o) * activation(c)
        return [h, c], h if return_sequences else None

    first = [initial_state_h, initial_state_c]
    return _over_time(step, gates, first, mask, go_backwards, return_sequences)


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> Result:
    if not reset_after:
        raise NotImplementedError
    outer_bias, inner_bias = (None, 0) if bias is None else convert_to_tensor(bias)
    gates = _projected(inputs, kernel, outer_bias)
    weights, inner_bias = promote(recurrent_kernel, inner_bias, dtype=gates.dtype)

    def step(states: list[pg.Tensor], x: pg.Tensor) -> tuple[Any, Any]:
        outer, inner = (pg.split(each, 3, axis=1) for each in (x, states[0] @ weights + inner_bias))
        z, r = (recurrent_activation(outer[i] + inner[i]) for i in (0, 1))
        h = z * states[0] + (1 - z) * activation(outer[2] + r * inner[2])
        return [h], h if return_sequences else None

    return _over_time(step, gates, [initial_state], mask, go_backwards, return_sequences)


def _unsupported(*args: Any, **kwargs: Any) -> NoReturn:
    """`NotImplementedError` is how a backend has a layer take its general way."""
    raise NotImplementedError


bidirectional_lstm = bidirectional_gru = _unsupported


def cudnn_ok(*args: Any, **kwargs: Any) -> bool:
    return False
