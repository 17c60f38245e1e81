"""The public functions against NumPy and SciPy, and their errors."""

import numpy as np
import pytest
from scipy import special

import plugrad as pg

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.normal(size=(3, 4)),
    "y": rng.normal(size=(3, 4)),
    "p": rng.uniform(0.1, 0.9, (3, 4)),
    "t": rng.normal(size=(2, 3, 4)),
    "i": rng.integers(-9, 9, (3, 4)).astype("int32"),
    "labels": np.array([3, 0, 3]),
    "mask": rng.random((3, 4)) < 0.5,
}
SAME_NAME = """abs acos asin atan ceil cos cosh exp expm1 floor log log1p negative reciprocal
    sign sin sinh sqrt square tan tanh"""
CASES = {f"pg.math.{name}(p)": f"np.{name}(p)" for name in SAME_NAME.split()} | {
    "pg.math.reciprocal(p)": "np.reciprocal(p)",
    "pg.math.rsqrt(p)": "p ** (-0.5)",
    "pg.math.erf(x)": "special.erf(x)",
    "pg.math.erfc(x)": "special.erfc(x)",
    "pg.sigmoid(x)": "special.expit(x)",
    "x + y": "x + y",
    "x - y": "x - y",
    "x * y": "x * y",
    "x / p": "x / p",
    "p ** x": "p ** x",
    "x // p": "x // p",
    "x % p": "x % p",
    "pg.atan2(x, y)": "np.atan2(x, y)",
    "i // 4": "i // 4",
    "i % -4": "i % -4",
    "i / 2": "i / 2",
    "i ** 2": "i ** 2",
    "pg.round(pg.cast(i, x.dtype) / 2)": "np.rint(i / 2)",
    "x < y": "x < y",
    "x <= y": "x <= y",
    "x > y": "x > y",
    "x >= y": "x >= y",
    "i == 3": "i == 3",
    "i != 3": "i != 3",
    "mask ^ (x > 0) | ~mask & (y > 0)": "mask ^ (x > 0) | ~mask & (y > 0)",
    "pg.maximum(x, y)": "np.maximum(x, y)",
    "pg.minimum(x, 0)": "np.minimum(x, 0)",
    "pg.clip_by_value(x, -0.5, 1)": "x.clip(-0.5, 1)",
    "pg.math.squared_difference(x, y)": "(x - y) ** 2",
    "pg.add_n(x)": "x.sum(0)",
    "pg.expand_dims(x, [1])[..., pg.newaxis]": "x[:, None, :, None]",
    "pg.add_n([x, y, x])": "2 * x + y",
    "pg.math.divide_no_nan(x, pg.where(mask, y, 0))": "np.where(mask, x / y, 0)",
    "pg.reduce_sum(t, [0, -1], True)": "t.sum((0, 2), keepdims=True)",
    "pg.reduce_mean(t, 1)": "t.mean(1)",
    "pg.reduce_prod(x)": "x.prod()",
    "pg.reduce_sum(x, [])": "x",
    "pg.reduce_max(t, 0)": "t.max(0)",
    "pg.reduce_min(i)": "i.min()",
    "pg.reduce_any(mask, 0)": "mask.any(0)",
    "pg.reduce_all(mask, 1)": "mask.all(1)",
    "pg.reduce_mean(i, 1)": "i.mean(1).astype('int32')",
    "pg.reduce_max(x[:0], 0)": "np.full(4, -np.inf)",
    "pg.reduce_logsumexp(x + 900, 1)": "special.logsumexp(x + 900, 1)",
    "pg.math.reduce_std(x)": "x.std()",
    "pg.nn.moments(t, [0])": "(t.mean(0), t.var(0))",
    "pg.argmax(x, 1)": "x.argmax(1)",
    "pg.argmin(x)": "x.argmin(0)",
    "pg.cumsum(x, 1)": "x.cumsum(1)",
    "pg.math.cumprod(x, 0, True, True)": "np.stack([x[1] * x[2], x[2], np.ones(4)])",
    "pg.norm(x)": "norm(x)",
    "pg.norm(x, 3, 0)": "norm(x, 3, 0)",
    "pg.norm(x, np.inf, 1)": "norm(x, np.inf, 1)",
    "pg.norm(t, 1, (2, 1))": "norm(t, 1, (2, 1))",
    "pg.clip_by_norm(x, 0.5)": "x / norm(x) / 2",
    "pg.clip_by_norm(x * 0, 1)": "x * 0",
    "pg.clip_by_norm(x * 0, 0)": "x * 0",
    "pg.clip_by_norm(x, np.inf)": "x",
    "pg.clip_by_norm(x, pg.constant(-1.0))": "x * 0",
    "pg.clip_by_global_norm([x], np.inf)[0]": "x",
    "pg.clip_by_global_norm([x, y * np.inf], 1.0)[0][0]": "x * np.nan",
    "pg.clip_by_global_norm([x, y], 1.0)": "([x / norm([x, y]), y / norm([x, y])], norm([x, y]))",
    "pg.reshape(t, [-1, 4])": "t.reshape(6, 4)",
    "pg.transpose(t, [2, 0, 1])": "t.transpose(2, 0, 1)",
    "pg.squeeze(x[:1])": "x[0]",
    "pg.expand_dims(x, -1)": "x[..., None]",
    "pg.concat([x, y], -1)": "np.hstack([x, y])",
    "pg.stack([x, y], 1)": "np.stack([x, y], 1)",
    "pg.unstack(t, axis=1)": "np.unstack(t, axis=1)",
    "pg.split(x, 2, 1)": "np.split(x, 2, 1)",
    "pg.tile(x, [2, 3])": "np.tile(x, [2, 3])",
    "pg.repeat(x, 2)": "x.repeat(2)",
    "pg.repeat(x, [2, 0, 1], 0)": "x.repeat([2, 0, 1], 0)",
    "pg.roll(x, -5, 1)": "np.roll(x, -5, 1)",
    "pg.reverse(x, [0])": "x[::-1]",
    "[pg.pad(x, [[1, 0], [2, 1]], mode) for mode in ('CONSTANT', 'REFLECT', 'symmetric')]": (
        "[np.pad(x, [[1, 0], [2, 1]], mode) for mode in ('constant', 'reflect', 'symmetric')]"
    ),
    "pg.pad(i, [[1, 1], [0, 1]], constant_values=7)": (
        "np.pad(i, [[1, 1], [0, 1]], constant_values=7)"
    ),
    "x[mask]": "x[mask]",
    "pg.boolean_mask(x, [0.5, 0, 1])": "x[::2]",
    "pg.where(mask)": "np.argwhere(mask)",
    "pg.boolean_mask(t, mask, 1)": "t[:, mask]",
    "pg.gather(t, [[1], [3]], axis=2)": "t[:, :, [[1], [3]]]",
    "pg.gather(x, labels, batch_dims=1)": "x[range(3), labels]",
    "pg.gather(x, [])": "x[:0]",
    "pg.gather_nd(t, [[1, 2], [0, 0]])": "t[[1, 0], [2, 0]]",
    "pg.tensor_scatter_nd_add(x, [[0], [0]], y[:2])": "x + np.outer([1, 0, 0], y[0] + y[1])",
    "pg.math.unsorted_segment_sum(x, [1, -1, 1], 2)": "np.stack([0 * x[0], x[0] + x[2]])",
    "pg.one_hot([1, -1], 2)": "np.float32([[0, 1], [0, 0]])",
    "pg.one_hot([0], 2, 5, 1, axis=0)": "np.int32([[5], [1]])",
    "pg.eye(2, 3, [1])": "np.eye(2, 3, dtype='f')[None]",
    "pg.range(3)": "np.int32([0, 1, 2])",
    "pg.range(1, 0, -0.25)": "np.float32([1, 0.75, 0.5, 0.25])",
    "pg.range(0.0, 0.3, 0.1)": "np.float32([0, 0.1, 0.2])",
    "pg.linspace(0.0, 1.0, 5)": "np.linspace(0, 1, 5, dtype='f')",
    "pg.linspace(2, 3, 1)": "np.array([2.0])",
    "pg.fill([2], 7)": "np.int32([7, 7])",
    "pg.ones_like(i)": "i ** 0",
    "pg.constant(2, shape=[2])": "np.int32([2, 2])",
    "pg.shape(t)": "np.int32([2, 3, 4])",
    "pg.size(t)": "np.int32(24)",
    "pg.rank(t)": "np.int32(3)",
    "pg.matmul(t, x, transpose_b=True)": "t @ x.T",
    "pg.linalg.matvec(x, y[0])": "x @ y[0]",
    "pg.tensordot(t, x, [[2, 1], [1, 0]])": "(t * x).sum((1, 2))",
    "pg.einsum('bij,ij,ik->kb', t, x, y)": "np.einsum('bij,ij,ik->kb', t, x, y)",
    "pg.einsum('...ii->...i', t[..., :3])": "np.einsum('...ii->...i', t[..., :3])",
    "pg.einsum('ji', x)": "x.T",
    "pg.linalg.diag(x[0], k=-1)": "np.diag(x[0], -1)",
    "pg.linalg.diag_part(x, k=1)": "np.diag(x, 1)",
    "pg.linalg.trace(x)": "np.trace(x)",
    "pg.linalg.band_part(x, 0, -1)": "np.triu(x)",
    "pg.nn.relu(x)": "x.clip(0)",
    "pg.nn.leaky_relu(x, 0.25)": "np.maximum(x, x / 4)",
    "pg.nn.elu(x)": "np.where(x > 0, x, np.expm1(x))",
    "pg.nn.softplus(x * 900)": "np.logaddexp(0, x * 900)",
    "pg.nn.silu(x)": "x * special.expit(x)",
    "pg.nn.gelu(x - 1)": "(x - 1) * special.ndtr(x - 1)",
    "pg.nn.softmax(x + 800)": "special.softmax(x, 1)",
    "pg.nn.log_softmax(t, 1)": "special.log_softmax(t, 1)",
    "pg.nn.sparse_softmax_cross_entropy_with_logits(labels, x)": (
        "-special.log_softmax(x, 1)[range(3), labels]"
    ),
    "pg.nn.softmax_cross_entropy_with_logits(p, x)": "-(p * special.log_softmax(x, 1)).sum(1)",
    "pg.nn.sigmoid_cross_entropy_with_logits(p, x)": "np.logaddexp(0, x) - p * x",
    "pg.nn.embedding_lookup(x, [2], 0.1)": "x[2:] / norm(x[2]) / 10",
    "pg.image.adjust_contrast(t, 2.0)": "2 * t - t.mean((0, 1))",
}


