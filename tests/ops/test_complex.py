"""Ops on complex numbers, against mpmath and NumPy."""

import mpmath as mp
import numpy as np
import pytest

import plugrad as pg
from support.toy_device import Toy

each_complex = pytest.mark.parametrize("dtype", [pg.complex64, pg.complex128], ids=str)
POINTS = np.array([0.5 + 0.25j, -1.5 + 2j, -0.75 - 0.125j, 3 - 4j, 2.0**-30 + 2.0**-31 * 1j])
WEIGHT = 0.75 - 1.25j
OTHER = -0.5 + 1.5j
FUNCTIONS = {
    **{
        name: (getattr(pg.math, name), getattr(mp, name))
        for name in (
            *("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("asin", "acos", "atan", "asinh", "acosh", "atanh", "conj", "sign"),
        )
    },
    "abs": (pg.abs, abs),
    "angle": (pg.math.angle, mp.arg),
    "real": (pg.math.real, mp.re),
    "imag": (pg.math.imag, mp.im),
    "rsqrt": (pg.math.rsqrt, lambda z: 1 / mp.sqrt(z)),
    "reciprocal": (pg.math.reciprocal, lambda z: 1 / z),
    "square": (pg.square, lambda z: z * z),
    "squared_difference": (
        lambda z: pg.math.squared_difference(z, OTHER),
        lambda z: abs(z - OTHER) ** 2,
    ),
    "divide_no_nan": (lambda z: pg.math.divide_no_nan(OTHER, z), lambda z: OTHER / z),
    **{
        name: (function, function)
        for name, function in {
            "cube": lambda z: z**3,
            "power": lambda z: z**OTHER,
            "exponent": lambda z: OTHER**z,
            "quotient": lambda z: (OTHER - z * OTHER) / -z,
        }.items()
    },
}


def value_and_gradient(function, z, weight=WEIGHT):
    z = pg.constant(z)
    with pg.GradientTape() as tape:
        tape.watch(z)
        y = function(z)
    weight = weight if y.dtype.is_complex else weight.real
    return y, tape.gradient(y, z, pg.ones_like(y) * weight)


def exact_gradient(function, z):
    """dL/dx + i dL/dy, for the real loss that has the gradient WEIGHT for the output."""

    def slope(direction):
        return mp.diff(lambda t: mp.re(mp.conj(WEIGHT) * function(mp.mpc(z) + t * direction)), 0)

    return complex(slope(1), slope(1j))


@each_complex
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_its_gradient_are_right_in_every_quadrant_and_near_zero(name, dtype):
    ours, exact = FUNCTIONS[name]
    y, gradient = value_and_gradient(ours, POINTS.astype(dtype))
    tolerance = 64 * np.finfo(dtype.dtype).eps
    with mp.workdps(50):
        np.testing.assert_allclose(y, [complex(exact(mp.mpc(z))) for z in POINTS], tolerance)
        wanted = [exact_gradient(exact, z) for z in POINTS]
    np.testing.assert_allclose(gradient, wanted, tolerance, tolerance)
    is_real = name in ("abs", "angle", "real", "imag")
    assert (y.dtype, gradient.dtype) == (dtype.real_dtype if is_real else dtype, dtype)


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("name", ["asin", "acos", "asinh", "atan", "atanh", "sqrt", "log"])
def test_on_a_branch_cut_the_gradient_takes_the_side_that_the_value_takes(name, zero):
    is_upright = name in ("asinh", "atan")
    z = np.array([complex(zero, x) if is_upright else complex(x, zero) for x in (-2, 2)])
    along, function = 1e-6j if is_upright else 1e-6, getattr(pg.math, name)
    nearby = z + np.copysign(1e-12, zero) * (1 if is_upright else 1j)
    np.testing.assert_allclose(function(z), function(nearby), 1e-9)
    slope = (function(nearby + along) - function(nearby - along)) / (2 * along)
    np.testing.assert_allclose(value_and_gradient(function, z)[1], WEIGHT * np.conj(slope), 1e-6)


@pytest.mark.parametrize("function", [pg.abs, pg.sign, pg.math.angle, pg.norm, pg.math.reduce_std])
def test_at_zero_the_gradient_of_a_length_or_a_direction_is_zero(function):
    assert not np.any(value_and_gradient(function, np.zeros(2, complex))[1])


def test_lengths_need_no_square_in_range():
    z = np.array([3e30 + 4e30j, 3e-30 - 4e-30j], np.complex64)
    y, gradient = value_and_gradient(pg.abs, z, 1.0)
    np.testing.assert_allclose(y, [5e30, 5e-30], 1e-6)
    np.testing.assert_allclose(gradient, [0.6 + 0.8j, 0.6 - 0.8j], 1e-6)
    np.testing.assert_allclose(pg.norm(z), 5e30, 1e-6)
    np.testing.assert_allclose(pg.clip_by_norm(z, 1.0), [0.6 + 0.8j, 0], 1e-6)


def test_joining_parts_keeps_infinities_and_the_signs_of_zeros():
    z = pg.complex([np.inf, -0.0], [1.0, -np.inf]).numpy()
    assert z.tobytes() == np.array([np.inf, 1, -0.0, -np.inf], np.float32).tobytes()


A = np.random.default_rng(0).normal(size=(2, 3, 3, 2)) @ [1, 1j]
ARRAYS = {
    "sum": (lambda z: pg.reduce_sum(z, -1), A.sum(-1)),
    "mean": (lambda z: pg.reduce_mean(z, [0, 2]), A.mean((0, 2))),
    "prod": (lambda z: pg.reduce_prod(z, 1), A.prod(1)),
    "variance": (lambda z: pg.math.reduce_variance(z, 1), A.var(1)),
    "std": (pg.math.reduce_std, A.std()),
    "cumsum": (lambda z: pg.cumsum(z, -1), A.cumsum(-1)),
    "cumprod": (lambda z: pg.math.cumprod(z, 1), A.cumprod(1)),
    "adjoint_a": (lambda z: pg.matmul(z, z[0], adjoint_a=True), A.conj().mT @ A[0]),
    "adjoint_b": (lambda z: pg.matmul(z, z, True, adjoint_b=True), A.mT @ A.conj().mT),
    "matvec": (lambda z: pg.linalg.matvec(z, z[0, 0], adjoint_a=True), A.conj().mT @ A[0, 0]),
    "einsum": (lambda z: pg.einsum("bij,bkj->ik", z, z), np.einsum("bij,bkj->ik", A, A)),
    "conjugate": (lambda z: pg.linalg.matrix_transpose(z, conjugate=True), A.conj().mT),
    "trace": (pg.linalg.trace, np.trace(A, 0, 1, 2)),
    "norm": (lambda z: pg.norm(z, axis=-1), np.linalg.norm(A, axis=-1).astype(complex)),
    "spectral": (lambda z: pg.norm(z, 2, (0, 2)), np.linalg.norm(A, 2, (0, 2)).astype(complex)),
    "3-norm": (lambda z: pg.norm(z, 3, -1), np.linalg.norm(A, 3, -1)),
    "linspace": (lambda z: pg.linspace(z[0, 0], z[1, 1], 3), np.linspace(A[0, 0], A[1, 1], 3)),
    "from real": (lambda z: pg.cast(abs(z), z.dtype) * 1j, abs(A) * 1j),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_a_function_of_arrays_agrees_with_numpy_and_with_finite_differences(name):
    function, wanted = ARRAYS[name]
    np.testing.assert_allclose(function(pg.constant(A)).numpy(), wanted, 1e-12, strict=True)
    pg.testing.check_gradients(function, A, order=1)


@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 19, 2)], ids=str)
def test_a_long_sum_keeps_its_digits(shape):
    z = np.full(shape, 0.1 + 0.7j, np.complex64)
    np.testing.assert_allclose(pg.reduce_mean(z, 0), z[0], 1e-6)


