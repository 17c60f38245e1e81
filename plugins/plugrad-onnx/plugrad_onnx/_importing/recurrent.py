"""RNN, GRU and LSTM. Each direction is one `scan`, after one product for all the inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.table import RULES, chosen, op, require

State = tuple[Any, ...]
Cell = Callable[[Any, State], State]
"""From the input's part of the gates and the state to the next state, whose first is the output."""

# With the defaults of their parameters.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "ThresholdedRelu": {"alpha": 1.0},
    **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
}
_WITHOUT_AN_OP: dict[str, Callable[..., Any]] = {
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * pg.tanh(beta * x),
}


def _activations(names: Sequence[str], **given: Sequence[float]) -> list[Any]:
    """Each function takes the next alpha and beta, if it has such a parameter."""
    left, functions = {key: iter(values) for key, values in given.items()}, []
    for written in names:
        name = next((each for each in _ACTIVATIONS if each.lower() == written.lower()), written)
        defaults = chosen("An activation", name, _ACTIVATIONS)
        values = {key: next(left[key], default) for key, default in defaults.items()}
        functions.append(partial(_WITHOUT_AN_OP.get(name) or RULES[name].function, **values))
    return functions


def _over_time(
    cell: Cell, rows: Tensor, state: State, lengths: Tensor | None, reverse: bool
) -> Any:
    """The outputs of all steps, and the last state. Past its length, an example gives zeros."""
    if not len(rows):
        return pg.zeros([0, *state[0].shape], rows.dtype), state
    if lengths is None:
        states = pg.scan(lambda old, row: cell(row, old), rows, state, reverse=reverse)
        return states[0], [each[0 if reverse else -1] for each in states]

    def step(old: State, item: tuple[Any, Any]) -> State:
        row, counts = item
        return tuple(pg.where(counts, a, b) for a, b in zip(cell(row, old), old, strict=True))

    pg.Assert(
        pg.reduce_all((lengths >= 0) & (lengths <= len(rows))),
        [f"sequence_lens must be from 0 to {len(rows)}:", lengths],
    )
    counts = pg.range(len(rows))[:, None, None] < lengths[:, None]
    states = pg.scan(step, (rows, counts), state, reverse=reverse)
    last = [pg.where(counts[0], each[0 if reverse else -1], 0) for each in states]
    return pg.where(counts, states[0], 0), last


def _recur(
    make_cell: Callable[..., Cell],
    defaults: Sequence[str],
    inputs: Sequence[Any],
    initial: Sequence[Tensor | None],
    *,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> Any:
    """`make_cell` gets a direction's number, its R and R's bias, a clipping, and activations."""
    x, w, r, bias, lengths = inputs
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reverses, size = chosen("direction", direction, ways), r.shape[-1]
    require(
        x.ndim == w.ndim == r.ndim == 3 and len(w) == len(reverses) and hidden_size in (None, size),
        f"X {x.shape}, W {w.shape} and R {r.shape} do not fit the direction or the hidden_size.",
    )
    functions = _activations(
        activations or [*defaults] * len(w), alpha=activation_alpha, beta=activation_beta
    )
    require(len(functions) >= len(defaults) * len(w), f"{activations} are too few activations.")

    def arranged(y: Any) -> Any:
        return pg.transpose(y, [1, 0, 2]) if layout else y

    def clipped(gate: Any) -> Any:
        return gate if clip is None else pg.clip_by_value(gate, -clip, clip)

    x = arranged(x)
    zeros = pg.zeros([len(w), x.shape[1], size], x.dtype)
    starts = [zeros if each is None else arranged(each) for each in initial]
    bias = pg.zeros([len(w), 2 * w.shape[1]], x.dtype) if bias is None else bias
    outputs, lasts = [], []
    for i, reverse in enumerate(reverses):
        w_bias, r_bias = pg.split(bias[i], 2)
        own = functions[i * len(defaults) : (i + 1) * len(defaults)]
        cell = make_cell(i, pg.transpose(r[i]), r_bias, clipped, *own)
        rows = pg.matmul(x, w[i], transpose_b=True) + w_bias
        y, last = _over_time(cell, rows, tuple(each[i] for each in starts), lengths, reverse)
        outputs.append(y)
        lasts.append(last)
    y = pg.stack(outputs, 1)
    y = pg.transpose(y, [2, 0, 1, 3]) if layout else y
    return y, *(arranged(pg.stack(each)) for each in zip(*lasts, strict=True))


@op("RNN")
def _rnn(
    x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None, **attrs: Any
) -> Any:
    def make_cell(_: int, r: Tensor, bias: Tensor, clipped: Any, f: Any) -> Cell:
        return lambda row, state: (f(clipped(row + state[0] @ r + bias)),)

    return _recur(make_cell, ["Tanh"], (x, w, r, b, lengths), [h], **attrs)


@op("GRU")
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int,
    **attrs: Any,
) -> Any:
    def make_cell(_: int, r: Tensor, bias: Tensor, clipped: Any, f: Any, g: Any) -> Cell:
        n = 2 * len(r)
        r_gates, r_new, gates_bias, new_bias = r[:, :n], r[:, n:], bias[:n], bias[n:]

        def cell(row: Any, state: State) -> State:
            (h,) = state
            update, reset = pg.split(f(clipped(row[:, :n] + h @ r_gates + gates_bias)), 2, 1)
            if linear_before_reset:
                recalled = reset * (h @ r_new + new_bias)
            else:
                recalled = (reset * h) @ r_new + new_bias
            return ((1 - update) * g(clipped(row[:, n:] + recalled)) + update * h,)

        return cell

    return _recur(make_cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], **attrs)


@op("LSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int,
    **attrs: Any,
) -> Any:
    def make_cell(way: int, r: Tensor, bias: Tensor, clipped: Any, f: Any, g: Any, h: Any) -> Cell:
        peeks = None if peepholes is None else pg.split(peepholes[way], 3)

        def cell(row: Any, state: State) -> State:
            *sums, candidate = pg.split(row + state[0] @ r + bias, 4, 1)

            def gate(i: int, memory: Any) -> Any:
                """The input, output or forget gate."""
                return f(clipped(sums[i] if peeks is None else sums[i] + peeks[i] * memory))

            admitted = gate(0, state[1])
            kept = 1 - admitted if input_forget else gate(2, state[1])
            memory = kept * state[1] + admitted * g(clipped(candidate))
            return gate(1, memory) * h(memory), memory

        return cell

    return _recur(make_cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [h, c], **attrs)
