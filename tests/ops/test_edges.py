"""Values and gradients at tiny, huge, zero, tied and infinite inputs, against mpmath.

A new op or public function must get a reference here, or be listed as one that needs none.
"""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import plugrad as pg
from plugrad.extend import FLOATS
from plugrad_ops import plugin
from support.exact import Judge, edges, grid, listed, run

OPS = {op.name: op for op in plugin.plugrad_ops()}
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
ROUNDED = float(np.float32(0.2)), float(np.float32(0.044715)), float(np.float32(0.5**0.5))


def erfc(x):
    """mpmath's takes long, or overflows, where float64 has no digits left."""
    return mp.erfc(x) if abs(x) < 28 else 1 - mp.sign(x)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def power(x, y):
    # An infinity's stand-in is too small for an exponent near 0, or for a base near 1.
    if x < 0 or (x > 1e20 and 0 < abs(y) < 1e-6) or abs(y) > 1e6 > abs(mp.log(x or 2)) * 1e6:
        raise ValueError
    return x**y if abs(y) < 1e6 else mp.exp(y * mp.log(x))


def angle(y, x):
    if y == 0 and x <= 0:  # A jump.
        raise ValueError
    return mp.atan2(y, x)


def smooth_mod(x, y):
    if not 1e-3 < abs(x / y) < 1e3 or x % y == 0:
        raise ValueError
    return x % y


def briefly(function, flat_at_zero=False):
    """mpmath's special functions are slow, so they get only the bits that a slope at `x` needs."""

    def exact(x):
        size = mp.mag(x or 1)
        with mp.workprec(160 + max(size, -2 * size * flat_at_zero)):
            return function(x)

    return exact


@briefly
def lgamma(x):
    return mp.re(mp.loggamma(x))


@briefly
def trigamma(x):
    return mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)


def scaled_bessel(order):
    return briefly(lambda x: mp.besseli(order, x) * mp.exp(-abs(x)), flat_at_zero=True)


def scaled_bessel_slope(x):
    """Of order 0. It jumps at 0, and far out its terms cancel."""
    with mp.workprec(160 + 2 * max(mp.mag(x or 1), 0) - min(mp.mag(x or 1), 0)):
        return (mp.besseli(1, x) - x / abs(x) * mp.besseli(0, x)) * mp.exp(-abs(x))


@briefly
def ndtri(p):
    if not 0 < p < 1:
        raise ValueError
    z = mp.mpf(special.ndtri(float(p)))
    for _ in range(3):  # Newton's method.
        z -= (mp.ncdf(z) - p) / mp.npdf(z)
    return z


def log_add_exp(*xs):
    return max(xs) + mp.log1p(
        sum(mp.exp(x - max(xs)) for x in sorted(xs)[:-1] if x - max(xs) > -1e3)
    )


def x_log_y(x, y):
    if y == 1 and abs(x) > 1e20:  # Infinity times 0 is NaN.
        raise ValueError
    return x * mp.log(y)


def poisson_loss(x):
    if x > 1e20:  # So is infinity less infinity.
        raise ValueError
    return mp.exp(x) - x / 4


def selu(x):
    alpha = mp.mpf("1.6732632423543772848170429916717")
    return mp.mpf("1.0507009873554804934193349852946") * (x if x > 0 else alpha * mp.expm1(x))