Z, X = np.array([1 + 2j, 3j], np.complex64), np.ones(2, np.float32)


@pytest.mark.parametrize(
    "loses",
    [
        lambda: pg.cast(Z, pg.float32),
        lambda: pg.cast(1j, pg.int32),
        lambda: pg.constant(Z, pg.float64),
        lambda: pg.constant([np.float32(1), 1j], pg.float32),
        lambda: pg.constant(np.array([1j, 2], object), pg.float32),
        lambda: pg.constant(X) * 1j,
        lambda: Z + pg.constant(X),
        lambda: pg.Variable(X).assign(Z),
        lambda: pg.clip_by_norm(X, Z[0]),
        lambda: pg.matmul([Z], [Z], transpose_b=True, output_type=pg.float32),
        lambda: pg.grad(pg.exp)(1j),
    ],
)
def test_nothing_drops_an_imaginary_part(loses):
    with pytest.raises(TypeError, match=r"imaginary part|complex number"):
        loses()


@pytest.mark.parametrize("device", ["cpu", "toy:0"])
@pytest.mark.parametrize(
    "orders",
    [pg.reduce_max, pg.argmin, pg.sort, pg.nn.relu, lambda z: z < z, lambda z: pg.maximum(z, 0)],
)
def test_complex_numbers_have_no_order(orders, device, register):
    register(Toy())
    with pg.device(device), pytest.raises(TypeError, match="no order"):
        orders(pg.constant(Z))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1j, pg.complex128),
        ([1, 2j], pg.complex128),
        ([2**70, 2j], pg.complex128),
        ([np.complex64(1j), 0.5], pg.complex64),
        ([np.float32(1), 2j], pg.complex128),
    ],
)
def test_python_numbers_become_complex_if_one_is(value, dtype):
    np.testing.assert_array_equal(pg.constant(value).numpy(), np.array(value, dtype), strict=True)


