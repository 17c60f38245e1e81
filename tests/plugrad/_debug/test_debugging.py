import inspect
import threading

import numpy as np
import pytest

import plugrad as pg
from plugrad.debugging import check_numerics
from plugrad.errors import NumericsError
from plugrad_core.host import registry
from support.toy_device import Toy


def line():
    return inspect.currentframe().f_back.f_lineno


@pytest.mark.parametrize("dtype", pg.extend.FLOATS, ids=str)
def test_the_first_op_that_makes_a_nan_is_named_with_its_line_and_input(dtype):
    x = pg.constant([1.0, -2.0], dtype)
    with pytest.raises(NumericsError) as caught, check_numerics():
        pg.exp(pg.math.log(x * 1))
    assert caught.match(rf"^Log.*py:{line() - 1}, made a NaN at element \[1\], from -2")


def test_a_backward_op_names_the_line_of_its_forward_op_even_one_outside_the_check():
    x = pg.Variable(0.0)
    with pg.GradientTape() as tape:
        y, forward = pg.sqrt(x), line()
    with (
        pytest.raises(
            FloatingPointError, match=rf"gradient of Sqrt.*py:{forward}, made an infinity"
        ),
        check_numerics(),
    ):
        tape.gradient(y, x)


def test_masks_and_the_steps_of_a_decomposition_raise_no_alarm(register):
    register(Toy())
    with pg.device("toy"), check_numerics():
        assert pg.nn.softmax(pg.constant([0.0, -np.inf]) + 1).numpy().tolist() == [1, 0]
        assert pg.sigmoid(-900.0) == 0
        with pytest.raises(NumericsError, match=r"infinity at element \[1\]"):
            pg.exp([np.inf, 900.0])
        with pytest.raises(NumericsError, match="was given a NaN"):
            pg.exp(np.nan)


def test_checking_does_not_disturb_a_second_derivative():
    x = pg.Variable(2.0)
    with check_numerics(), pg.GradientTape() as outer:
        with pg.GradientTape() as inner:
            y = x * x * x
        slope = inner.gradient(y, x)
    assert outer.gradient(slope, x) == 12


def test_the_check_covers_its_own_block_and_thread_alone():
    results = []
    with check_numerics():
        with check_numerics():
            thread = threading.Thread(target=lambda: results.append(pg.sqrt(-1.0)))
            thread.start()
            thread.join()
        with pytest.raises(NumericsError):
            pg.sqrt(-1.0)
    assert np.isnan([*results, pg.sqrt(-1.0)]).tolist() == [True, True]
    assert not registry.current().hooked


def test_one_tensor_can_be_checked_as_in_tensorflow():
    assert check_numerics(1.0, "fine") == 1
    with pytest.raises(ValueError, match=r"loss.*infinity"):
        check_numerics([np.inf], "loss")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tensor": None}, "a tensor, not None"),
        ({"tensor": None, "message": "dW"}, "dW: .*tape.explain"),
        ({"message": "step 3"}, "only together with a tensor"),
    ],
)
def test_a_missing_tensor_is_not_taken_for_a_block(arguments, words):
    with pytest.raises(TypeError, match=words):
        pg.debugging.check_numerics(**arguments)
