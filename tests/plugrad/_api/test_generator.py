import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad.random import Generator
from support.toy_device import Toy


def draws(generator, count=3):
    return [float(generator.normal([])) for _ in range(count)]


def every_draw(generator):
    return [
        generator.normal([2], 1.0, 2.0),
        generator.truncated_normal([2]),
        generator.uniform([2], 3.0, 4.0),
        generator.uniform([9], 0, 99, pg.int64),
        generator.uniform_full_int([2]),
        generator.binomial([4, 2], [50, 90], 0.5),
        generator.make_seeds(3),
    ]


def test_a_seed_decides_the_stream_whatever_else_is_drawn():
    generator, wanted = Generator.from_seed(7), draws(Generator.from_seed(7))
    pg.random.set_seed(1)
    assert draws(generator) == wanted != draws(generator)
    for seed in (7, np.int64(7), pg.constant(7), [7, 0, 0]):
        generator.reset_from_seed(seed)
        assert draws(generator) == wanted
    assert draws(Generator.from_key_counter(0, [7, 0], "philox")) == wanted
    assert draws(Generator.from_seed(7, "threefry")) != wanted
    assert draws(Generator.from_non_deterministic_state()) != wanted


@pytest.mark.parametrize(
    ("seed", "state"),
    [(-1, [-1] * 3), (np.array(-2), [-2, -1, -1]), (2**70, [0, 64, 0]), ([1, 2], [0, 1, 2])],
)
def test_a_seed_fills_the_state_as_in_tensorflow(seed, state):
    assert Generator.from_seed(seed).state.numpy().tolist() == state


def test_the_streams_of_small_seeds_and_of_splits_do_not_meet():
    parents = [Generator.from_seed(seed) for seed in range(5)]
    numbers = [x for each in (*parents, *parents[0].split(3)) for x in draws(each, 8)]
    assert len(set(numbers)) == 64


def test_skipping_moves_on_as_a_draw_of_as_many_numbers_does():
    first, second = Generator.from_seed(1), Generator.from_seed(1)
    first.uniform([2, 3])
    assert second.skip(6).numpy().tolist() == [1, 0, 0]
    assert draws(first) == draws(second)


def test_a_function_and_another_device_draw_what_eager_calls_do(register):
    register(Toy())
    eager, traced, other = (Generator.from_seed(3) for _ in range(3))
    step = pg.function(every_draw, strict=True)
    for _ in range(3):
        with pg.device("toy:0"):
            there = every_draw(other)
        assert there[0].device == "toy:0"
        for wanted, *others in zip(every_draw(eager), step(traced), there, strict=True):
            np.testing.assert_array_equal(others, [wanted, wanted])


def test_each_round_of_a_traced_loop_and_each_example_of_a_batch_draws_afresh():
    wanted, generator = draws(Generator.from_seed(3), 9), Generator.from_seed(3)
    loop = pg.function(lambda x: pg.scan(lambda *_: generator.normal([]), x, 0.0), strict=True)
    drawn = [loop(pg.ones([3])), loop(pg.ones([3]))]
    drawn.append(pg.vectorized_map(lambda _: generator.normal([]), pg.ones([3]), warn=False))
    assert np.concatenate(drawn).tolist() == wanted


def test_copies_and_checkpoints_go_on_from_the_same_place(tmp_path):
    model = pg.Module()
    model.noise = generator = Generator.from_seed(5)
    draws(generator)
    path = pg.train.Checkpoint(model=model).write(tmp_path / "state")
    copies = [pickle.loads(pickle.dumps(generator)), copy.deepcopy(generator), Generator(generator)]
    copies.append(Generator.from_state(generator.state.numpy(), generator.algorithm))
    wanted = draws(generator)
    pg.train.Checkpoint(model=model).read(path)
    assert [draws(each) for each in (generator, *copies)] == [wanted] * 5
    assert not model.trainable_variables


def test_threads_never_get_the_same_numbers():
    generator = Generator.from_seed(0)
    with ThreadPoolExecutor(4) as pool:
        drawn = np.concatenate(list(pool.map(draws, [generator] * 4, [40] * 4)))
    assert sorted(drawn) == sorted(draws(Generator.from_seed(0), 160))


def test_binomial_counts_have_their_moments():
    counts = Generator.from_seed(0).binomial([4000, 2], [10, 40], [0.5, 0.25]).numpy()
    np.testing.assert_allclose([counts.mean(0), counts.var(0)], [[5, 10], [2.5, 7.5]], 0.08)


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (Generator, TypeError, "from_seed"),
        (lambda: Generator.from_seed(1.5), TypeError, "seed must be an integer"),
        (lambda: Generator.from_seed([1, 2, 3, 4]), ValueError, "at most 3"),
        (lambda: Generator.from_state([1, 2], "philox"), ValueError, "3 integers, not 2"),
        (lambda: Generator.from_seed(1).binomial([1], 3, 1.5), ValueError, "probs must lie"),
        (lambda: Generator.from_seed(1).binomial([1], 2.5, 0.5), ValueError, "whole numbers"),
    ],
)
def test_bad_arguments_are_named(call, error, problem):
    with pytest.raises(error, match=problem):
        call()