ELEMENTWISE = {
    **{n: getattr(mp, n.lower()) for n in ("Acos", "Asin", "Atan", "Cos", "Cosh", "Exp", "Expm1")},
    **{n: getattr(mp, n.lower()) for n in ("Log", "Log1p", "Sin", "Sinh", "Sqrt", "Tan", "Tanh")},
    "Abs": abs,
    "Acosh": mp.acosh,
    "AddV2": lambda x, y: x + y,
    "Asinh": mp.asinh,
    "Atan2": angle,
    "Atanh": mp.atanh,
    "BesselI0": briefly(lambda x: mp.besseli(0, x), flat_at_zero=True),
    "BesselI0e": scaled_bessel(0),
    "BesselI1": briefly(lambda x: mp.besseli(1, x)),
    "BesselI1e": scaled_bessel(1),
    "BesselIeDerivative": scaled_bessel_slope,
    "Digamma": briefly(mp.digamma),
    "DivNoNan": lambda x, y: x / y,
    "Elu": lambda x: x if x > 0 else mp.expm1(x),
    "Erf": lambda x: 1 - erfc(x),
    "Erfc": erfc,
    "Erfinv": briefly(mp.erfinv),
    "FloorMod": smooth_mod,
    "LeakyRelu": lambda x: x if x > 0 else ROUNDED[0] * x,
    "Lgamma": lgamma,
    "LogAddExp": log_add_exp,
    "Maximum": max,
    "Minimum": min,
    "Mul": lambda x, y: x * y,
    "MulNoNan": lambda x, y: x * y,
    "Neg": lambda x: -x,
    "Pow": power,
    "RealDiv": lambda x, y: x / y,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: max(x, 0),
    "Rsqrt": lambda x: 1 / mp.sqrt(x),
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Sub": lambda x, y: x - y,
    "Trigamma": trigamma,
    "Xdivy": lambda x, y: x / y,
    "Xlog1py": lambda x, y: x * mp.log1p(y),
    "Xlogy": x_log_y,
}
POINTWISE = {
    **{name: (OPS[name], exact) for name, exact in ELEMENTWISE.items()},
    "cube": (lambda x: x**3, lambda x: x**3),
    "Gelu": (pg.nn.gelu, lambda x: x * erfc(-x * ROUNDED[2]) / 2),
    "Gelu approximate": (
        lambda x: pg.nn.gelu(x, approximate=True),
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + ROUNDED[1] * x**3)),
    ),
    "leaky_relu flat": (lambda x: pg.nn.leaky_relu(x, 0), lambda x: max(x, 0)),
    "silu": (pg.nn.silu, lambda x: x * sigmoid(x)),
    "silu steep": (lambda x: pg.nn.silu(x, -1.7), lambda x: x * sigmoid(-1.7 * x)),
    "sigmoid_cross_entropy_with_logits yes": (
        lambda x: pg.nn.sigmoid_cross_entropy_with_logits(pg.ones_like(x), x),
        lambda x: softplus(-x),
    ),
    "sigmoid_cross_entropy_with_logits soft": (
        lambda x: pg.nn.sigmoid_cross_entropy_with_logits(pg.ones_like(x) / 4, x),
        lambda x: softplus(-x) / 4 + softplus(x) * 3 / 4,
    ),
    "Ndtri of either sign": (lambda x: pg.math.ndtri(abs(x)), lambda x: ndtri(abs(x))),
    "erfcinv of either sign": (
        lambda x: pg.math.erfcinv(abs(x)),
        lambda x: -ndtri(abs(x) / 2) / mp.sqrt(2),
    ),
    "log_sigmoid": (pg.math.log_sigmoid, lambda x: -softplus(-x)),
    "reciprocal_no_nan": (pg.math.reciprocal_no_nan, lambda x: 1 / x),
    "polyval": (lambda x: pg.math.polyval([0.75, 0, 3, 0], x), lambda x: 0.75 * x**3 + 3 * x),
    "softsign": (pg.nn.softsign, lambda x: x / (1 + abs(x))),
    "relu6": (pg.nn.relu6, lambda x: min(max(x, 0), 6)),
    "selu": (pg.nn.selu, selu),
    "log_poisson_loss": (
        lambda x: pg.nn.log_poisson_loss(pg.ones_like(x) / 4, x),
        poisson_loss,
    ),
    "weighted_cross_entropy_with_logits": (
        lambda x: pg.nn.weighted_cross_entropy_with_logits(pg.ones_like(x) / 4, x, 2.0),
        lambda x: softplus(-x) / 2 + softplus(x) * 3 / 4,
    ),
    "clip_by_value": (lambda x: pg.clip_by_value(x, -1, 5), lambda x: max(min(x, 5), -1)),
}
# As in other libraries, these slopes come from the rounded output: see docs/numerics.md.
FLOORS = {"Sigmoid": (0, 1), "Tanh": (0, 1)}
# And these from the exponential of its square, which magnifies a rounding by the input's exponent.
MAGNIFIED = ("Ndtri", "erfcinv")


