"""A step as one native call: its loops, its faults, and its manners towards Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad._graph.executable import executable
from support.requirements import need_program


@pytest.fixture(autouse=True)
def _compiler():
    need_program("cc")


def test_nested_loops_and_branches_with_a_gradient_are_one_call():
    def body(xs, w):
        def step(h, x):
            h = pg.tanh(h @ w + x)
            return pg.cond(h[0, 0] > 0, lambda: h * 2, lambda: -h)

        with pg.GradientTape() as tape:
            tape.watch(w)
            loss = pg.reduce_sum(pg.scan(step, xs, xs[0]) ** 2)
        halvings = pg.while_loop(lambda n, x: x > 1, lambda n, x: (n + 1, x / 2), (0, loss))[0]
        return halvings, tape.gradient(loss, w)

    f, inputs = pg.function(body, strict=True), [pg.random.normal(s) for s in ([6, 3, 5], [5, 5])]
    f(*inputs)
    for got, wanted in zip(f(*inputs), body(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)
    assert len(executable(f.graph(*inputs)).draft.nodes) == 1


def test_a_bad_index_in_a_loop_names_its_op_and_line():
    @pg.function(strict=True)
    def walk(table, start):
        return pg.while_loop(lambda i: i != 0, lambda i: (pg.gather(table, i) * 1,), (start,))[0]

    assert walk(pg.constant([0, 2, 0]), pg.constant(1)) == 0
    with pytest.raises(
        IndexError, match=r"(?s)index 7 is not in the range \[0, 3\).*Gather was traced"
    ):
        walk(pg.constant([0, 2, 7]), pg.constant(1))


def test_threads_may_call_one_function_at_once():
    f = pg.function(lambda x: pg.reduce_sum(pg.nn.softmax(x @ x) * x, 0))
    inputs = [pg.random.normal([200, 200]) for _ in range(4)]
    wanted = [f(x).numpy() for x in inputs * 2][4:]
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(f, inputs * 25), wanted * 25, strict=True):
            np.testing.assert_array_equal(got, expected)


def test_ctrl_c_ends_an_endless_loop(run_python):
    run_python("""
        import os, signal, threading
        import plugrad as pg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        f = pg.function(lambda x: pg.while_loop(lambda x: x > 0, lambda x: (x * 1.0,), (x,))[0])
        f(pg.constant(0.0)), f(pg.constant(0.0))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            f(pg.constant(1.0))
        except KeyboardInterrupt:
            assert f(pg.constant(-1.0)) == -1
        else:
            raise AssertionError
    """)


def test_a_forked_process_starts_threads_of_its_own(run_python):
    script = """
        import os, warnings
        import plugrad as pg
        warnings.simplefilter("ignore", DeprecationWarning)
        x = pg.ones([400, 400]) + 0
        assert (x @ x)[7, 7] == 400
        if not (child := os.fork()):
            os._exit(int((x @ x)[7, 7] != 400 or len(os.listdir("/proc/self/task")) < 3))
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script, OMP_NUM_THREADS="3")


def test_results_do_not_depend_on_the_number_of_threads(run_python):
    script = """
        import hashlib
        import plugrad as pg
        pg.random.set_seed(1)
        x = pg.random.uniform([3000, 100])
        parts = pg.reduce_sum(x), pg.reduce_sum(pg.exp(x), 0), pg.matmul(x, x, transpose_a=True)
        print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in parts)).hexdigest())
    """
    assert len({run_python(script, OMP_NUM_THREADS=count).stdout for count in "15"}) == 1


@pytest.mark.parametrize("dtype", [pg.int32, pg.int64], ids=str)
def test_an_index_that_is_out_of_range_takes_the_last_branch(dtype):
    f = pg.function(lambda i: pg.switch_case(i, [lambda n=n: i * 0 + n for n in range(3)]))
    indices = [0, 1, 2, 3, -1, dtype.min, dtype.max]
    assert [int(f(pg.constant(i, dtype))) for i in indices] == [0, 1, 2, 2, 2, 2, 2]