def evaluate(text, convert):
    names = {name: convert(array) for name, array in ARRAYS.items()}
    return pg.nest.flatten(
        eval(text, {"pg": pg, "np": np, "special": special, "norm": np.linalg.norm, **names})
    )


@pytest.mark.parametrize("text", CASES)
def test_values_and_dtypes(text):
    for got, wanted in zip(
        evaluate(text, pg.constant), evaluate(CASES[text], np.array), strict=True
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-6)


ERRORS = {
    ValueError: [
        "x @ x",
        "x @ x[0]",
        "pg.reshape(x, [5, -1])",
        "pg.reshape(x, [-1, -1])",
        "pg.reduce_sum(x, 2)",
        "pg.reduce_sum(x, [0, 0])",
        "pg.transpose(x, [0, 0])",
        "pg.squeeze(x, 0)",
        "pg.broadcast_to(x, [4])",
        "pg.concat([x, t], 0)",
        "pg.concat([], 0)",
        "pg.stack([x, x[0]])",
        "pg.split(x, 2)",
        "pg.split(x, [1, 1])",
        "pg.tile(x, [2])",
        "pg.pad(x, [[-1, 0], [0, 0]])",
        "pg.pad(x, [[3, 0], [0, 0]], 'REFLECT')",
        "pg.zeros([-1])",
        "pg.range(3, 0)",
        "pg.range(0, 3, 0)",
        "pg.argmax(x[:0])",
        "pg.einsum('ij,ij', x, t)",
        "pg.einsum('ij,jk', x, x)",
        "pg.einsum('ij->k', x)",
        "pg.tensordot(x, x, 1)",
        "x[mask[0]]",
        "pg.add_n([x, x[0]])",
        "pg.norm(x, -1)",
        "i ** -1",
        "pg.nn.dropout(x, 1.0)",
        "pg.repeat(x, [1, 2], 0)",
        "pg.where(mask, x)",
        "pg.nn.sparse_softmax_cross_entropy_with_logits(i, x)",
        "pg.nn.softmax_cross_entropy_with_logits(x[:, :1], x)",
        "pg.random.uniform([1], dtype=pg.int32)",
        "pg.clip_by_value(x[0], x, x)",
        "pg.clip_by_norm(x, -1.0)",
        "pg.clip_by_global_norm([x], -1.0)",
        "pg.norm(x, None)",
        "pg.pad(x, [[0, 0], [0, 0]], constant_values=t)",
        "pg.linalg.diag(x[0], padding_value=x[0])",
        "pg.nn.dropout(x, 0.5, 3)",
        "pg.nn.dropout(x, 0.5, [None, None, None])",
        "pg.nn.dropout(x, 0.5, [2, 1])",
        "pg.image.adjust_contrast(x, 2.0)",
    ],
    IndexError: [
        "pg.gather(x, [3])",
        "pg.gather(x, -1)",
        "pg.gather(x, [0, 4, 0], batch_dims=1)",
        "pg.gather_nd(x, [[0, 4]])",
        "pg.tensor_scatter_nd_add(x, [[1, -1]], [1.0])",
        "pg.math.unsorted_segment_sum(x, [0, 1, 2], 2)",
        "pg.nn.sparse_softmax_cross_entropy_with_logits([4, 0, 0], x)",
        "pg.nn.embedding_lookup(x, [9])",
        "pg.nn.softmax(x, 2)",
    ],
    TypeError: [
        "pg.gather(x, [0.5])",
        "pg.where(i, x, y)",
        "x & x",
        "pg.reshape(x, [2.0, 6])",
        "pg.reduce_sum(mask)",
        "pg.cast(x, 'float8')",
        "pg.math.reduce_variance(i)",
        "pg.nn.sparse_softmax_cross_entropy_with_logits(x[:, 0], x)",
        "pg.one_hot(x, 2)",
        "pg.stack({0: x, 1: y})",
        "pg.linalg.global_norm({0.5: x})",
        "pg.nn.dropout(x, 0.5, [3.5, 1])",
    ],
    ZeroDivisionError: ["i // 0", "i % (i * 0)"],
}