def pointwise_errors(name, dtype):
    function, exact = POINTWISE[name]
    arrays = grid(dtype, len(OPS[name].inputs) if name in OPS else 1)
    judge = Judge(lambda *xs: [exact(*xs)], dtype, FLOORS.get(name, (0, 0)))
    if name.startswith(MAGNIFIED):
        judge.noise *= judge.bits / 16
    values, slopes = run(function, arrays, [1.0])
    points = zip(*map(listed, arrays), strict=True)
    errors = [
        error
        for i, point in enumerate(points)
        for error in judge.wrong(point, [1], [values[i]], [each[i] for each in slopes])
    ]
    assert judge.judged >= 16
    return errors


@each_float
@pytest.mark.parametrize("name", POINTWISE)
def test_an_elementwise_function_is_right_at_the_edges(name, dtype):
    assert not (errors := pointwise_errors(name, dtype)), "\n".join(errors)


def test_the_sweep_finds_a_tail_that_cancels():
    with pg.override_gradients({"Elu": lambda op, g: g * pg.minimum(op.outputs[0] + 1, 1)}):
        assert any("-50.0" in error for error in pointwise_errors("Elu", pg.float32))


def norm(xs, degree=2):
    return mp.root(sum(abs(x) ** degree for x in xs), degree)


def mean(xs):
    return sum(xs) / len(xs)


def variance(xs):
    return mean([(x - mean(xs)) ** 2 for x in xs])


def log_softmax(xs):
    shifted = [x - max(xs) for x in xs]
    total = mp.log(sum(mp.exp(x) for x in shifted if x > -1000))
    return [x - total for x in shifted]


def clipped(xs, limit=1.5):
    return [x * limit / max(norm(xs), limit) for x in xs]


def normalized(xs, epsilon=1e-3):
    return [(x - mean(xs)) / mp.sqrt(variance(xs) + epsilon) for x in xs]


def attended(x):
    """The row is the keys of one query of 1, and the values pick out each weight."""
    query, values = pg.ones([1, 1, 1, 1], x.dtype), pg.eye(4, dtype=x.dtype)[None, :, None]
    return pg.nn.attention(query, x[None, :, None, None], values)


def updated(op, scalars, slots):
    """A variable of zeros after one step, as a function of its gradient. Each slot starts at 1."""

    def step(x):
        wide = pg.float64 if x.dtype is pg.float64 else pg.float32
        numbers = [pg.constant(each, wide) for each in (0, *scalars)]
        return op(pg.zeros_like(x), x, *numbers, *[pg.ones(x.shape, wide)] * slots)[0]

    return step


def pooled(pool):
    return lambda x: pool(pg.reshape(x, [1, 1, -1, 1]), [1, 3], [1, 2], "SAME")


def widened(x):
    return x if x.dtype is pg.float64 else pg.cast(x, pg.float32)


def one_label_in_two_frames(first, second):
    """The loss, given each frame's log-probabilities of a blank and of the label."""
    return -log_add_exp(first[0] + second[1], first[1] + second[0], first[1] + second[1])


def stepped(x):
    """What one step of SGD subtracts. No gradient passes through it."""
    weights = [pg.Variable(pg.zeros_like(part)) for part in pg.split(x, 2)]
    pg.optimizers.SGD(1.0, global_clipnorm=1.5).apply(pg.split(x, 2), weights)
    return -pg.concat(weights, 0)


