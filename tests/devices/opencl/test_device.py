"""The OpenCL device: its queue, its memory, its cache, and what happens when they fail."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from support.opencl_forms import CALLS, Forms, assert_like_cpu, rows, values
from support.requirements import need_module


def test_a_training_step_neither_reads_nor_waits(opencl):
    cl, runtime = need_module("pyopencl"), opencl._runtime
    with pg.device("opencl"):
        model = pg.Sequential([pg.layers.Dense(16, "relu"), pg.layers.Dense(3)])
    optimizer, x, y = pg.optimizers.Adam(0.01), values(12, 5), rows(3, 12)

    def step():
        with pg.device("opencl"):
            with pg.GradientTape() as tape:
                loss = pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    first = float(step())
    # With the queue stopped, any read or wait would never return.
    stop = cl.UserEvent(runtime.queue.context)
    cl.enqueue_barrier(runtime.queue, wait_for=[stop])
    with ThreadPoolExecutor(1) as thread:
        try:
            losses = thread.submit(lambda: [step() for _ in range(3)]).result(timeout=60)
        finally:
            x[:] = np.nan  # Nor may an upload read its array late.
            stop.set_status(cl.command_execution_status.COMPLETE)
    assert float(losses[-1]) < float(losses[0]) < first


def test_a_driver_that_cannot_round_division_correctly_declares_the_standards_bounds(opencl):
    class Inexact:
        single_fp_config = 0

        def __getattr__(self, name):
            return getattr(opencl._device, name)

    assert type(opencl)("other:0", Inexact()).precision == pg.extend.Precision(division=2.5, sqrt=3)


def test_threads_share_kernels_and_memory(opencl):
    def count(step):
        with pg.device("opencl"):
            total = pg.zeros([20_000 if step % 2 else 8])
            for i in range(300):
                total += step
                assert i % 50 or total.numpy()[0] == step * (i + 1)
        return set(total.numpy())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(4))) == [{300 * step} for step in range(4)]


@pytest.mark.parametrize("size", [6, 60_000])
def test_memory_is_reused_only_after_its_last_view_has_gone(opencl, size):
    with pg.device("opencl"):
        x = pg.constant(np.arange(size, dtype=np.float32))
        view = pg.transpose(pg.reshape(x + 1, [2, -1]))[::-1]
        memory = view._buffer.memory
        others = [x + 2 for _ in range(3)]
        assert all(other._buffer.memory is not memory for other in others)
        assert view.numpy()[-1].tolist() == [1, size // 2 + 1]
        del view
        gc.collect()
        assert (x + 3)._buffer.memory is memory


def test_running_out_of_memory_is_a_clear_error(opencl, monkeypatch):
    with pg.device("opencl"):
        with pytest.raises(pg.errors.ResourceExhaustedError, match=r"no room.*Free tensors"):
            pg.ones([1 << 22, 1]) + pg.ones([1 << 22])
        allocator = opencl._runtime.allocator
        monkeypatch.setattr(allocator, "_capacity", allocator._pool.held + (1 << 22))
        with pytest.raises(MemoryError, match="are in use"):
            [pg.ones([1 << 19]) + 1 for _ in range(1000)]
        assert float((pg.ones([1 << 19]) + 1)[-1]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_a_refused_allocation_is_no_crash(opencl, run_python):
    run_python("""
        import resource, pytest, plugrad as pg
        with pg.device("opencl"):
            assert float(pg.constant(1.0) + 1) == 2
            with open("/proc/self/statm") as sizes:
                limit = int(sizes.read().split()[0]) * resource.getpagesize() + (1 << 28)
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            if not pg.constant(1.0)._type.device.is_gpu:
                with pytest.raises(pg.errors.ResourceExhaustedError):
                    (pg.ones([1 << 28]) + 1)[0].numpy()
            assert float(pg.constant(1.0) + 1) == 2
    """)


def test_without_float64_those_ops_run_on_the_host(opencl, register, monkeypatch):
    class Single:
        extensions = ""

        def __getattr__(self, name):
            return getattr(opencl._device, name)

    device = register(Forms(Single(), optimized=True)).devices["vector"]
    device._device = opencl._device
    monkeypatch.setenv("PLUGRAD_FALLBACK", "warn")
    with pg.device(device.name):
        with pytest.warns(pg.errors.FallbackWarning, match="has no float64"):
            assert pg.exp(np.zeros(2)).device == "cpu"
        assert pg.raw_ops.Cumprod([2.0, 3.0]).numpy().tolist() == [2, 6]
    assert not any("double" in source for source, _ in device._runtime.builder._kernels)


ADD = """
    import plugrad as pg
    with pg.device("opencl"):
        assert (pg.constant([1.0]) + 2).numpy() == [3]
"""


def test_a_later_process_builds_nothing_and_damage_is_rebuilt(opencl, run_python, tmp_path):
    cache = tmp_path / "cache"
    settings = {"PLUGRAD_CACHE_DIR": str(cache)}
    run_python(ADD, **settings)
    (entry,) = (cache / "opencl").iterdir()
    written = entry.stat().st_ino
    run_python(ADD, **settings)
    assert entry.stat().st_ino == written
    entry.write_bytes(entry.read_bytes()[:999])
    run_python(ADD, **settings)
    assert entry.stat().st_size > 999


UNAVAILABLE = """
    import pytest, plugrad as pg
    assert "opencl:0" not in pg.devices()
    with pytest.raises(pg.errors.DeviceError, match={!r}), pg.device("opencl"):
        pass
    assert float(pg.exp(0.0)) == 1
