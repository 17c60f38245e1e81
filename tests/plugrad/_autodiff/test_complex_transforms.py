"""Each transform keeps the convention for complex numbers."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import formula_op, numpy_op
from plugrad.testing import check_gradients, conformance_cases

Z, V = np.random.default_rng(0).normal(size=(2, 3, 2)) @ [1, 1j]
COMPLEX = [pg.complex64, pg.complex128]


def mixed(z):
    """Neither holomorphic nor the conjugate of that."""
    return pg.sin(z) * pg.math.conj(z)


def pushed(z, v):
    return np.cos(z) * z.conj() * v + np.sin(z) * v.conj()


def pulled(z, g):
    return g * (np.cos(z) * z.conj()).conj() + g.conj() * np.sin(z)


def vjp(function, z, g):
    z = pg.constant(z) if isinstance(z, np.ndarray) else z
    with pg.GradientTape() as tape:
        tape.watch(z)
        y = function(z)
    return tape.gradient(y, z, g)


def jvp(function, z, v):
    z = pg.constant(z)
    with pg.autodiff.ForwardAccumulator(z, pg.constant(v)) as accumulator:
        y = function(z)
    return accumulator.jvp(y)


@pg.custom_gradient
def by_hand(z):
    conj = pg.math.conj
    return mixed(z), lambda g: g * conj(pg.cos(z)) * z + conj(g) * pg.sin(z)


def as_op(family):
    return formula_op("Mixed", family=family, dtypes=COMPLEX)(mixed)


def looped(z):
    return pg.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, mixed(y)), (pg.constant(0), z))[1]


def branched(z):
    return pg.cond(pg.reduce_sum(abs(z)) > 0, lambda: mixed(z), lambda: z)


FORMS = {
    "eager": lambda: mixed,
    "function": lambda: pg.function(mixed, strict=True),
    "vectorized_map": lambda: lambda z: pg.vectorized_map(mixed, z),
    "recompute_grad": lambda: pg.recompute_grad(mixed),
    "custom_gradient": lambda: by_hand,
    "while_loop": lambda: pg.function(looped, strict=True),
    "cond": lambda: pg.function(branched, strict=True),
    "map_fn": lambda: pg.function(lambda z: pg.map_fn(mixed, z), strict=True),
    "formula": lambda: as_op("other"),
    "elementwise formula": lambda: as_op("elementwise"),
}


@pytest.mark.parametrize("form", FORMS)
def test_tangents_are_directional_derivatives_and_gradients_their_adjoints(form):
    function = FORMS[form]()
    for _ in range(2):
        np.testing.assert_allclose(vjp(function, Z, V), pulled(Z, V), 1e-12)
        np.testing.assert_allclose(jvp(function, Z, V), pushed(Z, V), 1e-12)
    check_gradients(function, Z, order=2)


def test_a_traced_or_batched_tape_keeps_the_convention():
    traced = pg.function(lambda z, g: vjp(mixed, z, g), strict=True)
    batched = pg.vectorized_map(lambda pair: vjp(mixed, *pair), (pg.constant(Z), pg.constant(V)))
    for gradient in (traced(pg.constant(Z), V), traced(pg.constant(Z), V), batched):
        np.testing.assert_allclose(gradient, pulled(Z, V), 1e-12)


@pytest.mark.parametrize("form", ["eager", "function", "elementwise formula"])
def test_so_does_a_call_that_is_large_enough_to_compile(form):
    z, v, function = np.tile(Z, 1 << 15), np.tile(V, 1 << 15), FORMS[form]()
    for _ in range(2):
        np.testing.assert_allclose(vjp(function, z, v), pulled(z, v), 1e-12)


@pytest.mark.parametrize("vectorize", [True, False])
def test_a_jacobian_holds_the_gradients_of_the_real_parts(vectorize):
    z = pg.Variable(Z)
    with pg.GradientTape(persistent=True) as tape:
        y, length = pg.exp(z), abs(z)
    for target, wanted in ((y, np.exp(Z).conj()), (length, Z / abs(Z))):
        jacobian = tape.jacobian(target, z, experimental_use_pfor=vectorize)
        np.testing.assert_allclose(jacobian, np.diag(wanted), 1e-12)


def test_strong_zeros_cancel_a_complex_nan():
    z = pg.Variable([0j, 2j])
    with pg.GradientTape(strong_zeros=True) as tape:
        y = pg.math.log(z)[1]
    assert tape.gradient(y, z).numpy().tolist() == [0, 0.5j]


def test_a_trace_tells_complex_python_numbers_apart():
    scaled = pg.function(lambda z, factor: z * factor)
    for factor in (1j, 2j, 1j, 1 + 0j):
        np.testing.assert_array_equal(scaled(pg.constant(Z), factor), Z * factor)


@pytest.mark.parametrize("holomorphic", [True, False])
def test_the_kit_finds_a_rule_that_lacks_its_conjugate(holomorphic):
    cube = numpy_op("Cube", family="elementwise", dtypes=COMPLEX)(lambda z: z**3)
    pg.RegisterGradient(cube, holomorphic=holomorphic)(lambda op, g: g * 3 * op.inputs[0] ** 2)
    (case,) = [case for case in conformance_cases("cpu", ops=["Cube"]) if "/rule/" in case.id]
    if holomorphic:
        case.run()
        np.testing.assert_allclose(jvp(cube, Z, V), 3 * Z**2 * V, 1e-12)
    else:
        with pytest.raises(AssertionError, match="part of input 0"):
            case.run()


@pytest.mark.parametrize("make", [pg.optimizers.SGD, pg.optimizers.Adam])
def test_a_complex_variable_trains_as_its_two_parts_would(make):
    z, x, y = pg.Variable(Z), pg.Variable(Z.real), pg.Variable(Z.imag)
    for variables, value in (([z], lambda: z), ([x, y], lambda: pg.complex(x, y))):
        optimizer = make(0.1, clipvalue=1.0, weight_decay=0.1)
        for _ in range(3):
            with pg.GradientTape() as tape:
                loss = abs(mixed(value()) - V)
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
    assert not np.allclose(z.numpy(), Z)
    np.testing.assert_allclose(z.numpy(), pg.complex(x, y), 1e-12)