# Each has the function, its reference, and the kinds of rows that docs/numerics.md leaves out.
SUMS, LOGITS = {"most"}, {"infinite"}
ROWWISE = {
    "Sum": (pg.reduce_sum, lambda xs: [sum(xs)], SUMS),
    "AddN": (lambda x: pg.add_n(pg.unstack(x)), lambda xs: [sum(xs)], SUMS),
    "Mean": (pg.reduce_mean, lambda xs: [mean(xs)], SUMS),
    "Max": (pg.reduce_max, lambda xs: [max(xs)], set()),
    "Min": (pg.reduce_min, lambda xs: [min(xs)], set()),
    "Prod": (pg.reduce_prod, lambda xs: [mp.fprod(xs)], {"most", "huge", "mixed", "infinite"}),
    "Cumprod": (
        pg.math.cumprod,
        lambda xs: np.cumprod(xs).tolist(),
        {"most", "huge", "mixed", "infinite"},
    ),
    "Einsum": (
        lambda x: pg.einsum("i,j,k->", x, x, pg.ones_like(x) / 1024),
        lambda xs: [sum(xs) ** 2 / 256],
        {"most", "huge", "mixed", "infinite"},
    ),
    "Softmax": (pg.nn.softmax, lambda xs: map(mp.exp, log_softmax(xs)), LOGITS),
    "LogSoftmax": (pg.nn.log_softmax, log_softmax, LOGITS),
    "MaxPool": (pooled(pg.nn.max_pool2d), lambda xs: [max(xs[:3]), max(xs[2:])], set()),
    "AvgPool": (pooled(pg.nn.avg_pool2d), lambda xs: [mean(xs[:3]), mean(xs[2:])], SUMS),
    "reduce_logsumexp": (pg.reduce_logsumexp, lambda xs: [max(xs) - max(log_softmax(xs))], LOGITS),
    "SoftmaxCrossEntropy": (
        lambda x: pg.nn.softmax_cross_entropy_with_logits([0, 0.25, 0.75, 0], x),
        lambda xs: [-log_softmax(xs)[1] / 4 - log_softmax(xs)[2] * 3 / 4],
        LOGITS | SUMS,
    ),
    "SparseSoftmaxCrossEntropy": (
        lambda x: pg.nn.sparse_softmax_cross_entropy_with_logits(2, x),
        lambda xs: [-log_softmax(xs)[2]],
        LOGITS,
    ),
    "lbeta": (
        lambda x: pg.math.lbeta(abs(x)),
        lambda xs: [sum(lgamma(abs(x)) for x in xs) - lgamma(sum(map(abs, xs)))],
        SUMS | LOGITS,
    ),
    "Angle": (
        lambda x: pg.cast(pg.math.angle(pg.complex(*pg.split(widened(x), 2))), x.dtype),
        lambda xs: map(angle, xs[2:], xs[:2]),
        LOGITS,
    ),
    "ctc_loss": (
        lambda x: pg.nn.ctc_loss([[1]], pg.reshape(x, [2, 1, 2]), [1], [2], blank_index=0),
        lambda xs: [one_label_in_two_frames(log_softmax(xs[:2]), log_softmax(xs[2:]))],
        LOGITS | SUMS,
    ),
    "cumulative_logsumexp": (
        pg.math.cumulative_logsumexp,
        lambda xs: [log_add_exp(*xs[:count]) for count in range(1, 5)],
        LOGITS,
    ),
    "ScatterMulRows": (
        lambda x: pg.math.segment_prod(x, [0, 0, 0, 1]),
        lambda xs: [mp.fprod(xs[:3]), xs[3]],
        {"most", "huge", "mixed", "infinite"},
    ),
    "segment_mean": (
        lambda x: pg.math.segment_mean(x, [0, 0, 0, 1]),
        lambda xs: [mean(xs[:3]), xs[3]],
        SUMS,
    ),
    "l2_loss": (pg.nn.l2_loss, lambda xs: [norm(xs) ** 2 / 2], set()),
    "l2_normalize": (pg.nn.l2_normalize, lambda xs: [x / max(norm(xs), 1e-6) for x in xs], LOGITS),
    "reduce_euclidean_norm": (pg.math.reduce_euclidean_norm, lambda xs: [norm(xs)], set()),
    "local_response_normalization": (
        lambda x: pg.nn.local_response_normalization(x[None, None, None]),
        lambda xs: np.array(xs) / mp.sqrt(1 + mp.fdot(xs, xs)),
        {"most", "huge", "mixed", "infinite"},
    ),
    "norm": (pg.norm, lambda xs: [norm(xs)], set()),
    "norm 1": (lambda x: pg.norm(x, 1), lambda xs: [norm(xs, 1)], set()),
    "norm 7": (lambda x: pg.norm(x, 7), lambda xs: [norm(xs, 7)], set()),
    "norm inf": (lambda x: pg.norm(x, math.inf), lambda xs: [max(map(abs, xs))], set()),
    "global_norm": (lambda x: pg.linalg.global_norm(pg.split(x, 2)), lambda xs: [norm(xs)], set()),
    "clip_by_norm": (lambda x: pg.clip_by_norm(x, 1.5), clipped, LOGITS),
    "clip_by_global_norm": (
        lambda x: pg.concat(pg.clip_by_global_norm(pg.split(x, 2), 1.5)[0], 0),
        clipped,
        LOGITS,
    ),
    "embedding_lookup": (lambda x: pg.nn.embedding_lookup(x[None], [0], 1.5), clipped, LOGITS),
    "global_clipnorm": (stepped, clipped, LOGITS),
    "reduce_variance": (pg.math.reduce_variance, lambda xs: [variance(xs)], SUMS | LOGITS),
    "moments": (lambda x: pg.nn.moments(x, [0])[1], lambda xs: [variance(xs)], SUMS | LOGITS),
    "reduce_std": (pg.math.reduce_std, lambda xs: [mp.sqrt(variance(xs))], SUMS | LOGITS),
    "LayerNormalization": (
        lambda x: pg.layers.LayerNormalization(dtype=x.dtype)(x),
        normalized,
        SUMS | LOGITS,
    ),
    "LayerNorm": (
        lambda x: pg.nn.layer_norm(x, 3.0, None, epsilon=0),
        lambda xs: [3 * y for y in normalized(xs, 0)],
        SUMS | LOGITS,
    ),
    "BatchNorm": (
        lambda x: pg.nn.batch_norm(x[:, None], None, None, 1e-3)[0],
        normalized,
        SUMS | LOGITS,
    ),
    "BatchNorm variance": (
        lambda x: pg.cast(pg.nn.batch_norm(x[:, None], None, None)[2], x.dtype),
        lambda xs: [variance(xs)],
        SUMS | LOGITS,
    ),
    "Attention by softmax": (attended, lambda xs: map(mp.exp, log_softmax(xs)), LOGITS),
    "SgdUpdate": (
        updated(pg.raw_ops.SgdUpdate, [0.25, 0.5], 1),
        lambda xs: [0.5 - x / 4 for x in xs],
        set(),
    ),
    "AdamUpdate": (
        updated(pg.raw_ops.AdamUpdate, [0.5, 0.25, 0.125, 0.0625], 2),
        lambda xs: [-(3 + x) / 8 / (mp.sqrt((7 + x * x) / 8) + 0.0625) for x in xs],
        {"most", "huge", "mixed", "infinite"},
    ),
    "batch_normalization": (
        lambda x: pg.nn.batch_normalization(x, 0.25, 63.0, 0.5, 3.0, 1.0),
        lambda xs: [(x - 0.25) * 3 / 8 + 0.5 for x in xs],
        set(),
    ),
    "linspace": (
        lambda x: pg.linspace(x[0], x[1], 4),
        lambda xs: [xs[0] + (xs[1] - xs[0]) * i / 3 for i in range(4)],
        LOGITS,
    ),
}
# These round numbers near 1 on the way, as in other libraries.
NEAR_ONE = ("softmax", "logsumexp", "ctc")
WEIGHTS = [1.0, 0.5, -0.25, 0.75]


