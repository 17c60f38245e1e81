import numpy as np
import pytest

import plugrad as pg


def test_arguments_are_converted_to_the_input_signature():
    runs = []

    @pg.function(input_signature=[pg.TensorSpec([None, 2]), {"n": pg.TensorSpec([], "int64")}])
    def f(x, more, power=2):
        runs.append((x.dtype, more["n"].dtype))
        return pg.reduce_sum(x**power) * pg.cast(more["n"], x.dtype)

    assert f([[1, 2]], {"n": 1}) == 5
    assert f(np.array([[2.0, 2.0]]), more={"n": 2}) == 16
    assert f(pg.Variable([[3.0, 0.0]]), {"n": 3}) == 27
    assert runs == [(pg.float32, pg.int64)]
    assert f(pg.ones([3, 2]), {"n": 1}) == 6


def test_a_methods_input_signature_leaves_out_self_and_holds_under_a_tape():
    class Scale(pg.Module):
        @pg.function(input_signature=[pg.TensorSpec(None)])
        def __call__(self, x):
            return x * x

    v = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = Scale()(v) + Scale()(2)
    assert (y, tape.gradient(y, v)) == (13, 6)
    scale = Scale()
    assert "float32[2]" in scale.__call__.explain([1, 2])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((pg.ones([3]), (1, 2)), r"Argument 0 .* \(3,\), not \(2,\)"),
        ((pg.ones([2], pg.int32), (1, 2)), "Argument 0 .*int32"),
        (([1, 2], (1,)), "Argument 1 .* tuple of 2"),
        (([1, 2], (1, 2.5)), "Argument 1"),
    ],
)
def test_an_argument_that_does_not_fit_is_refused(args, words):
    whole = pg.TensorSpec([], pg.int32)
    f = pg.function(lambda x, pair: x, [pg.TensorSpec([2]), (whole, whole)])
    with pytest.raises(pg.errors.ArgumentTypeError, match=words):
        f(*args)


def test_a_bad_input_signature_is_refused_at_once():
    with pytest.raises(TypeError, match="list of TensorSpecs"):
        pg.function(lambda x: x, [pg.float32])
    with pytest.raises(TypeError, match="does not fit the parameters"):
        pg.function(lambda x, y: x, [pg.TensorSpec([])])
    with pytest.raises(ValueError, match="None for any"):
        pg.TensorSpec([-1])
