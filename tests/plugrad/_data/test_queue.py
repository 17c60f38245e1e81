import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad.queue import FIFOQueue


@pytest.fixture
def queue():
    return FIFOQueue(2, pg.int32, shapes=[()])


@pytest.fixture
def start(queue):
    """`start(call, *args)` returns once the call waits in another thread."""

    def submit(call, *args):
        before = len(queue._readers) + len(queue._writers)
        future = pool.submit(call, *args)
        while len(queue._readers) + len(queue._writers) == before:
            assert not future.done()
            time.sleep(0.001)
        return future

    with ThreadPoolExecutor(3) as pool:
        yield submit
        queue.close(cancel_pending_enqueues=True)


def test_elements_come_out_in_order_as_lists_or_dicts():
    queue = FIFOQueue(-1, [pg.float32, pg.string], shapes=[(2,), ()])
    queue.enqueue(([1, 2], "a"))
    queue.enqueue_many([np.zeros((2, 2)), ["b", "c"]])
    queue.enqueue_many([np.zeros((0, 2)), np.array([], object)])
    assert queue.size() == 3 and queue.dequeue()[0].numpy().tolist() == [1, 2]
    assert queue.dequeue_many(0)[0].shape == (0, 2)
    assert queue.dequeue_many(2)[1].numpy().tolist() == [b"b", b"c"]
    named = FIFOQueue(1, [pg.int32, pg.bool], names=["n", "b"])
    named.enqueue({"b": True, "n": 4})
    assert named.dequeue() == {"n": 4, "b": True}


def test_a_full_queue_makes_writers_wait_and_an_empty_one_readers(queue, start):
    reader = start(queue.dequeue)
    queue.enqueue(1)
    assert reader.result(10) == 1
    writer = start(queue.enqueue_many, [[2, 3, 4]])
    assert queue.size() == 2 and queue.dequeue() == 2 and writer.result(10) is None


def test_a_reader_may_want_more_than_the_capacity_and_is_served_first(queue, start):
    many, one = start(queue.dequeue_many, 5), start(queue.dequeue)
    for number in range(6):
        queue.enqueue(number)
    assert many.result(10).numpy().tolist() == [0, 1, 2, 3, 4] and one.result(10) == 5


def test_closing_wakes_readers_and_loses_no_element(queue, start):
    queue.enqueue(7)
    reader = start(queue.dequeue_many, 2)
    queue.close()
    assert isinstance(reader.exception(10), pg.errors.OutOfRangeError) and queue.is_closed()
    assert queue.dequeue_up_to(2).numpy().tolist() == [7]
    with pytest.raises(pg.errors.OutOfRangeError, match="closed"):
        queue.dequeue()
    with pytest.raises(pg.errors.FailedPreconditionError, match="closed"):
        queue.enqueue(1)


@pytest.mark.parametrize("cancel", [False, True])
def test_waiting_writers_go_on_after_close_unless_cancelled(queue, start, cancel):
    writer = start(queue.enqueue_many, [[1, 2, 3]])
    queue.close(cancel)
    assert queue.dequeue_up_to(9).numpy().tolist() == [1, 2, 3][: 3 - cancel]
    assert ("cancelled 1" in str(writer.exception(10))) == cancel


@pytest.mark.parametrize("many", [False, True])
def test_gradients_stop_at_a_queue_and_explain_names_its_lines(many):
    v, queue = pg.Variable([2.0]), FIFOQueue(2, [pg.float32], shapes=[() if many else (1,)])
    first = inspect.currentframe().f_lineno
    with pg.GradientTape() as tape:
        (queue.enqueue_many if many else queue.enqueue)([v * v])
        y = (queue.dequeue_many(1) if many else queue.dequeue()) * 3.0
    assert y == 12 and tape.gradient(y, v) is None
    where = f"enqueued at {__file__}:{first + 2} and dequeued at {__file__}:{first + 3}."
    assert where in tape.explain(y, v)


@pytest.mark.parametrize(
    ("words", "use"),
    [
        ("capacity", lambda q: FIFOQueue(0, pg.int32)),
        ("for each a full shape", lambda q: FIFOQueue(1, [pg.int32] * 2, [()])),
        ("with `shapes`", lambda q: FIFOQueue(1, pg.int32).dequeue_many(1)),
        ("keys", lambda q: FIFOQueue(1, pg.int32, names="a").enqueue({"b": 1})),
        ("1 components, and got 2", lambda q: q.enqueue([1, 2])),
        (r"got \(2,\)", lambda q: q.enqueue([[1, 2]])),
        ("first axes", lambda q: q.enqueue_many(1)),
        ("pg.cast", lambda q: q.enqueue(pg.constant(1.0))),
    ],
)
def test_bad_use_is_refused_and_adds_nothing(queue, words, use):
    with pytest.raises(pg.errors.PlugradError, match=words):
        use(queue)
    assert queue.size() == 0
