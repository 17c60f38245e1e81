"""Whole training steps of small models, where kernels meet as they do in no case of one op."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plugrad._autodiff.tape import GradientTape
from plugrad._conformance import declared
from plugrad._conformance.function_check import replay
from plugrad._conformance.hard_values import Array
from plugrad._conformance.layouts import dense
from plugrad._conformance.tolerance import Reference, widened
from plugrad._conformance.trial import ConformanceError, on_reference, read
from plugrad._graph.decorator import function
from plugrad_core.extend import Device, DType, Precision, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_core.frontend.variable import Variable

_STEPS = 3  # A function's first call only traces it.
_RATE = 0.5


def _mlp(x: Tensor, first: Any, bias: Any, second: Any) -> Any:
    return raw.Tanh(x @ first + bias) @ second


def _cnn(x: Tensor, first: Any, second: Any, head: Any) -> Any:
    x = raw.Tanh(raw.Conv2D(x, first, padding="SAME"))
    x = raw.AvgPool(raw.Conv2D(x, second), ksize=2, strides=2)
    return raw.Reshape(x, shape=(len(x), -1)) @ head


def _transformer(tokens: Tensor, table: Any, query: Any, key: Any, value: Any) -> Any:
    x = raw.Gather(table, tokens)
    heads = [raw.Reshape(x @ w, shape=(2, -1, 2, x.shape[1] // 2)) for w in (query, key, value)]
    x = x + raw.Reshape(raw.Attention(*heads, is_causal=True), shape=x.shape)
    working = dtypes.float32 if x.dtype._is_half else x.dtype
    scale = dense(np.ones(x.shape[1], working.dtype), x._type.device)
    x = raw.LayerNorm(x, scale, 0 * scale, axis=(1,), epsilon=1e-3)[0]
    return raw.MatMul(x, table, transpose_b=True)


@dataclass(frozen=True)
class _Model:
    """`logits(batch, *weights)` takes a batch of floats, or with `tokens` of integers below it."""

    logits: Callable[..., Tensor]
    batch: tuple[int, ...]
    weights: dict[str, tuple[int, ...]]
    tokens: int = 0


MODELS = {
    # Both products have the same shapes, so that a compiler can mistake one for the other.
    "mlp": _Model(_mlp, (128, 128), {"first": (128, 128), "bias": (128,), "second": (128, 128)}),
    "cnn": _Model(
        _cnn, (16, 6, 6, 16), {"first": (3, 3, 16, 16), "second": (3, 3, 16, 16), "head": (64, 16)}
    ),
    "transformer": _Model(
        _transformer, (128,), dict.fromkeys(["table", "query", "key", "value"], (64, 64)), 64
    ),
}
_CLASSES = 16


def _step(model: _Model, weights: Sequence[Any], batch: Tensor, labels: Tensor) -> list[Tensor]:
    """Gradient descent on the variables. It gives the logits, the loss and the gradients."""
    with GradientTape() as tape:
        logits = model.logits(batch, *weights)
        loss = raw.Mean(raw.SparseSoftmaxCrossEntropy(logits, labels))
    gradients = tape.gradient(loss, weights)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.assign_sub(_RATE * gradient)
    return [logits, loss, *gradients]


def _on_host(model: _Model, arrays: Sequence[Array]) -> list[Array]:
    with on_reference() as host:
        batch, labels, *values = (dense(x, host) for x in arrays)
        weights = [*map(Variable, values)]
        return [*map(read, _step(model, weights, batch, labels)), *map(np.asarray, weights)]


def training(model: _Model, compiled: bool, device: Device, dtype: DType) -> None:
    """Each step agrees with the CPU's, which starts from the weights that the device has then."""
    rng = np.random.default_rng(0)

    def drawn(shape: tuple[int, ...], terms: int = 1) -> Array:
        return (rng.normal(size=shape) / math.sqrt(terms)).astype(dtype.dtype)

    weights = [
        Variable(dense(drawn(shape, math.prod(shape[:-1])), device))
        for shape in model.weights.values()
    ]
    step: Callable[..., list[Tensor]] = partial(_step, model, weights)
    step = function(step) if compiled else step
    names = ["the logits", "the loss"]
    names += [f"the {what} {name!r}" for what in ("gradient of", "new") for name in model.weights]

    def judge(reference: Callable[[Precision], Reference], got: list[Array], where: str) -> None:
        def problem(allowed: Precision) -> str | None:
            found = reference(allowed)
            return found.mismatch(got, names) or found.bias(got, names)

        if found := problem(declared.precision(device)):
            fields = ["products"] if dtype is dtypes.float32 else []
            remedy = declared.remedy(device, fields, lambda allowed: not problem(allowed))
            raise ConformanceError(f"in {where}, {found}{remedy}")

    for number in range(1, _STEPS + 1):
        tokens = rng.integers(0, model.tokens or 1, model.batch, np.int32)
        batch = tokens if model.tokens else drawn(model.batch)
        labels = rng.integers(0, _CLASSES, len(batch), np.int32)
        arrays = [batch, labels, *map(np.asarray, weights)]
        reference = partial(_reference, model, dtype, [*map(widened, arrays)])
        inputs = [dense(x, device) for x in arrays]
        got = [*map(read, step(*inputs[:2])), *map(np.asarray, weights)]
        judge(reference, got, f"step {number}")
    if compiled and model is MODELS["mlp"]:  # Alone, its forward pass has just two products.
        (logits,) = replay(lambda *x: [model.logits(*x)], [inputs[0], *inputs[2:]])
        judge(reference, [read(logits), *got[1:]], "a function of the forward pass alone")


def _reference(model: _Model, dtype: DType, arrays: list[Array], allowed: Precision) -> Reference:
    compute = partial(_on_host, model)
    lowered = partial(declared.with_cut_factors, allowed, partial(compute, arrays))
    return Reference(
        compute,
        arrays,
        compute(arrays),
        pointwise=False,
        steps=2,
        sensitive=False,
        lowered=lowered if dtype.size < 8 else list,
    )
