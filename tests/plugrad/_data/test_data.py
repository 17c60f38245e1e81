import collections
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg
from plugrad_core.engine import scope
from support.reference_device import refdevice  # noqa: F401

slices = pg.data.Dataset.from_tensor_slices
Pair = collections.namedtuple("Pair", "x y")


def listed(dataset):
    return [each.tolist() for each in dataset.as_numpy_iterator()]


def line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


STAGES = {
    "take": (lambda d, n: d.take(n), lambda rows, n: rows[:n]),
    "repeat": (lambda d, n: d.repeat(n % 3), lambda rows, n: rows * (n % 3)),
    "shard": (lambda d, n: d.shard(n + 1, n // 2), lambda rows, n: rows[n // 2 :: n + 1]),
    "map": (lambda d, n: d.map(lambda x: x + n), lambda rows, n: [x + n for x in rows]),
    "batch": (
        lambda d, n: d.batch(n + 1, drop_remainder=True),
        lambda rows, n: [np.stack(rows[i : i + n + 1]) for i in range(0, len(rows) - n, n + 1)],
    ),
}


@given(
    st.integers(0, 12),
    st.lists(st.tuples(st.sampled_from(sorted(STAGES)), st.integers(0, 4)), max_size=4),
)
def test_any_pipeline_gives_what_lists_give_and_knows_its_length(size, stages):
    dataset, rows = slices(np.arange(size)), list(np.arange(size))
    for name, n in stages:
        dataset, rows = STAGES[name][0](dataset, n), STAGES[name][1](rows, n)
    assert listed(dataset) == [row.tolist() for row in rows]
    assert len(dataset) == len(rows)


def test_tuples_and_dicts_are_structure_and_a_list_is_a_tensor():
    dataset = slices(([1, 2, 3], {"p": Pair([[1.0], [2.0], [3.0]], ["a", "b", "c"])})).batch(2)
    first, last = dataset
    assert first[0].dtype is pg.int32 and first[1]["p"].x.shape == (2, 1)
    assert last[1]["p"].y.numpy().tolist() == [b"c"] and len(dataset) == 2
    mapped = next(iter(dataset.map(lambda n, rest: [n, rest["p"]]).map(lambda n, p: p)))
    assert next(iter(slices(mapped).map(lambda p: p.y).batch(2))).numpy().tolist() == [b"a", b"b"]


def test_an_endless_dataset_has_no_length_and_an_empty_one_ends():
    endless = slices([1, 2]).repeat().shuffle(3).batch(2).shard(2, 1)
    with pytest.raises(TypeError, match="for ever"):
        len(endless)
    assert endless and len(listed(endless.take(5))) == len(endless.take(5)) == 5
    assert listed(slices([1]).take(0).repeat()) == []


@pytest.mark.parametrize("room", [1, 4, 50, 2000])
def test_a_shuffle_is_a_permutation_that_looks_no_further_than_its_buffer(room):
    (order,) = listed(slices(np.arange(1500)).shuffle(room).batch(1500))
    assert sorted(order) == list(range(1500)) and (order == sorted(order)) == (room == 1)
    assert all(row < place + room for place, row in enumerate(order))


def test_shuffles_follow_their_seed_and_differ_in_each_pass_unless_told_not_to():
    def passes(**kwargs):
        dataset = slices(np.arange(20)).shuffle(20, **kwargs).batch(20).repeat(2)
        return [tuple(each) for each in listed(dataset) + listed(dataset)]

    first = passes()
    assert len(set(first)) == 4 and passes() != first
    assert passes(seed=-1) == passes(seed=-1) != passes(seed=2)
    assert len(set(passes(reshuffle_each_iteration=False))) == 1
    pg.random.set_seed(0)
    assert passes() == first


def test_a_batch_is_one_op_for_each_component(register):
    class Count(list):
        @pg.extend.hookimpl
        def plugrad_execute(self, op):
            self.append(op.name)

        __hash__, __eq__ = object.__hash__, object.__eq__

    dataset = slices((np.ones((90, 2)), np.ones(90))).shuffle(9).repeat().shard(2, 0).batch(64)
    ops = register(Count())
    next(iter(dataset))
    assert list(ops) == ["Gather", "Gather"]


def test_a_dataset_keeps_the_values_that_it_was_given():
    array, variable = np.zeros(2), pg.Variable([0, 0])
    dataset = slices((array, variable))
    array += 1
    variable.assign([1, 1])
    assert list(dataset.as_numpy_iterator()) == [(0, 0), (0, 0)]


def test_elements_are_on_the_data_s_device_or_the_block_s(refdevice):  # noqa: F811
    dataset = slices(pg.ones([4]).to(refdevice)).map(lambda x: x * 2).batch(2)
    assert next(iter(dataset)).device == refdevice
    with pg.device(refdevice):
        assert next(iter(slices(pg.ones([4]).to("cpu")))).device == refdevice


def test_threads_that_share_an_iterator_get_each_element_once():
    iterator = slices(np.arange(300)).shuffle(10).batch(1).as_numpy_iterator()
    with ThreadPoolExecutor(3) as pool:
        assert sorted(int(x[0]) for part in pool.map(list, [iterator] * 3) for x in part) == [
            *range(300)
        ]


def test_gradients_stop_at_a_dataset_and_explain_names_its_lines():
    v, other = pg.Variable([1.0, 2.0]), pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        dataset, made = slices((v * 2, other)).batch(2), line()
        (x, _), read = next(iter(dataset)), line()
        y = x * 3
    assert tape.gradient(y, v) is None
    assert f"dataset, which was made at {made} and read at {read}." in tape.explain(y, v)
    assert "unused" in tape.explain(y, other)


def test_gradients_stop_at_a_map_but_reach_what_uses_an_element():
    w, u = pg.Variable(2.0), pg.Variable(1.0)
    dataset, mapped = slices([1.0, 2.0]).map(lambda x: x * w), line()
    for element in dataset.batch(2):
        with pg.GradientTape() as tape:
            y = element * u + next(iter(dataset))
    assert tape.gradient(y, [w, u]) == [None, 6.0]
    assert f"mapped at {mapped}" in tape.explain(y, w) and "connected" in tape.explain(y, u)


def test_hidden_state_is_announced():
    class Listener(pg.GradientTape):
        def _on_effect(self, what, repeatable):
            heard.append(what)

    heard, dataset = [], slices([1, 2])
    iterator = iter(dataset)
    for use in (
        lambda: slices([1]),
        lambda: dataset.shuffle(2),
        dataset.__iter__,
        iterator.__next__,
    ):
        with Listener():
            use()
        assert "dataset" in heard.pop() and not scope.current().interpreters


@pytest.mark.parametrize(
    ("words", "use"),
    [
        (r"\(2,\), \(1,\)", lambda d: slices(([1, 2], [1]))),
        ("first axes", lambda d: slices(1.0)),
        ("from_tensor_slices", lambda d: pg.data.Dataset([1])),
        ("batch_size", lambda d: d.batch(0)),
        ("buffer_size", lambda d: d.shuffle(0)),
        ("count", lambda d: d.repeat(-2)),
        ("below num_shards", lambda d: d.shard(2, 2)),
        ("takes a function", lambda d: d.map(3)),
        ("returned None", lambda d: list(d.map(lambda x: None))),
        ("StopIteration", lambda d: list(d.map(lambda x: next(iter([]))))),
        ("one shape", lambda d: list(d.batch(2).batch(2))),
    ],
)
def test_bad_use_is_refused(words, use):
    with pytest.raises(pg.errors.PlugradError, match=words):
        use(slices([1, 2, 3]))


def test_a_function_that_takes_from_a_dataset_or_a_queue_is_not_replayed():
    iterator, queue = iter(slices([1, 2, 3])), pg.queue.FIFOQueue(3, pg.int32)
    queue.enqueue_many([[1, 2, 3]])
    for take in (iterator.__next__, queue.dequeue):
        doubled = pg.function(lambda take=take: take() * 2)
        with pytest.warns(pg.errors.PlugradWarning, match="takes from a"):
            assert [doubled() for _ in range(3)] == [2, 4, 6]
