"""A dynamic axis is right at every size, or refused."""

import math

import numpy as np
import pytest

import plugrad as pg

TABLE = pg.constant(np.random.default_rng(0).normal(size=(400, 1)).astype("f4"))


def gradient_of(function):
    def gradient(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = pg.reduce_mean(pg.sin(function(x)))
        return tape.gradient(y, x)

    return gradient


FOLLOWED = {
    "a mean's gradient": gradient_of(lambda x: x[:, 1:] * x[:, :1]),
    "sizes as numbers": lambda x: (
        x / math.sqrt(len(x)) * len(x) / (x.shape[1] + 1),
        pg.shape(x),
        len(x),
    ),
    "positions": lambda x: x + pg.cast(pg.range(x.shape[1]) < pg.range(len(x))[:, None], x.dtype),
    "NumPy's ranges": lambda x: (
        x * np.arange(1, x.shape[1] + 1, dtype="f4") + np.ones((len(x), 1), "f4")
    ),
    "products and sums": lambda x: pg.reshape(pg.concat([x, pg.ones([len(x), len(x)])], 1), [-1]),
    "slices beyond the usual sizes": lambda x: (x[:, :300], x[:2], x[::-2, -70:]),
    "padding to a multiple": lambda x: pg.reshape(
        pg.pad(x, [[0, 0], [0, -x.shape[1] % 8]]), [-1, 8]
    ),
    "a table that bounds an axis": lambda x: pg.transpose(x) + TABLE[: x.shape[1]],
    "ranges in a loop": lambda x: pg.map_fn(
        lambda row: pg.cumsum(row * pg.range(0.0, len(row))) / len(row), x
    ),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_what_depends_on_a_size_follows_it(name, exported):
    model = exported(FOLLOWED[name], [None, None])
    for shape in [(1, 2), (9, 9), (17, 333), (75, 41)]:
        model.check(shape, tolerance=1e-4)


REFUSED = {
    "a Python loop": (lambda x: sum(x[i] for i in range(len(x))), "differ from those"),
    "a branch for large sizes": (lambda x: pg.exp(x) if len(x) > 20000 else x, "differ from those"),
    "a number for large sizes": (lambda x: x * (2 if len(x) > 20000 else 1), "fits no formula"),
    "a branch for one size": (
        lambda x: -x if len(x) == 1 else pg.exp(x),
        "computes something else",
    ),
    "a number for small sizes": (lambda x: x * (5 if len(x) < 3 else 1), "computes something else"),
    "a squeezed batch": (lambda x: pg.squeeze(x), "computes something else"),
    "NumPy's table": (lambda x: x + np.sin(np.arange(len(x), dtype="f4")), "fits no formula"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_frozen_is_refused_with_the_line(name, exported, path):
    function, reason = REFUSED[name]
    with pytest.raises(pg.errors.UnimplementedError, match=rf"at .*dynamic_axes.py:\d+ .*{reason}"):
        exported(function, [None])
    assert not [*path.parent.iterdir()]


def test_axes_that_must_agree_share_a_name_which_the_model_checks(exported):
    model = exported(lambda x, y: (x * y, pg.reduce_sum(x, 1), x[1:]), [None, None], [None, None])
    assert [x.shape for x in model.session.get_inputs()] == [["x_0", "x_1"]] * 2
    declared = [
        [d.dim_param for d in y.type.tensor_type.shape.dim] for y in model.model.graph.output
    ]
    assert declared == [["x_0", "x_1"], ["x_0"], ["", "x_1"]]
    model.check((3, 5), (3, 5))
    with pytest.raises(Exception, match="Inputs_differ_in_size"):
        model(np.ones((3, 5), "f4"), np.ones((1, 5), "f4"))


def test_images_of_any_size_are_padded_as_in_plugrad(exported):
    w = pg.Variable(np.random.default_rng(0).normal(size=(3, 3, 2, 2)).astype("f4"))

    def network(x):
        y = pg.nn.max_pool2d(pg.nn.conv2d(x, w, 2, "SAME"), 3, 2, "SAME")
        return pg.reshape(pg.nn.avg_pool2d(y, 2, 2, "SAME"), [len(x), -1])

    model = exported(network, [None, None, None, 2])
    for shape in [(1, 1, 2, 2), (2, 15, 22, 2), (3, 36, 19, 2)]:
        model.check(shape)


def test_an_axis_may_have_to_be_a_multiple(exported):
    exported(lambda x: pg.reduce_max(pg.reshape(x, [-1, 16]), 0) / len(x), [None]).check((80,))


def test_an_axis_that_has_only_one_size_is_refused(exported):
    with pytest.raises(pg.errors.InvalidArgumentError, match="Axis 0 of 'x' is dynamic, but"):
        exported(lambda x: x + pg.ones([4]), [None])