def rows(dtype):
    named, base = edges(dtype), np.array([0.75, -1.0, 0.25, 0.625])
    found = {name: base * size for name, size in named.items()}
    found |= {"plain": base * 9, "large": base * 200, "zero": base * 0, "some zeros": [0, 3, 0, -4]}
    found |= {"tied": [2, 2, -2, 2], "equal": [3] * 4, "infinite": [1, math.inf, -2, 0.5]}
    found["mixed"] = [named["tiny"], -named["huge"], 1, 0]
    return {name: np.array(row, float).astype(dtype.dtype) for name, row in found.items()}


@each_float
@pytest.mark.parametrize("name", ROWWISE)
def test_a_function_of_a_row_is_right_at_the_edges(name, dtype):
    function, exact, left_out = ROWWISE[name]
    floor = (1, 1) if any(word in name.lower() for word in NEAR_ONE) else (0, 0)
    judge, errors = Judge(lambda *xs: exact(list(xs)), dtype, floor), []
    for kind, row in rows(dtype).items():
        if kind not in left_out:
            values, (slopes,) = run(function, [row], WEIGHTS)
            errors += judge.wrong(listed(row), WEIGHTS[: len(values)], values, slopes or [])
    assert not errors, "\n".join(errors)
    assert judge.judged >= 16


