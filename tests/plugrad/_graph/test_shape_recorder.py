"""Graphs from `TensorSpec`s."""

import inspect

import numpy as np
import pytest

import plugrad as pg


def ops_of(graph):
    return [
        (node.op.name, ops_of(node.attrs["body"]) if "body" in node.attrs else None)
        for node in graph.nodes
    ]


def test_a_step_has_the_graph_that_values_give_and_changes_nothing():
    model, optimizer = pg.layers.Dense(2), pg.optimizers.Adam()

    @pg.function
    def step(x):
        with pg.GradientTape() as tape:
            loss = pg.reduce_mean(model(x) ** 2)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.variables), model.variables, strict=True)
        )
        return loss

    spec, x = pg.TensorSpec([4, 3]), pg.ones([4, 3])
    assert step.graph(spec) == step.graph(x)
    assert [*map(id, step.captures(spec).writes)] == [*map(id, step.captures(x).writes)]
    assert int(optimizer.iterations) == 0


def test_nothing_is_computed_from_the_arguments():
    def f(x):
        pg.debugging.assert_positive(x)
        return pg.while_loop(lambda y: True, lambda y: y @ y, [x + pg.eye(len(x))])

    graph = pg.function(f).graph(pg.TensorSpec([10**6, 10**6]))
    assert graph.specs[graph.outputs[0]].shape == (10**6, 10**6)


def test_the_ops_in_bodies_and_formulas_do_not_depend_on_sizes():
    @pg.function
    def f(x):
        places = pg.range(x.shape[1])
        return pg.map_fn(lambda row: pg.one_hot(row + places + pg.range(len(row)), len(row)), x)

    small, large = (f.graph(pg.TensorSpec([2, n], pg.int32)).lowered() for n in (3, 500))
    assert ops_of(small) == ops_of(large)
    assert not any(x.shape for x in small.nodes[-1].attrs["body"].constants.values())
    x = pg.constant([[0, -1, -2], [2, 0, -4]])
    np.testing.assert_array_equal(small(x)[0], f(x))


def test_a_graph_break_and_an_open_size_are_refused():
    with pytest.raises(pg.errors.TracingError, match=r"reads a tensor's value at .*recorder\.py"):
        pg.function(lambda x: x if x > 0 else -x).graph(pg.TensorSpec([]))
    with pytest.raises(pg.errors.TracingError, match=r"as for a new variable"):
        pg.function(lambda x: pg.Variable(x)).graph(pg.TensorSpec([]))
    with pytest.raises(pg.errors.InvalidArgumentError, match="leaves sizes open"):
        pg.function(pg.exp).graph(pg.TensorSpec([None]))


def test_a_node_names_the_users_line_also_when_decomposed():
    f, line = pg.function(lambda x: pg.nn.softmax(x)), inspect.currentframe().f_lineno
    nodes = f.graph(pg.TensorSpec([3])).lowered().nodes
    assert {node.location for node in nodes} == {f"{__file__}:{line}"}
