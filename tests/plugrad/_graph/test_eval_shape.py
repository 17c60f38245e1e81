import pytest

import plugrad as pg

HUGE = pg.TensorSpec([1 << 30, 3])


def test_shapes_come_without_computing_and_layers_are_built():
    layer = pg.layers.Dense(5)
    found = pg.eval_shape(lambda x, axis: {"y": layer(x), "i": pg.argmax(x, axis)}, HUGE, axis=1)
    assert found == {"y": pg.TensorSpec([1 << 30, 5]), "i": pg.TensorSpec([1 << 30], pg.int64)}
    assert layer(pg.ones([2, 3])).numpy().shape == (2, 5)


@pytest.mark.parametrize(
    "use", [lambda x, v: bool(x[0, 0]), lambda x, v: x[x > 0], lambda x, v: v.assign(x[0, 0])]
)
def test_what_needs_elements_is_refused(use):
    variable = pg.Variable(1.0)
    with pytest.raises(pg.errors.TracingError, match="eval_shape"):
        pg.eval_shape(use, HUGE, variable)
    assert variable.numpy() == 1


def test_an_open_size_is_refused():
    with pytest.raises(ValueError, match="every size"):
        pg.eval_shape(pg.tanh, pg.TensorSpec([None]))