# They select or move values, or are one sum of products. The conformance kit has their edges.
WITHOUT_ARITHMETIC = {"Cast", "Identity", "SelectV2", "Sign", "CustomGradient", "PreventGradient"}
WITHOUT_ARITHMETIC |= {"MaxPoolBackprop", "AdjustContrastv2", "GraphGradient"}
WITHOUT_ARITHMETIC |= {"ScatterMaxRows", "ScatterMulRows", "TensorScatterMax", "TensorScatterMin"}
WITHOUT_ARITHMETIC |= {"Call", "Cond", "Scan", "While", "WhileGrad"}
WITHOUT_ARITHMETIC |= {"MaxPool3D", "MaxPool3DBackprop", "Conj"}
WITHOUT_ARITHMETIC |= {"ScatterMaxRows", "TensorScatterMax", "TensorScatterMin"}
OF_AN_OP = {
    *("bincount", "confusion_matrix", "count_nonzero", "in_top_k", "invert_permutation"),
    *("segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum"),
    *(f"unsorted_segment_{kind}" for kind in ("max", "mean", "min", "prod")),
    *("multiply_no_nan", "rint", "scalar_mul", "lrn", "depth_to_space", "space_to_depth"),
    *("bincount", "confusion_matrix", "count_nonzero", "in_top_k", "invert_permutation"),
    *("segment_max", "segment_min", "segment_prod", "segment_sum", "unsorted_segment_max"),
    *("unsorted_segment_mean", "unsorted_segment_min", "unsorted_segment_prod"),
    *("avg_pool1d", "conv1d", "conv1d_transpose", "conv2d_transpose", "conv3d_transpose"),
    *("conv_transpose", "convolution", "depthwise_conv2d", "max_pool1d", "separable_conv2d"),
    *("add", "add_n", "argmax", "argmin", "band_part", "bias_add", "conv2d", "diag", "diag_part"),
    *("divide", "eye", "floordiv", "mod", "matrix_transpose", "matvec", "multiply", "negative"),
    *("subtract", "swish", "tensordot", "top_k", "trace", "truediv", "divide_no_nan"),
    *("adjoint", "cholesky_solve", "cross", "eigh", "eigvals", "eigvalsh", "expm", "logdet"),
    *("lstsq", "lu_solve", "matrix_rank", "normalize", "pinv", "set_diag"),
    *("cholesky", "det", "inv", "slogdet", "solve", "triangular_solve", "dropout"),
    *("softmax_cross_entropy_with_logits", "sparse_softmax_cross_entropy_with_logits"),
}


def test_every_op_and_function_that_computes_has_joined_the_sweep():
    swept = {name.split()[0] for name in (*POINTWISE, *ROWWISE)}
    swept |= {f"{name}Grad" for name in swept}  # They give the slopes that are judged.
    for name, op in OPS.items():
        computes = op.family not in ("linear", "bilinear") and not op.on_host
        if computes and name not in plugin.plugrad_non_differentiable():
            assert name in swept | WITHOUT_ARITHMETIC
    ops = {name.lower() for name in OPS}
    for name in (*pg.math.__all__, *pg.nn.__all__, *pg.linalg.__all__):
        bare = name.removeprefix("reduce_").removesuffix("2d").replace("_", "")
        assert name in swept | OF_AN_OP or bare in ops


HALVES = pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16], ids=str)
DIFFERENTIABLE = sorted(
    name
    for name in plugin.plugrad_gradients()
    if not OPS[name].stateful and name not in ("Cast", "PreventGradient")
)


