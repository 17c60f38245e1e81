"""An error in an op that serves another names what the user called."""

import numpy as np
import pytest

import plugrad as pg
from support.queued_device import QueuedDevice
from support.toy_device import Toy

X = np.ones([3, 2], np.float32)
CALLS = {
    "unsorted_segment_max, in Gather: index 7": lambda i: pg.math.unsorted_segment_max(X, i, 3),
    "scatter_nd, in ScatterAddRows: index 7": lambda i: pg.scatter_nd(i[:, None], X, [3, 2]),
    "sparse_softmax_cross_entropy_with_logits, in Gather: index 7": lambda i: (
        pg.nn.sparse_softmax_cross_entropy_with_logits(i, X)
    ),
    "UnsortedSegmentSum, in Gather: index 7": lambda i: pg.raw_ops.UnsortedSegmentSum(
        X, i, num_segments=3
    ),
    "Gather: index 7": lambda i: pg.gather(X, i),
    r"conv1d, in Conv2D\(.*channels": lambda i: pg.nn.conv1d(X[None], X[None], 1, "SAME"),
}


@pytest.mark.parametrize("device", ["cpu", "toy"])
@pytest.mark.parametrize("start", CALLS)
def test_an_error_starts_with_what_the_user_called(register, device, start):
    register(Toy())
    with pg.device(device), pytest.raises(pg.errors.PlugradError, match=f"^{start}"):
        CALLS[start](pg.constant([0, 1, 7]))


def test_a_replay_names_the_op_that_was_traced():
    f = pg.function(lambda i: pg.math.unsorted_segment_sum(X, i, 3), jit_compile=False)
    f(pg.constant([0, 1, 2]))
    with pytest.raises(IndexError, match=r"^UnsortedSegmentSum, in Gather: index 7"):
        f(pg.constant([0, 1, 7]))


def test_a_deferred_error_is_not_put_down_to_the_call_that_waits(register):
    register(QueuedDevice())
    with pg.device("queued"):
        picked = pg.gather(X, [7])
        with pytest.raises(IndexError, match=r"^Gather: index 7"):
            pg.sort(picked)
