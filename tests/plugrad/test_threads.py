"""Threads that share models, optimizers and the set of plugins."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*works):
    barrier = threading.Barrier(len(works))

    def run(work):
        barrier.wait()
        return work()

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(run, works))


def slow_normal(shape, dtype):
    time.sleep(0.005)
    return pg.random.normal(shape, dtype=dtype)


@pytest.mark.parametrize("restored", [False, True])
def test_threads_that_make_a_model_s_first_call_share_one_build(tmp_path, restored):
    trained, model = (
        pg.Sequential([pg.layers.Dense(3, kernel_initializer=slow_normal) for _ in range(2)])
        for _ in range(2)
    )
    x = pg.ones([1, 4])
    trained(x)
    if restored:
        pg.train.Checkpoint(model=model).read(
            pg.train.Checkpoint(model=trained).write(tmp_path / "a")
        )
    results = together(*[lambda: model(x).numpy().tolist()] * 4)
    assert results == [(trained if restored else model)(x).numpy().tolist()] * 4
    assert len(model.variables) == 4


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function], ids=["eager", "function"])
def test_threads_that_share_an_optimizer_lose_no_step(wrap):
    weight, optimizer = pg.Variable(0.0), pg.optimizers.SGD(1.0, momentum=1)
    step = wrap(lambda gradient: optimizer.apply([gradient], [weight]))
    together(*[lambda: [step(pg.ones([])) for _ in range(100)]] * 4)
    assert (int(optimizer.iterations), float(weight)) == (400, -400 * 401 / 2)


def test_a_checkpoint_holds_whole_steps_of_another_thread(tmp_path):
    weights, optimizer = [pg.Variable(0.0) for _ in range(8)], pg.optimizers.SGD(1.0)
    checkpoint, done = pg.train.Checkpoint(weights=weights, optimizer=optimizer), threading.Event()

    def train():
        while not done.is_set():
            optimizer.apply([1.0] * 8, weights)

    def save():
        try:
            return [checkpoint.write(tmp_path / str(number)) for number in range(10)]
        finally:
            done.set()

    for path in together(train, save)[1]:
        checkpoint.read(path)
        assert {float(each) for each in weights} == {-int(optimizer.iterations)}


def test_a_rule_that_is_registered_while_others_compute_is_in_force_at_once(register):
    manager, done = pg.extend.plugin_manager(), threading.Event()
    plugin = register(pg.extend.Plugin())
    op = plugin.formula_op("Doubled", family="elementwise")(lambda x: x * 2)

    def compute():
        while not done.is_set():
            assert pg.grad(lambda x: op(pg.tanh(x)))(0.0) >= 2

    def change():
        try:
            for slope in range(3, 40):
                plugin.numpy_op(f"Root{slope}", family="elementwise")(np.sqrt)
                plugin.gradient(op)(lambda op, g, slope=slope: g * slope)
                manager.register(other := pg.extend.Plugin())
                manager.unregister(other)
                assert pg.grad(op)(1.0) == slope
        finally:
            done.set()

    together(compute, compute, change)
