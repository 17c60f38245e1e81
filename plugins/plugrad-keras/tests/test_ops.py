"""The op tables, against Keras's NumPy backend."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras.src.backend.numpy import ops as reference
from keras_plugrad.src import ops

import plugrad as pg

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(0.1, 0.9, shape).astype("float32")


def call(names, *args, **kwargs):
    """A case for each function in "module: name name ..."."""
    module, functions = names.split(":")
    return [pytest.param(module, f, args, kwargs, id=f"{module}.{f}") for f in functions.split()]


X, Y, V, W, CUBE = floats(3, 4), floats(3, 4), floats(4), floats(3), floats(2, 3, 4)
SIGNED = 8 * X - 4
EDGES = np.array([-np.inf, -2.5, -0.0, 0.0, 1.5, np.inf, np.nan], "float32")
INTS = np.array([[3, -7, 12, 25], [0, 35, -15, 3], [3, -7, 12, 25]], "int32")
BYTES = np.array([1, 2, 3, 6], "uint8")
LABELS = np.array([2, 0, 2], "int32")
IMAGES, KERNEL, HEADS = floats(2, 5, 6, 3), floats(3, 2, 3, 4), floats(2, 3, 2, 4)
MATRICES = floats(2, 3, 3) + 2 * np.eye(3, dtype="float32")
DEFINITE = MATRICES @ MATRICES.mT
CORNERS = np.array([[[0, 0], [5, 0], [5, 4], [0, 4]]] * 2, "float32")
SHEAR = np.array([[1.1, 0.23, -1.37, -0.31, 0.9, 1.73, 0, 0]] * 2, "float32")
FIRST = {"data_format": "channels_first"}

CASES = [
    *call("numpy: arccos arcsin arcsinh arctan arctanh cos cosh exp exp2 expm1 i0 log log10", X),
    *call("numpy: log1p log2 reciprocal sin sinc sinh sqrt tan tanh conjugate real imag copy", X),
    *call("numpy: arccosh", X + 1),
    *call("numpy: absolute ceil floor negative round sign square trunc", SIGNED),
    *call("numpy: absolute negative sign square sqrt bitwise_invert sum prod cumsum mean", BYTES),
    *call("numpy: isfinite isinf isnan isneginf isposinf isreal signbit nan_to_num", EDGES),
    *call("numpy: add subtract multiply divide power maximum minimum arctan2 logaddexp", X, V),
    *call("numpy: logaddexp2 mod fmod floor_divide divide_no_nan heaviside isclose", SIGNED, V),
    *call("numpy: add divide mod fmod floor_divide gcd lcm equal not_equal greater", INTS, BYTES),
    *call("numpy: greater_equal less less_equal logical_and logical_or logical_xor", INTS, BYTES),
    *call("numpy: bitwise_and bitwise_or bitwise_xor left_shift right_shift isin", INTS, BYTES),
    *call("numpy: add multiply maximum", X > 0.5, Y > 0.5),
    *call("numpy: add multiply divide", X.astype("float16"), 2),
    *call("numpy: nextafter", EDGES.astype("float16")[:, None], EDGES.astype("float16")),
    *call("numpy: ldexp", X, INTS // 8),
    *call("numpy: round", INTS, -1),
    *call("numpy: round", X, 1),
    *call("numpy: clip", SIGNED, -1, 2.0),
    *call("numpy: sum prod mean std var max min ptp median", CUBE, (0, -1), True),
    *call("numpy: all any count_nonzero argmax argmin sort argsort diff", INTS, axis=0),
    *call("numpy: argmax cumsum cumprod flip sort ravel transpose trace diagonal diff", CUBE),
    *call("numpy: max", X[:0], 0, initial=2),
    *call("numpy: average", CUBE, 1, W),
    *call("numpy: trapezoid", CUBE, W, axis=1),
    *call("numpy: quantile", CUBE, [0.1, 0.7], (0, 2), keepdims=True),
    *call("numpy: percentile", CUBE, 30, 1, "midpoint"),
    *call("numpy: bincount", LABELS, W, 5),
    *call("numpy: matmul dot inner kron outer", CUBE, V),
    *call("numpy: matmul dot", W, CUBE),
    *call("numpy: matmul", INTS.astype("int8"), INTS.T.astype("int8")),
    *call("numpy: vdot tensordot append", X, Y),
    *call("numpy: cross", X, Y, axis=0),
    *call("numpy: einsum", "...ij,kj->...ik", CUBE, X),
    *call("numpy: einsum", "i...j,ij->...j", CUBE, X[:1]),
    *call("numpy: concatenate stack hstack vstack column_stack", [X, Y]),
    *call("numpy: concatenate stack", [X.astype("float16"), INTS]),
    *call("numpy: tril triu diag diagonal", X, -1),
    *call("numpy: diag vander tile repeat roll", V, 2),
    *call("numpy: expand_dims", X, (-1, 0)),
    *call("numpy: squeeze", X[None, :1], -3),
    *call("numpy: reshape broadcast_to", X, (1, 3, 4)),
    *call("numpy: moveaxis swapaxes", CUBE, 0, -1),
    *call("numpy: rot90", CUBE, 3, (2, 0)),
    *call("numpy: split", X, [3, 1, -1], 1),
    *call("numpy: view", INTS, "int16"),
    *call("numpy: view", BYTES, "int32"),
    *call("numpy: pad", X, ((1, 0), (2, 3)), constant_values=2),
    *(
        call("numpy: pad", X, ((4, 1), (0, 6)), mode)[0]
        for mode in ("edge", "reflect", "symmetric", "wrap", "mean", "maximum", "linear_ramp")
    ),
    *call("numpy: where", X > 0.5, X, 0),
    *call("numpy: select", [X > 0.6, X > 0.3], [X, Y], 2),
    *call("numpy: take take_along_axis", X, np.array([[-1, 0, 2]], "int32"), 1),
    *call("numpy: searchsorted", np.sort(V), X),
    *call("numpy: digitize", X, np.sort(V)[::-1]),
    *call("numpy: nonzero", INTS),
    *call("numpy: unravel_index", LABELS, (2, 2)),
    *call("numpy: unique", INTS, True, True, True, True),
    *call("numpy: unique", INTS, True, True, False, True, axis=0, size=3, fill_value=9),
    *call("numpy: zeros ones", (2, 3)),
    *call("numpy: zeros_like ones_like", X, "int8"),
    *call("numpy: full_like", INTS, 7),
    *call("numpy: eye tri", 3, 4, 1),
    *call("numpy: identity arange bartlett blackman hamming hanning", 5),
    *call("numpy: arange", 1, 1.3, 0.1),
    *call("numpy: kaiser", 5, 14.0),
    *call("numpy: linspace logspace", X, V, 3, axis=1),
    *call("numpy: meshgrid", V, W, V[:2]),
    *call("numpy: slogdet", MATRICES),
    *call("nn: relu relu6 sigmoid tanh softplus softsign silu selu log_sigmoid gelu glu", SIGNED),
    *call("nn: tanh_shrink hard_tanh hard_sigmoid hard_silu sparse_sigmoid sparse_plus", SIGNED),
    *call("nn: leaky_relu elu celu soft_shrink hard_shrink", SIGNED, 0.7),
    *call("nn: threshold", SIGNED, 1.0, 3.0),
    *call("nn: softmax log_softmax sparsemax", CUBE, 1),
    *call("nn: one_hot multi_hot", LABELS, 4),
    *call("nn: categorical_crossentropy binary_crossentropy", X, Y),
    *call("nn: categorical_crossentropy binary_crossentropy", X, SIGNED, True),
    *call("nn: sparse_categorical_crossentropy", LABELS, X),
    *call("nn: sparse_categorical_crossentropy", LABELS, SIGNED, True),
    *call("nn: psnr", X, Y, 1.0),
    *call("nn: moments", CUBE, [0, 2]),
    *call("nn: batch_normalization", CUBE, W, W + 1, 1, W - 1, 2 * W),
    *call("nn: max_pool average_pool", IMAGES, 2, (2, 1), "same", **FIRST),
    *call("nn: adaptive_max_pool adaptive_average_pool", IMAGES, (3, 2)),
    *call("nn: conv depthwise_conv", IMAGES, KERNEL, 2, "same"),
    *call("nn: conv", floats(2, 6, 7), KERNEL[0], dilation_rate=2, **FIRST),
    *call("nn: separable_conv", IMAGES, KERNEL, floats(1, 1, 12, 2)),
    *call("nn: conv_transpose", IMAGES, KERNEL.mT, (2, 3), "same"),
    *call("nn: conv_transpose", IMAGES, KERNEL.mT, 2, "valid", (1, 3), dilation_rate=2),
    *call("nn: unfold", IMAGES, (2, 3), (2, 1), 1, 2),
    *call("nn: fold", floats(2, 8, 6), (4, 3), 2),
    *call("nn: depth_to_space space_to_depth", floats(1, 8, 2, 4), 2),
    *call("nn: depth_to_space space_to_depth", floats(1, 8, 2, 4), 2, **FIRST),
    *call("nn: dot_product_attention", HEADS, HEADS + 1, HEADS * 2, is_causal=True),
    *call("nn: dot_product_attention", *[HEADS] * 3, MATRICES[None], MATRICES[None] > 0.5, 0.3),
    *call("nn: ctc_loss", np.array([[1, 2], [3, 0]], "int32"), CUBE, *np.int32([[2, 1], [3, 2]])),
    *call("nn: ctc_decode", 4 * CUBE, np.int32([3, 2])),
    *call("nn: ctc_decode", 4 * CUBE, np.int32([3, 2]), "beam_search", 30, 3),
    *call("math: erf erfc erfinv lgamma rsqrt logsumexp rfft", X),
    *call("math: gammainc cdist", X, Y),
    *call("math: segment_sum segment_prod segment_max segment_min", X, LABELS, 3),
    *call("math: top_k", X, 2),
    *call("math: in_top_k", LABELS, X, 2),
    *call("math: extract_sequences", X, 2, 1),
    *call("math: fft fft2 ifft2 irfft", (X, Y)),
    *call("math: stft", floats(2, 20), 5, 2, 8),
    *call("math: istft", (floats(6, 5), floats(6, 5)), 8, 2, 8, window="hamming"),
    *call("math: logdet", DEFINITE),
    *call("linalg: cholesky det inv pinv matrix_rank", DEFINITE),
    *call("linalg: cholesky_inverse", np.triu(MATRICES[0]), True),
    *call("linalg: lu_factor", X),
    *call("linalg: lu_factor", X.T),
    *call("linalg: solve solve_triangular", MATRICES[0], X),
    *call("linalg: lstsq", X.T, V),
    *call("linalg: matrix_power", MATRICES, -5),
    *call("linalg: svd", CUBE, compute_uv=False),
    *(call("linalg: norm", SIGNED, order, 0)[0] for order in (None, 0, 1, 3, -np.inf)),
    *(call("linalg: norm", CUBE, order, (2, 0))[0] for order in ("nuc", -1, 2, np.inf)),
    *call("image: rgb_to_grayscale rgb_to_hsv hsv_to_rgb sobel_edges", IMAGES),
    *call("image: gaussian_blur", IMAGES[0], (3, 5), (0.7, 2.0), **FIRST),
    *call("image: resize", IMAGES, (4, 2), "bicubic", True, crop_to_aspect_ratio=True),
    *call("image: resize", IMAGES, (8, 4), pad_to_aspect_ratio=True, fill_value=2.0),
    *call("image: scale_and_translate", X, (4, 3), V[:2] + 0.5, W[:2], (0, 1), "cubic"),
    *call("image: affine_transform", IMAGES, SHEAR, fill_value=3),
    *call("image: perspective_transform", IMAGES, CORNERS, CORNERS + floats(2, 4, 2)),
    *(
        call("image: map_coordinates", X, 20 * CUBE - 10, order, mode)[0]
        for order, mode in ((0, "wrap"), (1, "mirror"), (1, "reflect"), (1, "nearest"))
    ),
]
SHAPED_BY_VALUES = ("nonzero", "unique", "bincount")
each_case = pytest.mark.parametrize(("module", "name", "args", "kwargs"), CASES)


def bound(module, name, args, kwargs):
    """The call as a function of the arrays among its arguments, and those arrays."""
    leaves = keras.tree.flatten(args)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]

    def function(*arrays):
        given = dict(zip(places, arrays, strict=True))
        filled = keras.tree.pack_sequence_as(args, [given.get(*item) for item in enumerate(leaves)])
        return keras.tree.flatten(getattr(getattr(ops, module), name)(*filled, **kwargs))

    return function, [leaves[i] for i in places]


@each_case
def test_values_and_dtypes_match_the_numpy_backend(module, name, args, kwargs):
    with np.errstate(all="ignore"):
        expected = keras.tree.flatten(getattr(getattr(reference, module), name)(*args, **kwargs))
    function, arrays = bound(module, name, args, kwargs)
    for actual, wanted in zip(function(*arrays), map(np.asarray, expected), strict=True):
        assert (actual.shape, actual.dtype.name) == (
            wanted.shape,
            str(wanted.dtype).replace("64", "32"),
        )
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "name", "args", "kwargs"),
    [case for case in CASES if case.values[1] not in SHAPED_BY_VALUES],
)
def test_a_trace_replays_on_other_values(module, name, args, kwargs):
    function, arrays = bound(module, name, args, kwargs)
    traced = pg.function(function, strict=True, jit_compile=False)
    traced(*(x * x.dtype.type(0.5) if x.dtype.kind == "f" else x for x in arrays))
    for actual, wanted in zip(traced(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif("refdevice:0" not in pg.devices(), reason="It needs plugrad-refdevice.")
def test_an_op_runs_in_the_open_block_or_else_where_its_operand_is():
    x = pg.constant(X).to("refdevice:0")
    for function in (keras.ops.tril, keras.ops.median, lambda x: keras.ops.take(x, [0, -1])):
        assert function(x).device == "refdevice:0"
        np.testing.assert_allclose(function(x), function(X), rtol=1e-6)
        with keras.device("cpu"):
            assert function(x).device == "cpu"


def is_smooth(case):
    """Whether it takes finite float32 arrays, which finite differences can then move."""
    arrays = [x for x in bound(*case.values)[1] if x.dtype.kind == "f"]
    return arrays and all(x.dtype == np.float32 and np.isfinite(x).all() for x in arrays)


@pytest.mark.parametrize(("module", "name", "args", "kwargs"), [*filter(is_smooth, CASES)])
def test_gradients_match_finite_differences(module, name, args, kwargs):
    function, arrays = bound(module, name, args, kwargs)
    moves = np.random.default_rng(1)
    directions = [moves.normal(size=x.shape) if x.dtype.kind == "f" else None for x in arrays]

    def loss(step):
        pairs = zip(arrays, directions, strict=True)
        moved = (x if d is None else x.astype("float64") + step * d for x, d in pairs)
        outputs = [pg.reshape(pg.cast(y, pg.float64), [-1]) for y in function(*moved)]
        y = pg.concat(outputs, 0)
        return pg.reduce_sum(pg.where(pg.math.is_finite(y), y, 0) * np.cos(np.arange(len(y))))

    step = pg.constant(0, pg.float64)
    slope = (loss(step + 1e-7) - loss(step - 1e-7)) / 2e-7
    with pg.GradientTape() as tape:
        tape.watch(step)
        value = loss(step)
    gradient = tape.gradient(value, step, unconnected_gradients="zero")
    np.testing.assert_allclose(gradient.numpy(), slope.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("module", ["numpy", "nn", "math", "linalg", "image"])
def test_each_function_that_keras_calls_exists_with_its_parameters(module):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    source = "".join(p.read_text() for p in Path(keras.src.ops.__file__).parent.glob("*.py"))
    called = set(re.findall(rf"backend\.ops\.{module}\.(\w+)", source))
    optional = set(re.findall(rf'hasattr\(\s*backend\.ops\.{module},\s*"(\w+)"', source))
    ours, theirs = vars(getattr(ops, module)), vars(getattr(keras.src.ops, module))
    assert len(called) > 10
    assert called - optional <= set(ours)
    names = sorted((called - optional - {"multi_hot"}) & set(theirs))  # That one Keras adapts.
    assert {n: parameters(ours[n]) for n in names} == {n: parameters(theirs[n]) for n in names}


def test_a_python_integer_does_not_wrap_around_in_a_narrow_dtype():
    x = np.array([0, 44, 255], "uint8")
    np.testing.assert_allclose(keras.ops.divide(x, 300), x / 300, rtol=1e-6)
    np.testing.assert_array_equal(keras.ops.clip(x, -1, 300), x)
    assert keras.ops.all(keras.ops.less(x, 300) & keras.ops.not_equal(-1, x))


def test_the_median_of_nothing_is_nan():
    np.testing.assert_array_equal(keras.ops.median(X[:0], 0), [np.nan] * 4)


def test_factors_multiply_back_to_their_matrix():
    u, s, vh = keras.ops.svd(CUBE, full_matrices=False)
    q, r = keras.ops.qr(CUBE, "complete")
    for product in (u * s[:, None] @ vh, q @ r):
        np.testing.assert_allclose(product, CUBE, atol=1e-5)
    for values, vectors in (keras.ops.eigh(DEFINITE), keras.ops.eig(DEFINITE)):
        np.testing.assert_allclose(DEFINITE @ vectors.numpy(), vectors * values[:, None], atol=1e-4)


def test_istft_undoes_stft_up_to_the_edges():
    x = floats(2, 32)
    np.testing.assert_allclose(keras.ops.istft(keras.ops.stft(x, 8, 2, 8), 8, 2, 8), x, atol=1e-5)


def test_jvp_tells_apart_two_uses_of_one_tensor():
    x = pg.constant(X)
    _, tangent = keras.ops.jvp(lambda a, b: a * b * b, (x, x), (Y, 0 * Y))
    np.testing.assert_allclose(tangent, X * X * Y, rtol=1e-6)


def test_vectorize_broadcasts_around_a_signature():
    product = keras.ops.vectorize(keras.ops.matmul, signature="(m,n),(n)->(m)")
    np.testing.assert_allclose(product(CUBE, V), CUBE @ V, rtol=1e-6)


def test_an_elastic_transform_follows_its_seed_and_its_strength():
    warp = keras.ops.image.elastic_transform
    np.testing.assert_array_equal(warp(IMAGES, seed=1), warp(IMAGES, seed=1))
    assert not np.allclose(warp(IMAGES, seed=1), warp(IMAGES, seed=2))
    np.testing.assert_allclose(warp(IMAGES, alpha=0.0, seed=1), IMAGES)


def test_normalization_and_attention_are_the_fused_ops():
    def block(x):
        x = keras.ops.layer_normalization(x, V, V)
        return keras.ops.gelu(keras.ops.dot_product_attention(x, x, x))

    names = {node.op.name for node in pg.function(block).graph(HEADS).nodes}
    assert names >= {"LayerNorm", "Attention", "Gelu"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: keras.ops.take(V, [-5]), "index -5"),
        (lambda: keras.ops.take_along_axis(X, LABELS[:, None] + 2, 1), "4"),
        (lambda: keras.ops.sparse_categorical_crossentropy(LABELS + 2, X), "4"),
        (lambda: keras.ops.max(X[:0]), "empty"),
        (lambda: keras.ops.pad(X, 1, "mirror"), "mode"),
        (lambda: keras.ops.quantile(X, 1.01), "not in the range"),
        (lambda: keras.ops.conv(IMAGES, floats(7, 7, 3, 1)), "too small|larger|fit"),
        (lambda: keras.ops.fold(CUBE, 4, 2), "fold expects"),
    ],
)
def test_bad_input_is_an_error(function, message):
    with pytest.raises(pg.errors.InvalidArgumentError, match=message):
        function()