@HALVES
@pytest.mark.parametrize(
    "name", [name for name in DIFFERENTIABLE if pg.float16 in OPS[name].dtypes]
)
def test_a_rule_in_half_precision_is_the_float32_rule_rounded_once(name, dtype):
    for sample in OPS[name].draw_samples(pg.extend.Sampler(dtype, 9, 7)):
        found = []
        for wide in (dtype, pg.float32):
            inputs = [pg.constant(x) for x in sample.inputs]
            inputs = [pg.cast(x, wide) if x.dtype is dtype else x for x in inputs]
            with pg.GradientTape() as tape:
                tape.watch(inputs)
                outputs = pg.nest.flatten(OPS[name](*inputs, **sample.attrs))
            outputs = [y for y in outputs if not y.dtype.is_integer]
            seeds = [np.resize(WEIGHTS, y.shape) for y in outputs]
            found.append([g for g in tape.gradient(outputs, inputs, seeds) if g is not None])
        for half, single in zip(*found, strict=True):
            np.testing.assert_array_equal(listed(half), listed(pg.cast(single, half.dtype)))


@HALVES
def test_dropout_in_half_precision_scales_by_the_true_share(dtype):
    x = pg.cast(pg.range(1.0, 200.0), dtype)
    kept = np.asarray(pg.nn.dropout(x, 0.1), float)
    wanted = np.asarray(pg.cast(pg.range(1.0, 200.0) / 0.9, dtype), float)
    assert (kept[kept != 0] == wanted[kept != 0]).all() and 150 < np.count_nonzero(kept) < 199


@each_float
def test_uniform_draws_fill_a_range_whose_width_overflows(dtype):
    most = edges(dtype)["most"]
    drawn = np.asarray(pg.random.uniform([500], -most, most, dtype), float) / most
    assert -1.01 < drawn.min() < -0.9 and 0.9 < drawn.max() < 1.01


def test_an_infinite_upstream_gradient_reaches_only_the_maximum():
    slope = pg.grad(lambda x: pg.sqrt(pg.reduce_max(x)))(pg.constant([0.0, -1.0]))
    assert listed(slope) == [math.inf, 0]


def test_a_norm_below_one_has_no_nan_at_a_zero():
    assert listed(pg.grad(lambda x: pg.norm(x, 0.5))(pg.constant([0.0, 4.0]))) == pytest.approx(
        [0, 1]
    )


@pytest.mark.parametrize("size", [1e20, 1e30])
def test_adam_stays_finite_when_a_gradient_s_square_overflows(size):
    weight, optimizer = pg.Variable(0.0), pg.optimizers.Adam(0.5)
    optimizer.apply([pg.constant(size)], [weight])
    assert float(weight) == pytest.approx(-0.5 if size == 1e20 else 0, abs=1e-4)
    optimizer.apply([pg.constant(1.0)], [weight])
    assert math.isfinite(weight)


@pytest.mark.parametrize("device", ["cpu", "toy:0"])
def test_padding_never_wins_a_tie_with_the_image(device, register):
    from support.toy_device import Toy

    register(Toy())
    with pg.device(device):
        images = pg.Variable(pg.fill([1, 2, 2, 1], -math.inf))
        with pg.GradientTape() as tape:
            pooled = pg.nn.max_pool2d(images, 3, 1, "SAME")
    assert listed(tape.gradient(pooled, images)) == [4, 0, 0, 0]


@pytest.mark.parametrize("value", [1e6 + 0.1, 1e30, 0.1])
def test_equal_values_do_not_vary(value):
    x = pg.fill([1, 7], value)
    assert pg.math.reduce_std(x) == 0 and pg.math.reduce_variance(x) == 0
    assert not pg.layers.LayerNormalization()(x).numpy().any()


@pytest.mark.parametrize(
    ("values", "limit"), [([3e38, 3e38], 1e-37), ([3e30, 1e-20], 1e30), ([3e-30, 4e-30], 1e-35)]
)
def test_clipping_keeps_each_element_whose_result_fits(values, limit):
    wanted = np.array(values) * (limit / np.hypot(*values))
    np.testing.assert_allclose(pg.clip_by_norm(values, limit), wanted, 1e-6)
    np.testing.assert_allclose(pg.clip_by_global_norm([values], limit)[0][0], wanted, 1e-6)
