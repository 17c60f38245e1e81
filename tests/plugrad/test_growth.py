"""Work must not grow faster than the job. These tests count it, and time nothing."""

import collections
import itertools
import math
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg


class Counter:
    """Counts the elements that ops give, and notes the largest tensor."""

    elements = largest = 0

    @pg.extend.hookimpl(wrapper=True)
    def plugrad_execute(self, op):
        outputs = yield
        sizes = [math.prod(each.shape) for each in outputs]
        self.elements, self.largest = self.elements + sum(sizes), max(self.largest, *sizes)
        return outputs


def calls_in(work):
    """The calls of Python's and C's functions in `work`."""
    count = itertools.count()
    try:
        sys.setprofile(lambda frame, event, argument: next(count))
        work()
    finally:
        sys.setprofile(None)
    return next(count)


KEYS = {
    "rows": lambda i: i,
    "columns": lambda i: np.s_[:, i],
    "elements": lambda i: (i, -1 - i // 2),
    "windows": lambda i: np.s_[i : i + 3 : 2, ::-1][:1],
    "by a tensor": pg.constant,
    "by turns": lambda i: pg.constant(i) if i % 2 else i,
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_the_gradient_of_indexing_in_a_loop_is_right_and_linear(key, register):
    size, counter = 64, register(Counter())
    x, wanted = pg.Variable(np.ones((size, size))), np.zeros((size, size))
    with pg.GradientTape() as outer:
        with pg.GradientTape() as tape:
            y = x * x
            parts = [y[key(i)] * (i + 1) for i in range(size)]
        counter.elements = 0
        gradient = tape.gradient(parts, x)
        assert counter.elements < 30 * size * size
    for i in range(size):
        wanted[key(i)] += 2 * (i + 1)
    np.testing.assert_array_equal(gradient, wanted)
    np.testing.assert_array_equal(outer.gradient(gradient, x), wanted)


def test_slices_taken_together_work_under_the_transforms():
    def energy(x):
        return pg.add_n([x[i] * x[i + 1] for i in range(15)] + [pg.reduce_sum(x[::8])])

    x = pg.range(16.0)
    wanted = np.eye(16, k=1) + np.eye(16, k=-1)
    slope = (wanted @ x.numpy() + (np.arange(16) % 8 == 0)).tolist()
    traced = pg.function(pg.grad(energy), strict=True)
    assert traced(x * 0).shape == (16,) and traced(x).numpy().tolist() == slope
    assert pg.vectorized_map(pg.grad(energy), pg.stack([x, x]))[1].numpy().tolist() == slope
    with pg.GradientTape() as tape:
        tape.watch(x)
        gradient = pg.grad(energy)(x)
    np.testing.assert_array_equal(tape.jacobian(gradient, x), wanted)


@pytest.mark.parametrize("join", [pg.add_n, pg.stack, lambda xs: pg.concat(xs, 0)])
@pytest.mark.parametrize("step", [1, 2], ids=["all", "every other"])
def test_both_modes_are_linear_in_the_inputs_of_one_op(join, step):
    def work(count):
        xs = [pg.constant([float(i)]) for i in range(count)]
        with (
            pg.autodiff.ForwardAccumulator(xs[::step], xs[::step]) as forward,
            pg.GradientTape() as tape,
        ):
            tape.watch(xs)
            y = join(xs)
        assert pg.reduce_sum(forward.jvp(y)) == sum(range(0, count, step))
        assert tape.gradient(y, xs[0]) == 1

    work(20)
    assert calls_in(lambda: work(400)) < 12 * calls_in(lambda: work(40))


def test_adding_a_layer_runs_only_that_layer():
    calls, model = [], pg.Sequential([pg.layers.Dense(2, input_shape=(3,))])
    for number in range(20):
        model.add(lambda x, number=number: calls.append(number) or pg.concat([x, x[:, :1]], 1))
    model.add(pg.layers.Dense(1))
    assert calls == list(range(20)) and model.layers[-1].kernel.shape == (22, 1)


def test_einsum_contracts_in_a_cheap_order(register):
    counter, a = register(Counter()), np.random.default_rng(0).normal(size=(3, 12, 12))
    np.testing.assert_allclose(pg.einsum("ia,jb,ab->ij", *a), np.einsum("ia,jb,ab->ij", *a))
    assert counter.largest == 144


def test_einsum_refuses_a_typo_after_many_operands():
    with pytest.raises(ValueError, match="no equation"):
        pg.einsum("abcd," * 40 + "abcd->a_", *[pg.ones([1] * 4)] * 41)


STEPS = st.one_of(
    st.tuples(st.just("shuffle"), st.sampled_from([1, 5, 700, 5000])),
    st.tuples(st.just("batch"), st.integers(1, 3)),
    st.tuples(st.just("repeat"), st.sampled_from([None, 2, 3])),
    st.tuples(st.just("take"), st.sampled_from([7, 1500, 4000])),
    st.tuples(st.just("shard"), st.just(3), st.integers(0, 2)),
)


@given(st.sampled_from([1, 10, 1300]), st.lists(STEPS, max_size=5), st.integers(0, 6000))
def test_an_iterator_that_is_put_at_a_place_gives_what_one_that_got_there_does(rows, steps, place):
    dataset = pg.data.Dataset.from_tensor_slices(np.arange(rows))
    for name, *arguments in steps:
        dataset = getattr(dataset, name)(*arguments)
    iterator = iter(dataset)
    walked = list(itertools.islice(iterator._rest(), place + 1500))
    place = min(place, len(walked))
    iterator._restore([place, *iterator._state().tolist()[1:]])
    assert list(itertools.islice(iterator._rest(), 1500)) == walked[place:]


@pytest.mark.parametrize("order", [("shuffle", "repeat"), ("repeat", "shuffle")])
def test_resuming_does_not_walk_the_earlier_epochs(order):
    dataset = pg.data.Dataset.from_tensor_slices(np.arange(500))
    for name in order:
        dataset = dataset.shuffle(100) if name == "shuffle" else dataset.repeat()
    iterator = iter(dataset.batch(50))
    iterator._restore([20_000, *iterator._state().tolist()[1:]])
    assert calls_in(lambda: next(iterator)) < 20_000  # Of a million elements.


def test_a_foreign_file_is_refused_by_its_header(tmp_path):
    checkpoint, path = pg.train.Checkpoint(v=pg.Variable(1.0)), tmp_path / "large"
    for start in (b"", (2).to_bytes(8, "little") + b"{}", (2**26).to_bytes(8, "little")):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(2**27)
        tracemalloc.start()
        with pytest.raises(ValueError, match=r"no safetensors file|no plugrad checkpoint"):
            checkpoint.read(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**23


@pytest.mark.parametrize("pool", [pg.nn.max_pool2d, pg.nn.avg_pool2d])
def test_a_window_costs_no_more_than_the_image_and_an_absurd_one_is_refused(pool, register):
    counter, x = register(Counter()), pg.reshape(pg.range(16.0), [1, 4, 4, 1])
    for stride in (1, 3):
        np.testing.assert_array_equal(pool(x, 1000, stride, "SAME"), pool(x, 9, stride, "SAME"))
    assert counter.largest < 100
    with pytest.raises(ValueError, match="far larger than the image"):
        pool(x, 2000, 1, "SAME")


@pytest.mark.parametrize("around", [lambda x: [x], lambda x: collections.OrderedDict(a=x)])
def test_a_nest_that_is_too_deep_is_refused(around):
    nested = [1.0]
    for _ in range(30_000):
        nested = around(nested)
    uses = [pg.nest.flatten, pg.function(len), lambda x: pg.nest.assert_same_structure(x, x)]
    for use in [*uses, pg.constant] if type(nested) is list else uses:
        with pytest.raises(pg.errors.InvalidArgumentError, match="nested"):
            use(nested)