@pytest.mark.parametrize(("error", "text"), [(e, text) for e in ERRORS for text in ERRORS[e]])
def test_bad_input_gets_an_error_of_both_kinds(error, text):
    with pytest.raises(error) as caught:
        evaluate(text, pg.constant)
    assert isinstance(caught.value, pg.errors.PlugradError)


def slope(f, at, order=1):
    x = pg.convert_to_tensor(at, pg.float64)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x) if order == 1 else slope(f, x, order - 1)
    return tape.gradient(y, x, unconnected_gradients="zero")


@pytest.mark.parametrize(
    ("f", "at", "order", "wanted"),
    [
        (lambda x: x**0, 0.0, 1, 0),
        (lambda x: x**2, 0.0, 3, 0),
        (lambda x: x ** pg.constant(2.0, pg.float64), 0.0, 3, 0),
        (lambda x: x ** pg.constant(2.0, pg.float64), 0.0, 2, 2),
        (lambda y: 0.0**y, 2.0, 1, 0),
        (pg.reduce_max, [1.0, 3.0, 3.0], 1, [0, 0.5, 0.5]),
        (pg.reduce_prod, [2.0, 0.0, 3.0], 1, [0, 6, 0]),
        (pg.math.cumprod, [2.0, 0.0, 3.0], 1, [1, 8, 0]),
        (pg.reduce_logsumexp, [-np.inf, 2.0], 1, [0, 1]),
        (pg.reduce_logsumexp, [900.0, 900.0], 1, [0.5, 0.5]),
        (lambda x: pg.nn.softmax_cross_entropy_with_logits([0, 1], x), [-np.inf, 2.0], 1, [0, 0]),
        (lambda x: pg.nn.relu(x) + abs(x), 0.0, 1, 0),
        (lambda x: pg.maximum(x, 0), 0.0, 1, 1),
        (lambda x: pg.clip_by_norm(x, 1.0), [0.0, 0.0], 1, [1, 1]),
        (pg.nn.softplus, [-900.0, 900.0], 1, [0, 1]),
        (lambda x: pg.clip_by_norm(x, np.inf), [3.0, 4.0], 1, [1, 1]),
        (lambda x: pg.clip_by_norm(x, 0.0), [3.0, 4.0], 1, [0, 0]),
        (pg.nn.elu, 0.0, 2, 1),
        (lambda x: pg.where(x > 0, pg.sqrt(x), 0), [-1.0, 0.0, 4.0], 1, [0, 0, 1 / 4]),
        (lambda x: pg.where(x > 0, pg.sqrt(x), 0), [-1.0, 0.0, 4.0], 2, [0, 0, -1 / 32]),
        (lambda x: pg.where(x > 0, pg.math.rsqrt(x), 0), [-1.0, 0.0, 4.0], 1, [0, 0, -1 / 16]),
        (lambda x: pg.math.reciprocal(x)[1], [0.0, 2.0], 1, [0, -1 / 4]),
        (lambda x: pg.sqrt((x[:, None] - x) ** 2) * (1 - np.eye(2)), [1.0, 4.0], 1, [-2, 2]),
        (lambda x: (pg.sqrt(x) - 2) ** 2, 4.0, 2, 1 / 8),
        (pg.sqrt, 0.0, 1, np.inf),
    ],
)
def test_gradients_at_zeros_ties_and_extremes(f, at, order, wanted):
    assert slope(f, at, order).numpy().tolist() == wanted


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16])
def test_half_precision_is_summed_in_float32(dtype):
    ones = pg.ones([1 << 17, 2], dtype)
    assert pg.reduce_mean(ones, 0).numpy().tolist() == [1, 1]
    assert float(pg.reduce_sum(ones[:4096], 0)[0]) == float(pg.cumsum(ones[:4096])[-1, 0]) == 4096
    assert float((pg.transpose(ones[:4096]) @ ones[:4096])[0, 0]) == 4096


def test_floating_point_warnings_do_not_leak():
    with np.errstate(all="raise"):
        for x in (pg.zeros([]), pg.zeros([1 << 19])):
            assert pg.reduce_all(pg.math.is_nan(x / x + pg.math.log(x) * pg.exp(x + 1e30)))
        assert pg.math.is_nan(pg.reduce_mean(pg.zeros([0])))
        assert pg.math.is_inf(pg.constant(1e300)) and pg.math.is_inf(pg.cast(1e30, pg.float16))


@pytest.mark.parametrize("dtype", pg.extend.dtypes.EVERY_INTEGER, ids=str)
def test_a_range_may_span_its_dtype_in_either_direction(dtype):
    low, high = dtype.min, dtype.max
    for bounds in ((low, high + 1, high - low), (high, low - 1, (low - high) // 3), (1, 2, 2**70)):
        assert pg.range(*bounds, dtype=dtype).numpy().tolist() == list(range(*bounds))


def test_a_range_has_the_integer_dtype_that_its_bounds_share():
    assert pg.range(1, pg.constant(3, pg.uint64)).dtype is pg.uint64
    assert pg.range(np.int16(3)).dtype is pg.int16
    assert pg.range(np.uint32(1), pg.constant(3)).dtype is pg.int64
