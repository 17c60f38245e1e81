"""The ops that vendors have fused kernels for, against their formulas in NumPy's float64."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, ndtr, softmax

import plugrad as pg
from plugrad.testing import check_gradients
from support.foreign_ops import jvp, vjp

nn = pg.nn


def draws(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def attended(query, key, value, bias=0.0, scale=None):
    key, value = (np.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = np.einsum("bqhw,bkhw->bhqk", query, key) * (scale or query.shape[3] ** -0.5)
    return np.einsum("bhqk,bkhw->bqhw", softmax(scores + bias, -1), value)


SEEN = np.array([[1, 0, 1, 1], [0, 1, 1, 1], [1, 0, 1, 1]], bool)
SEEN_AND_PAST = np.where(SEEN & np.tri(3, 4, dtype=bool), 0, -np.inf)
GROUPED = [(1, 3, 4, 2), (1, 4, 2, 2), (1, 4, 2, 1)]
# Each has the function, its reference, the shapes of its inputs, and its op.
CASES = {
    "layer_norm": (
        nn.layer_norm,
        lambda x, a, b: standardized(x, -1) * a + b,
        [(2, 5), (5,), (5,)],
        "LayerNorm",
    ),
    "layer_norm over two axes": (
        partial(nn.layer_norm, axis=[-1, 0], epsilon=0.5),
        lambda x, a, b: standardized(x, (0, 2), 0.5) * a[:, None] + b[:, None],
        [(2, 2, 3), (2, 3), (2, 3)],
        "LayerNorm",
    ),
    "batch_norm": (
        lambda *inputs: nn.batch_norm(*inputs)[0],
        lambda x, a, b: standardized(x, (0, 1)) * a + b,
        [(2, 3, 2), (2,), (2,)],
        "BatchNorm",
    ),
    "batch_norm's statistics": (
        lambda x: pg.cast(pg.stack(nn.batch_norm(x, None, None)[1:]), x.dtype),
        lambda x: np.stack([x.mean(0), x.var(0)]),
        [(4, 2)],
        "BatchNorm",
    ),
    "attention with a bias": (nn.attention, attended, [*GROUPED, (4, 1, 4)], "Attention"),
    "masked causal attention": (
        partial(nn.attention, mask=SEEN, is_causal=True, scale=0.3),
        partial(attended, bias=SEEN_AND_PAST, scale=0.3),
        GROUPED,
        "Attention",
    ),
    "gelu": (nn.gelu, lambda x: x * ndtr(x), [(6,)], "Gelu"),
    "gelu's tanh form": (
        partial(nn.gelu, approximate=True),
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        [(6,)],
        "Gelu",
    ),
    "softmax": (partial(nn.softmax, axis=0), partial(softmax, axis=0), [(3, 2)], "Softmax"),
    "log_softmax": (nn.log_softmax, partial(log_softmax, axis=1), [(2, 3)], "LogSoftmax"),
    "cross-entropy": (
        partial(nn.softmax_cross_entropy_with_logits, axis=0),
        lambda labels, x: -(labels * log_softmax(x, 0)).sum(0),
        [(3, 2), (3, 2)],
        "SoftmaxCrossEntropy",
    ),
    "sparse cross-entropy": (
        partial(nn.sparse_softmax_cross_entropy_with_logits, [2, 0]),
        lambda x: -log_softmax(x, 1)[[0, 1], [2, 0]],
        [(2, 3)],
        "SparseSoftmaxCrossEntropy",
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def value_and_gradients(function, inputs):
    with pg.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
    return [y, *tape.gradient(y, inputs, pg.cast(np.resize([1, -0.5, 2, 0.25], y.shape), y.dtype))]


def assert_all_close(got, wanted, tolerance=1e-11):
    for ours, theirs in zip(got, wanted, strict=True):
        assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), tolerance, tolerance)


@each_case
def test_values_and_three_orders_of_gradients_are_right(name):
    function, reference, shapes, _ = CASES[name]
    inputs = draws(*shapes)
    assert_allclose(function(*map(pg.constant, inputs)), reference(*inputs), 1e-6)
    check_gradients(lambda *xs: pg.sin(function(*xs)), *inputs, order=3)


@each_case
def test_forward_mode_agrees_with_a_finite_difference(name):
    function, reference, shapes, _ = CASES[name]
    both = draws(*shapes, *shapes)
    inputs, directions = [*map(pg.constant, both[: len(shapes)])], both[len(shapes) :]
    with pg.autodiff.ForwardAccumulator(inputs, directions) as forward:
        y = function(*inputs)
    high, low = (
        reference(*(x + step * d for x, d in zip(both, directions, strict=False)))
        for step in (1e-6, -1e-6)
    )
    assert_all_close([forward.jvp(y)], [(high - low) / 2e-6], 1e-6)


@each_case
def test_a_batch_and_a_traced_function_agree_with_eager_calls(name):
    function, _, shapes, _ = CASES[name]
    step = partial(value_and_gradients, function)
    batches = draws(*[(3, *shape) for shape in shapes])
    examples = [[*map(pg.constant, each)] for each in zip(*batches, strict=True)]
    wanted = [*map(step, examples)]
    mapped = pg.vectorized_map(step, batches, fallback_to_while_loop=False)
    assert_all_close(mapped, map(np.stack, zip(*wanted, strict=True)))
    traced = pg.function(step, strict=True)
    for example, results in zip(examples, wanted, strict=True):
        assert_all_close(traced(example), results)


@each_case
@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16], ids=str)
def test_half_precision_is_float32_rounded_once(name, dtype):
    function, _, shapes, _ = CASES[name]
    halves = [pg.cast(50 + 40 * x, dtype) for x in draws(*shapes)]
    wide = value_and_gradients(function, [pg.cast(x, pg.float32) for x in halves])
    for got, wanted in zip(value_and_gradients(function, halves), wide, strict=True):
        assert got.dtype is dtype
        assert_array_equal(np.asarray(got, float), np.asarray(pg.cast(wanted, dtype), float))


@each_case
def test_a_kernel_takes_over_the_op_and_its_backward_op(name):
    function, _, shapes, op = CASES[name]
    calls = []
    for each in (op, f"{op}Grad"):

        @pg.extend.kernel(each)
        def declining(*buffers, each=each, **attrs):
            calls.append(each)
            return NotImplemented

    value_and_gradients(function, [*map(pg.constant, draws(*shapes))])
    assert calls == [op, f"{op}Grad"]


@pytest.mark.parametrize("name", ["layer_norm", "batch_norm"])
def test_a_normalization_and_its_gradients_keep_their_digits_near_a_large_mean(name):
    function, _, shapes, _ = CASES[name]
    x, *rest = (np.float32(each) for each in draws(*shapes))
    x += np.float32(3e5)
    found = value_and_gradients(function, [*map(pg.constant, (x, *rest))])
    exact = [pg.constant(each, pg.float64) for each in (x - np.float32(3e5), *rest)]
    assert_all_close(found, value_and_gradients(function, exact), 3e-6)


def test_a_normalization_takes_none_or_a_scalar_for_its_scale_and_offset():
    (x,) = draws((4, 3))
    assert_allclose(nn.layer_norm(x, 2.0, None), 2 * standardized(x, 1))
    assert_allclose(nn.batch_norm(x, None, 0.1)[0], standardized(x, 0) + 0.1)


@pytest.mark.parametrize("mask", [SEEN & [[False], [True], [True]], [[-np.inf], [0.0], [0.0]]])
def test_a_query_that_sees_no_key_gives_zeros_and_no_nan(mask):
    inputs = [*map(pg.constant, draws(*GROUPED))]
    function = partial(nn.attention, mask=mask)
    y, for_query, *others = value_and_gradients(function, inputs)
    assert not np.any(y[:, 0]) and not np.any(for_query[:, 0]) and np.all(y[:, 1])
    assert all(np.isfinite(each).all() for each in others)
    check_gradients(function, *inputs)


def test_attention_to_no_keys_gives_zeros():
    query, none = pg.ones([1, 2, 1, 3]), pg.ones([1, 0, 1, 3])
    y, for_query, *_ = value_and_gradients(nn.attention, [query, none, none + 1])
    assert y.shape == query.shape and not np.any(y) and not np.any(for_query)


def test_attention_s_gradients_hold_where_a_finite_mask_swamps_a_whole_row():
    query, key, value = [pg.constant(x, pg.float32) for x in draws(*GROUPED)]
    swamped = value_and_gradients(partial(nn.attention, mask=-1e30), [query, key, value])
    even = value_and_gradients(nn.attention, [query * 0, key, value])
    assert_all_close(swamped[::3], even[::3], 1e-6)


def test_a_mask_of_python_floats_keeps_float64_s_digits():
    inputs, bias = draws(*GROUPED), [0.1, 0.2, 0.7, 0.3]
    assert_all_close([nn.attention(*inputs, bias)], [attended(*inputs, np.array(bias))], 1e-14)


@pytest.mark.parametrize(
    "loss",
    [
        partial(nn.sparse_softmax_cross_entropy_with_logits, 2),
        partial(nn.softmax_cross_entropy_with_logits, [0, 0, 1]),
    ],
)
def test_a_class_that_is_ruled_out_adds_nothing_to_a_cross_entropy(loss):
    logits = [1e6, -np.inf, 1e6]
    assert_allclose(loss(logits), math.log(2), 1e-6)
    assert_array_equal(vjp(loss, logits), [0.5, 0, -0.5])
    assert jvp(loss, logits) == 0


def test_a_bad_label_is_refused_where_only_the_gradient_is_wanted():
    @pg.function
    def gradient(labels):
        return pg.grad(partial(nn.sparse_softmax_cross_entropy_with_logits, labels))(pg.ones([3]))

    for label in (0, 2):
        assert gradient(pg.constant(label))[label] < 0
    with pytest.raises(pg.errors.OutOfRangeError, match="index 3"):
        gradient(pg.constant(3))


X, Q = np.ones((2, 3), np.float32), np.ones((1, 2, 2, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.layer_norm(X, [1.0, 2.0], None), r"scale must have the shape \(3,\)"),
        (lambda: nn.layer_norm(X, None, None, axis=2), "axis 2 is out of range"),
        (lambda: nn.layer_norm(X, None, None, epsilon=-1), "epsilon must be"),
        (lambda: nn.layer_norm([1, 2], None, None), "takes floats"),
        (lambda: nn.batch_norm(X, None, X), r"offset must have the shape \(3,\)"),
        (lambda: nn.batch_norm(X, None, None, math.nan), "epsilon must be"),
        (lambda: nn.attention(X, X, X), "four axes"),
        (lambda: nn.attention(Q, Q[..., :3], Q), "same batch and width"),
        (lambda: nn.attention(Q, Q, Q[:, :1]), "only in their width"),
        (lambda: nn.attention(Q[:, :, :1], Q, Q), "1 heads must be a multiple of the key's 2"),
        (lambda: nn.attention(Q, Q, Q, [True] * 3), "mask must broadcast"),
        (lambda: nn.attention(Q, Q, Q, [1, 0]), "mask != 0"),
        (lambda: nn.attention(Q, Q, Q, None, SEEN), "is_causal must be a bool"),
        (lambda: nn.attention(Q, Q, Q, scale=math.inf), "scale must be a finite number"),
        (lambda: nn.sparse_softmax_cross_entropy_with_logits([0, -1], X), "index -1"),
        (lambda: nn.sparse_softmax_cross_entropy_with_logits(0, 1.0), "axis of classes"),
        (lambda: pg.raw_ops.SoftmaxGrad(X[0], X), "dy must have the shape"),
        (lambda: pg.raw_ops.AdamUpdate(X, X, 0.0, 0.1, 0.1, 0.1, 0.1, X), "2 or 3 tensors"),
        (lambda: pg.raw_ops.SgdUpdate(X, X, 0.0, X, 0.0), r"rate must have the shape \(\)"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()


def test_the_layer_takes_a_negative_epsilon_as_released():
    y = pg.layers.LayerNormalization(epsilon=-3.0)(pg.constant([[-2.0, 2.0]]))
    np.testing.assert_allclose(y, [[-2, 2]], 1e-6)