"""


def test_no_library_is_a_clear_error(run_python):
    hide = "    import sys; sys.modules['pyopencl'] = None"
    run_python(hide + UNAVAILABLE.format("`opencl` extra"))


def test_no_driver_is_a_clear_error(opencl, run_python):
    hide = "    import pyopencl; pyopencl.get_platforms = lambda: []"
    run_python(hide + UNAVAILABLE.format("no OpenCL driver"))


def test_no_linker_is_a_clear_error(opencl, monkeypatch):
    monkeypatch.setattr(opencl._runtime.builder, "_is_wheel", True)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(pg.errors.DeviceError, match="binutils"):
        opencl.build("__kernel void never_built() {}", "never_built")


def test_a_forked_process_gets_an_error_and_does_not_hang(opencl, monkeypatch):
    monkeypatch.setattr(opencl._runtime, "_process", -1)
    with pytest.raises(pg.errors.DeviceError, match="'spawn'"):
        opencl.synchronize()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 48])
@pytest.mark.parametrize("name", ["sums", "sum in parts", "softmax", "matmul", "gather", "scans"])
def test_no_launch_exceeds_its_kernel_s_own_group_size(opencl, register, monkeypatch, name, limit):
    from plugrad_devices.opencl import runtime

    groups, enqueue = [], runtime._enqueue

    def counting(queue, kernel, total, local, *rest):
        groups.append(local[0])
        return enqueue(queue, kernel, total, local, *rest)

    monkeypatch.setattr(runtime.Runtime, "largest_group", lambda self, kernel: limit)
    monkeypatch.setattr(runtime, "_enqueue", counting)
    assert_like_cpu(register(Forms()).devices["tiled"], *CALLS[name])
    assert groups and max(groups) <= limit


def test_no_memory_is_released_while_kernels_are_held_back(opencl):
    with pg.device(opencl.name):
        x = pg.constant([1.0, 2.0])
        float(pg.reduce_sum(x))
        gate, y = opencl._runtime._gate, x + x
        assert gate.event is not None
        del x
        assert len(gate.dropped) == 1
        for _ in range(600):  # They do not pile up, though no kernel follows.
            pg.constant([3.0])
        assert len(gate.dropped) < 300 and y.numpy().tolist() == [2, 4]
    assert gate.event is None and not gate.dropped


@pytest.mark.slow
def test_a_build_with_the_user_s_options_is_not_served_to_other_runs(opencl, run_python, tmp_path):
    code = """
        import plugrad as pg
        from plugrad_core.host.placement import find_device

        device = find_device("opencl:0")
        out = device.empty([1], "int32")
        source = "#ifndef N\\n#define N 1\\n#endif\\n__kernel void put(__global int *y) { *y = N; }"
        device.build(source, "put")(1, None, out)
        print(device.download(out)[0])
    """
    runs = [
        run_python(code, PLUGRAD_CACHE_DIR=str(tmp_path), PYOPENCL_BUILD_OPTIONS=options)
        for options in ("-DN=2", "")
    ]
    assert [each.stdout.strip() for each in runs] == ["2", "1"]


def test_an_event_does_not_wait_and_the_working_queue_is_not_profiled(opencl):
    cl, queue = need_module("pyopencl"), opencl._runtime.queue
    stop, start = cl.UserEvent(queue.context), opencl.record_event()
    cl.enqueue_barrier(queue, wait_for=[stop])
    try:
        end = opencl.record_event()
        assert end.command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        stop.set_status(cl.command_execution_status.COMPLETE)
    assert opencl.elapsed_time(start, end) > 0 == queue.properties


@pytest.mark.parametrize("dtype", [pg.float32, pg.bfloat16, pg.bool, pg.int64])
def test_a_copy_between_two_devices_needs_no_download(forms, dtype, monkeypatch):
    source, target = forms.devices["vector"], forms.devices["tiled"]
    array = np.arange(-7, 17).reshape(4, 6).astype(dtype.dtype)
    whole = source.upload(array)
    monkeypatch.setattr(source, "download", None)
    views = [((4, 6), (0, (6, 1)), array), ((6,), (6, (1,)), array[1]), ((), (9, ()), array[1, 3])]
    views += [((6, 4), (0, (1, 6)), array.T)] * (dtype is pg.float32)
    for shape, layout, wanted in views:
        copy = target.copy_from_peer(source, whole._view(shape, layout))
        np.testing.assert_array_equal(target.download(copy), wanted, strict=True)


def test_a_copy_between_two_devices_raises_the_source_s_deferred_error(opencl, forms):
    with pg.device("opencl"):
        bad = pg.gather(pg.constant([1.0, 2.0]), [2])
    with pytest.raises(pg.errors.OutOfRangeError):
        forms.devices["vector"].copy_from_peer(opencl, bad._buffer)
