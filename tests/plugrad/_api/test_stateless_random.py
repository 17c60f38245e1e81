import numpy as np
import pytest

import plugrad as pg
from plugrad import random
from support.toy_device import Toy

DRAWS = {
    "normal": lambda seed: random.stateless_normal([8], seed, 1.0, 2.0),
    "truncated": lambda seed: random.stateless_truncated_normal([8], seed),
    "uniform": lambda seed: random.stateless_uniform([8], seed),
    "integers": lambda seed: random.stateless_uniform([8], seed, -9, 99, pg.int32),
    "tensor bound": lambda seed: random.stateless_uniform([8], seed, -9, seed[1] + 99, pg.int32),
    "whole range": lambda seed: random.stateless_uniform([8], seed, None, None, pg.uint64),
    "categorical": lambda seed: random.stateless_categorical([[0.0, 1.0, 0.5]], 20, seed),
    "split": lambda seed: random.split(seed, 3),
    "fold_in": lambda seed: random.fold_in(seed, seed[0]),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_alone_decides_the_numbers_traced_batched_and_on_any_device(name, register):
    draw, seeds = DRAWS[name], pg.constant([[1, 2], [2, 1], [1, 3]])
    wanted = np.stack([draw(seed) for seed in seeds])
    assert len({row.tobytes() for row in wanted}) == 3
    random.set_seed(99)
    traced = pg.function(draw, strict=True)
    np.testing.assert_array_equal([traced(seed) for seed in seeds], wanted)
    batched = pg.vectorized_map(draw, seeds, fallback_to_while_loop=False)
    np.testing.assert_array_equal(batched, wanted)
    register(Toy())
    there = draw(seeds[0].to("toy:0"))
    np.testing.assert_array_equal(there, wanted[0])
    assert there.device == ("cpu" if there.dtype is pg.uint64 else "toy:0")


def test_the_numbers_depend_on_a_seeds_values_and_the_algorithm_and_not_on_its_dtype():
    def draw(seed, **alg):
        return float(random.stateless_normal([], seed, **alg))

    assert draw([1, -2]) == draw(np.int64([1, -2])) == draw((1, -2), alg="philox")
    assert draw([1, -2]) not in (draw([1, 2**32 - 2]), draw([1, -2], alg="threefry"))


def test_bounds_that_are_tensors_give_the_same_integers_as_numbers_do():
    by_tensors = random.stateless_uniform([9], [1, 2], pg.constant(3), pg.constant(70), pg.int32)
    np.testing.assert_array_equal(
        by_tensors, random.stateless_uniform([9], [1, 2], 3, 70, pg.int32)
    )


def test_derived_seeds_all_differ_and_have_tensorflows_dtypes():
    seeds = [*random.split([1, 2], 50), *(random.fold_in([1, 2], step) for step in range(50))]
    assert len({tuple(seed.numpy()) for seed in seeds}) == 100
    assert random.split(np.int64([1, 2])).dtype is random.fold_in([1, 2], np.int64(3)).dtype
    assert seeds[0].dtype is seeds[-1].dtype is pg.int32


def test_neighbouring_seeds_give_independent_standard_normals():
    seeds = np.stack([np.arange(1000), np.zeros(1000, int)], 1)
    drawn = pg.vectorized_map(lambda seed: random.stateless_normal([], seed), seeds).numpy()
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.1)
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda: random.stateless_normal([1], 3), ValueError, r"seed must have the shape \(2,\)"),
        (lambda: random.stateless_normal([1], [1.0, 2.0]), TypeError, "seed must be int32"),
        (lambda: random.stateless_normal([1], [1, 2], alg="x"), ValueError, "alg is one of"),
        (lambda: random.stateless_uniform([1], [1, 2], dtype=pg.int32), ValueError, "a maxval"),
        (lambda: random.stateless_uniform([1], [1, 2], None), ValueError, "only integers"),
        (lambda: random.uniform([1], 5, pg.constant(5), pg.int32), ValueError, "no int32 from 5"),
        (lambda: random.fold_in([1, 2], [3]), ValueError, "data must have the shape"),
    ],
)
def test_bad_arguments_are_named(call, error, problem):
    with pytest.raises(error, match=problem):
        call()


def test_gamma_and_binomial_follow_their_seed_and_broadcast_their_parameters():
    def draws(seed):
        gamma = pg.random.stateless_gamma([4000, 2], seed, [2.0, 8.0], 2.0)
        return np.hstack([gamma, pg.random.stateless_binomial([4000, 2], seed, [10, 40], 0.25)])

    np.testing.assert_allclose(draws([1, 2]).mean(0), [1, 4, 2.5, 10], rtol=0.04)
    assert np.array_equal(draws([1, 2]), draws([1, 2]))
    assert not np.array_equal(draws([1, 2]), draws([1, 3]))
