import numpy as np
import pytest

import plugrad as pg
from plugrad.testing import check_gradients, conformance_cases
from support.toy_device import Toy


def with_slope(f, slope):
    return pg.custom_gradient(lambda x: (f(x), lambda g: g * slope(x)))


@pytest.mark.parametrize(
    ("f", "at"),
    [(pg.math.log, [1e-4]), (pg.math.log, [1e-7, 2e-7]), (lambda x: pg.sin(x * 1e7), [5e-7])],
)
def test_a_right_gradient_passes_at_small_inputs(f, at):
    check_gradients(f, at)


def test_a_wrong_one_does_not_hide_behind_a_small_step_or_a_large_neighbour():
    with pytest.raises(AssertionError):
        check_gradients(with_slope(pg.exp, lambda x: 2 * pg.exp(x)), [1e-12], order=1)
    with pytest.raises(AssertionError):
        check_gradients(with_slope(pg.exp, lambda x: pg.sign(x) * pg.exp(x)), [-1.0, 20.0], order=1)


def test_a_failure_gives_the_plain_slopes_or_says_that_the_function_is_not_finite():
    with pytest.raises(AssertionError, match=r"tape gives 2, and finite differences give 3\.$"):
        check_gradients(with_slope(lambda x: x**3, lambda x: 2 * x * x), np.array([1.0, 2.0]))
    with pytest.raises(AssertionError, match="`domain`"):
        check_gradients(pg.math.log, [-1.0])


def test_checking_a_plugin_reports_its_misspelt_kernels(register):
    plugin = register(pg.extend.Plugin(), "mine")
    plugin.kernel(plugin.formula_op("Cube")(lambda x: x**3), "opnecl")(lambda x: x)
    with pytest.warns(pg.errors.PluginWarning, match="'opnecl', which is no installed backend"):
        conformance_cases("cpu", plugin="mine")


def test_checking_a_device_reports_its_misspelt_kernels(register):
    plugin = register(pg.extend.Plugin(), "mine")
    plugin.add_backend("toy", Toy().plugrad_backends()[0].devices)
    plugin.kernel("Exponential", "toy")(lambda x: x)
    with pytest.warns(pg.errors.PluginWarning, match="'Exponential', which is no registered op"):
        conformance_cases("toy", ops=["device"])


def test_a_float32_kernel_is_checked_though_the_samples_are_written_in_float64():
    samples = [pg.extend.Sample(np.array([1.0, 2.0]))]
    pg.extend.formula_op("Twice", samples=lambda s: samples)(lambda x: x * 2)
    pg.extend.kernel("Twice", dtypes="float32")(lambda x: x * 3)
    cases = {case.id: case for case in conformance_cases("cpu", ops=["Twice"])}
    with pytest.raises(AssertionError, match="it is 3, and the reference is 2"):
        cases["Twice/values/float32/plain"].run()