def test_on_a_device_without_them_they_are_on_the_host_and_real_results_return(
    register, monkeypatch
):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    with pg.device("toy:0"):
        x = pg.Variable([3.0, 0.5])
        with pg.GradientTape() as tape:
            z = pg.complex(x, 4.0)
            y = abs(z * z)
    gradient = tape.gradient(y, x)
    assert (z.device, y.device, gradient.device) == ("cpu", "toy:0", "toy:0")
    np.testing.assert_allclose(gradient, [6, 1], 1e-6)


def test_a_formula_for_real_numbers_never_runs_on_complex_ones(register, monkeypatch):
    register(Toy((pg.bool, pg.int32, pg.float32, pg.complex64)))
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    with pg.device("toy:0"):
        for function in (pg.tan, pg.function(pg.tan, strict=True)) * 2:
            np.testing.assert_allclose(function(Z * 100), np.tan(Z * 100), 1e-6)


@pytest.mark.parametrize("real", [-2.0, -0.5])
def test_on_its_cut_the_gradient_of_acosh_takes_the_side_of_the_zeros_sign(real):
    z = pg.Variable([complex(real, -0.0), complex(real, -1e-9)])
    with pg.GradientTape() as tape:
        y = pg.math.real(pg.acosh(z) * (1 + 2j))
    np.testing.assert_allclose(*tape.gradient(y, z).numpy(), 1e-6)


@pytest.mark.parametrize(
    "to_real",
    [pg.signal.rfft, pg.Variable([0.0, 0.0]).assign, lambda z: pg.constant(z.numpy(), pg.float32)],
)
def test_no_error_advises_a_cast_that_would_drop_the_imaginary_part(to_real):
    with pytest.raises(TypeError, match=r"Take pg\.math\.real"):
        to_real(pg.constant([1j, 2], pg.complex64))


def test_a_complex_layer_starts_with_the_variance_of_a_real_one():
    layer = pg.layers.Dense(64, dtype="complex64")
    layer(pg.ones([1, 64], pg.complex64))
    for part in (layer.kernel.numpy().real, layer.kernel.numpy().imag):
        assert part.var() == pytest.approx(1 / 128, rel=0.1)
