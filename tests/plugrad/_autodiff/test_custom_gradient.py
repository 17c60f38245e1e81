import functools

import numpy as np
import pytest

import plugrad as pg


def derivative(f, x, order=1):
    x = pg.convert_to_tensor(x)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = f(x) if order == 1 else derivative(f, x, order - 1)
    return tape.gradient(y, x)


def test_the_gradient_function_replaces_that_of_the_body():
    @pg.custom_gradient
    def both(a, b, label=None):
        return {"product": a * b, "sum": a + b}, lambda product, total: (
            10 * product * b + total,
            None,
        )

    a, b = pg.Variable(2.0), pg.Variable(3.0)
    with pg.GradientTape() as tape:
        result = both(b=b, a=a, label="text")
    assert tape.gradient(result["product"], [a, b]) == [30, None]


@pytest.mark.parametrize("extra", [(), (None,)])
def test_arguments_that_are_not_tensors_need_no_gradient(extra):
    class Scaler:
        @pg.custom_gradient
        def scale(self, x, factor):
            return x, lambda g: (g * factor, *extra)

    assert derivative(lambda x: Scaler().scale(x, 4.0), 1.0) == 4


def test_self_has_no_gradient_in_a_bound_or_a_decorated_method():
    def logged(method):
        return functools.wraps(method)(lambda *args: method(*args))

    class Scaler:
        def plain(self, x, factor):
            return x, lambda g: (g * factor, None)

        decorated = pg.custom_gradient(logged(plain))

    for scale in (Scaler().decorated, pg.custom_gradient(Scaler().plain)):
        assert derivative(lambda x, scale=scale: scale(x, 4.0), 1.0) == 4


def test_captured_variables_get_gradients_and_must_be_declared():
    gain = pg.Variable(3.0)
    declared = pg.custom_gradient(
        lambda x: (x * gain, lambda g, variables: (g, [g * 7 for _ in variables]))
    )
    with pg.GradientTape() as tape:
        y = declared(pg.constant(2.0))
    assert tape.gradient(y, gain) == 7
    with pytest.raises(TypeError, match="variables=None"):
        pg.custom_gradient(lambda x: (x * gain, lambda g: g))(pg.constant(2.0))


def test_the_second_derivative_follows_what_the_gradient_function_captured():
    @pg.custom_gradient
    def softplus(x):
        e = pg.exp(x)
        return pg.math.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    assert derivative(softplus, 0.0, 2) == 0.25


def test_a_numpy_body_with_a_gradient_in_ops_has_a_second_derivative():
    sine = pg.custom_gradient(
        lambda x: (np.sin(x.numpy()), lambda g: g * pg.cos(x) * pg.constant(1.0))
    )
    assert float(derivative(sine, 1.0, 2)) == pytest.approx(-np.sin(1))


@pytest.mark.parametrize("keep", [lambda e: e, pg.constant, lambda e: pg.constant(e) * 1])
def test_a_gradient_that_uses_numpy_results_refuses_a_second_derivative(keep):
    @pg.custom_gradient
    def grow(x):
        e = keep(np.exp(x.numpy()))
        return e, lambda g: g * e

    assert derivative(grow, 0.0) == 1
    with pytest.raises(LookupError, match=r"grow.*NumPy"):
        derivative(grow, 0.0, 2)


@pytest.mark.parametrize("gradient", [pg.reduce_sum, lambda g: (g, g)])
def test_a_wrong_shape_or_count_names_the_function(gradient):
    @pg.custom_gradient
    def sloppy(x):
        return x * 2, gradient

    with pytest.raises(ValueError, match="sloppy"):
        derivative(sloppy, [1.0, 2.0])


def test_numpy_function_checks_what_comes_back():
    whole, part = pg.numpy_function(np.divmod, [7.0, 2.0], [pg.float32, pg.float32])
    assert (whole, part) == (3, 1)
    assert pg.numpy_function(Tout=pg.int32)(np.negative)(2) == -2
    with pytest.raises(TypeError, match="Tout says float64"):
        pg.numpy_function(np.sin, [1.0], pg.float64)
    with pytest.raises(ValueError, match="Tout lists 2"):
        pg.numpy_function(np.sin, [1.0], [pg.float32] * 2)


def test_numpy_function_gets_one_string_as_bytes():
    assert pg.numpy_function(lambda path: len(path.decode()), ["é.png"], pg.int32) == 5


def test_numpy_function_as_a_decorator_may_be_stateless():
    root = pg.numpy_function(Tout=pg.float32, stateful=False)(np.sqrt)
    assert pg.function(lambda x: x + root(4.0), strict=True)(pg.constant(1.0)) == 3
