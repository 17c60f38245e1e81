import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import plugrad as pg


def rosenbrock(v):
    return pg.reduce_sum(100 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2)


def test_arguments_may_be_floats_arrays_variables_and_nests():
    def f(p, scale, x):
        return pg.reduce_sum(p["w"] * x) * scale

    p = {"w": pg.Variable(np.array([1.0, 2.0])), "idle": 1.0}
    value, (for_p, for_x) = pg.value_and_grad(f, (0, -1))(p, 2, np.array([3.0, 4.0]))
    assert value == 22
    assert_allclose(for_p["w"], [6, 8])
    assert for_p["idle"] == 0
    assert_allclose(for_x, [2, 4])
    assert for_x.dtype == pg.float64


def test_nested_calls_keep_their_arguments_apart():
    assert_allclose(pg.grad(pg.grad(pg.sin))(1.0), -np.sin(1), rtol=1e-6)
    assert pg.grad(lambda x: x * pg.grad(lambda y: x + y)(x))(1.0) == 1
    x = pg.constant(3.0)
    assert pg.grad(lambda a, b: a * b)(x, x) == 3


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Newton-CG", "trust-krylov"])
def test_scipy_takes_the_functions_as_they_are(method):
    def hessp(x, p):
        return pg.grad(lambda x: pg.reduce_sum(pg.grad(rosenbrock)(x) * p))(x)

    start, extra = np.array([1.2, 0.9]), {} if "BFGS" in method else {"hessp": hessp}
    assert_allclose(hessp(start, start), optimize.rosen_hess_prod(start, start), rtol=1e-12)
    for f, jac in [(pg.value_and_grad(rosenbrock), True), (optimize.rosen, pg.grad(rosenbrock))]:
        result = optimize.minimize(f, start, jac=jac, method=method, **extra)
        assert_allclose(result.x, 1, atol=1e-3)


def test_what_has_no_gradient_is_refused():
    with pytest.raises(TypeError, match="only floats"):
        pg.grad(pg.square)(1)
    with pytest.raises(ValueError, match="scalar"):
        pg.grad(pg.sin)(np.ones(2))
    with pytest.raises(ValueError, match="argnums"):
        pg.grad(pg.sin, 1)(1.0)
    with pytest.raises(TypeError, match="plugrad ops"):
        pg.grad(float)(1.0)
    with pytest.raises(LookupError, match="NumPy"):
        pg.grad(lambda x: pg.reduce_sum(np.sin(x)))(np.ones(2))


def test_the_scipy_example_finds_the_true_parameters():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "fit_with_scipy.py"))
    result, errors = example["fit"]("cpu")
    assert result.success
    assert result.nhev > 0
    assert (errors < 0.05).all()
    assert (abs(result.x - example["TRUTH"]) < 4 * errors).all()


@pytest.mark.parametrize("wrap", [lambda f: f, pg.recompute_grad])
def test_a_part_that_went_through_numpy_gets_a_warning_with_its_line(wrap):
    def f(x):
        sine = np.sin(x * 1)
        return x * sine

    line = f.__code__.co_firstlineno + 1
    with pytest.warns(pg.errors.PlugradWarning, match=f"NumPy at .*gradients.py:{line},"):
        pg.grad(wrap(f))(1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, pg.recompute_grad])
def test_logging_and_deliberate_constants_get_no_warning(wrap):
    log, data = [], np.array(2, "f")

    @pg.custom_gradient
    def double(x):
        return pg.constant(x.numpy() * 2), lambda upstream: upstream * 2

    def f(x):
        log.append(x.numpy())
        scale = np.abs(pg.stop_gradient(x)) if float(x) > 0 else 0
        y = double(x) * data * scale
        number = float(y)
        log.append(number)
        return y * 2

    assert pg.grad(wrap(f))(1.0) == 8


def test_a_variable_that_is_passed_and_also_read_directly_gets_a_warning():
    v = pg.Variable(3.0, name="gain")
    with pytest.warns(pg.errors.PlugradWarning, match="'gain'"):
        assert pg.grad(lambda _: v * v)(v) == 0
    assert pg.grad(lambda x: x * v)(v.read_value()) == 3


def test_a_value_that_comes_back_through_a_list_gets_a_warning():
    def f(x):
        box = []
        box.append(x.numpy())
        return x * np.sin(box[0])

    with pytest.warns(pg.errors.PlugradWarning, match="may be incomplete"):
        pg.grad(f)(1.0)
