"""Which GPU and stream work goes to, how it is ordered with the user's, and the runtime."""

import threading

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Plugin, PreparedKernel
from plugrad_core.host import placement
from support.cupy_stand_in import calls, gpus, state


def with_kernel(register, kernel):
    plugin = Plugin()
    op = plugin.formula_op("Double", family="elementwise")(lambda x: x * 2)
    plugin.kernel(op, "cuda")(kernel)
    register(plugin)
    return op


def test_each_gpu_has_one_stream_of_its_own_whichever_is_current(cupy, register):
    def kernel(x):
        x[::-1].get()  # CuPy enters and leaves a stream for this.
        seen.append(cupy.cuda.get_current_stream())
        return x + x

    seen, double = [], with_kernel(register, kernel)
    for name in ("cuda:0", "cuda:1"):
        double(pg.ones([2]).to(name))
        with cupy.cuda.Stream(non_blocking=True) as theirs:
            double(pg.ones([2]).to(name))
    assert seen[0] is seen[1] and seen[2] is seen[3]
    assert len({*seen, theirs, cupy.cuda.Stream.null}) == 4


@pytest.mark.parametrize("name", ["cuda:0", "cuda:1"])
def test_the_callers_gpu_and_stream_stay_current_also_after_an_error(cupy, monkeypatch, name):
    theirs, x = cupy.cuda.Stream(non_blocking=True).use(), pg.constant([1.0, 2.0]).to(name)
    for _ in range(2):  # The second call skips `Device.launch`.
        assert (x * x).numpy().tolist() == [1, 4]
    monkeypatch.setattr(state, "largest_allocation", 0)
    with pytest.raises(MemoryError):
        x * x
    assert (cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()) == (0, theirs)


def test_a_direct_kernel_that_calls_cupy_on_the_default_stream_takes_its_turn(cupy, register):
    double = with_kernel(register, PreparedKernel(lambda call: lambda x: x + x, direct=True))
    x = pg.constant([1.0]).to("cuda:0")
    for _ in range(3):
        x = double(x * x)
    pg.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        assert x._buffer.get() == 128


def test_a_process_on_the_second_gpu_never_touches_the_first(cupy):
    def work():
        with pg.device("cuda:1"), pg.profile():
            x = pg.from_dlpack(cupy.from_dlpack(pg.constant([1.0, 2.0]))) * 3
            results.append(x[::-1].numpy().tolist())
            assert x.__cuda_array_interface__
        for device in placement.open_backend("cuda").devices:
            device.reset_peak_memory()
            assert device.memory_stats() and device.hardware
        pg.synchronize()

    gpus.reset()
    results, thread = [], threading.Thread(target=work)
    work()
    thread.start()
    thread.join()
    assert results == [[6, 3]] * 2 and state.contexts == {1}


@pytest.mark.parametrize("blocking", [False, True])
def test_exchange_is_ordered_with_the_users_stream(cupy, blocking):
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=not blocking):
        theirs = cupy.arange(3, dtype="float32")
        x = pg.from_dlpack(theirs)
        theirs[...] = 0
        y = x * x
        with calls() as made:
            exported = cupy.from_dlpack(y)
        assert "wait" not in dict(made) and exported.get().tolist() == [0, 1, 4]
        assert (x + y).__cuda_array_interface__["stream"] not in (0, 1)
        z = x + y
        assert z.__cuda_array_interface__
        # PyTorch ignores the stream that the interface names.
        (lent,) = placement.find_device("cuda:1")._lent[id(z._buffer)]
        assert lent.get().tolist() == [0, 2, 6]


@pytest.mark.parametrize("key", [..., np.s_[::-1, 1], np.s_[:0], np.s_[1, 2]], ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "complex128"])
def test_a_copy_between_gpus_neither_waits_nor_races(cupy, key, dtype):
    values = np.arange(6).reshape(2, 3).astype(pg.as_dtype(dtype).dtype)
    x = pg.constant(values).to("cuda:0")
    with calls() as made:
        y = x[key].to("cuda:1")
    assert not {"wait", "upload", "download"} & {*dict(made)}
    # As when the pool hands the source's memory to the next op.
    bits = x._buffer.view("uint8")
    placement.find_device("cuda:0").launch(bits.__setitem__, [..., 0])
    assert y.device == "cuda:1"
    np.testing.assert_array_equal(np.asarray(y), np.asarray(values[key]), strict=True)


def test_memory_in_use_and_its_peak_are_those_of_the_pool(cupy, monkeypatch):
    device, size = placement.find_device("cuda:1"), 1 << 20
    x = pg.constant(np.ones(size, "uint8")).to("cuda:1")
    start = device.memory_stats().in_use
    y = (x + x) * x
    assert device.memory_stats() == (start + size, start + 2 * size) and start >= size
    del y
    device.reset_peak_memory()
    assert device.memory_stats() == (start, start)
    monkeypatch.setattr(cupy.cuda, "get_allocator", lambda: print)
    assert device.memory_stats() is None


def test_events_time_the_work_between_them_and_only_their_reader_waits(cupy, monkeypatch):
    monkeypatch.setattr(gpus, "perf_counter", iter([1, 1.25]).__next__)
    device, x = placement.find_device("cuda:1"), pg.ones([2]).to("cuda:1")
    with calls() as made:
        start, _, end = device.record_event(), x * x + x, device.record_event()
    assert "wait" not in dict(made)
    assert device.elapsed_time(start, end) == 0.25
