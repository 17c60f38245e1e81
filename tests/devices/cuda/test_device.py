"""Opening the backend, several GPUs, streams, memory, and hand-written kernels."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Plugin, PreparedKernel
from plugrad_core.host import placement
from plugrad_devices.cuda import discovery
from support.cupy_stand_in import state


def failing(error):
    def function(*args, **kwargs):
        raise error

    return function


def test_gpus_are_listed_and_have_tensorflows_names(cupy):
    device = placement.find_device("cuda:1")
    assert (device.hardware, device.driver) == ("Stand-in GPU", "CUDA 13.1, CuPy 14.2.0")
    assert {"cuda:0", "cuda:1"} <= set(pg.devices())
    with pg.device("/GPU:1"):
        assert pg.ones([2]).device == "cuda:1"
    with pytest.raises(pg.errors.NotFoundError, match="cuda:0, cuda:1"):
        pg.ones([2]).to("cuda:2")


LACKS = {
    "no NVIDIA driver.*nvidia-smi": lambda cupy, patch: patch.setattr(
        discovery, "has_driver", lambda: False
    ),
    r"CuPy is not installed.*\[cuda13\]": lambda cupy, patch: patch.setitem(
        sys.modules, "cupy", None
    ),
    "CuPy 14.1.1 is older": lambda cupy, patch: patch.setattr(cupy, "__version__", "14.1.1"),
    "Update the driver": lambda cupy, patch: patch.setattr(
        cupy.cuda.runtime, "getDeviceCount", failing(cupy.cuda.runtime.CUDARuntimeError(35))
    ),
    "CUDA_VISIBLE_DEVICES": lambda cupy, patch: patch.setattr(
        cupy.cuda.runtime, "getDeviceCount", failing(cupy.cuda.runtime.CUDARuntimeError(100))
    ),
    "no CUDA headers.*pip install.*CUDA_PATH": lambda cupy, patch: patch.setattr(
        sys.modules["cuda.pathfinder"], "find_nvidia_header_directory", lambda libname: None
    ),
    "no NVRTC.*pip install": lambda cupy, patch: patch.setattr(
        cupy.cuda.nvrtc, "getVersion", failing(RuntimeError("no libnvrtc"))
    ),
}


@pytest.mark.parametrize("words", LACKS)
def test_what_is_missing_is_named_with_the_way_out_and_the_cpu_works(cupy, words):
    with pytest.MonkeyPatch.context() as patch:
        LACKS[words](cupy, patch)
        with pytest.raises(pg.errors.DeviceError, match=words):
            pg.ones([2]).to("cuda")
    assert float(pg.constant(2.0) * 2) == 4


def test_without_a_driver_cupy_is_not_imported(run_python):
    run_python("""
        import sys
        from plugrad_core.host import placement
        from plugrad_devices.cuda import discovery
        discovery.has_driver = lambda: False
        assert "no NVIDIA driver" in placement.open_backend("cuda").reason
        assert "cupy" not in sys.modules
    """)


@pytest.mark.parametrize(("chosen", "seen"), [(None, "1"), ("0", "0")])
def test_cupy_is_imported_with_precompiled_headers_unless_they_are_off(
    cupy, monkeypatch, chosen, seen
):
    def importing(name):
        found.setdefault(name, os.environ.get("CUPY_NVRTC_USE_PCH"))
        return sys.modules[name]

    found = {}
    monkeypatch.setattr(os, "environ", {"CUPY_NVRTC_USE_PCH": chosen} if chosen else {})
    monkeypatch.setattr(discovery, "import_module", importing)
    discovery.discover()
    assert found["cupy"] == seen


def test_bfloat16_stays_on_the_host_under_a_toolkit_too_old_for_it(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", lambda: (12, 1))
    assert pg.constant(1.0, pg.bfloat16).to("cuda").device == "cpu"


def test_one_tape_spans_the_cpu_and_two_gpus(cupy):
    x = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        y = pg.reduce_sum(pg.square((x.to("cuda:0") * 3).to("cuda:1")))
    gradient = tape.gradient(y, x)
    assert (y.device, gradient.device, gradient.numpy().tolist()) == ("cuda:1", "cpu", [18, 36])


def test_threads_use_different_gpus_at_once(cupy):
    def work(index):
        with pg.device(f"cuda:{index % 2}"):
            return int(pg.gather(pg.range(50) * 2, index))

    work(0)  # Else each thread would build the kernels.
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(50))) == list(range(0, 100, 2))


def test_exhausted_memory_is_a_clear_error_and_nothing_is_lost(cupy, monkeypatch):
    with pg.device("cuda:1"):
        variable = pg.Variable(np.ones((100, 1), "float32"))
        monkeypatch.setattr(state, "largest_allocation", 1000)
        for attempt in (lambda: pg.constant(np.ones(500)), lambda: variable + pg.ones([100])):
            with pytest.raises(pg.errors.ResourceExhaustedError, match=r"cuda:1.*Free tensors"):
                attempt()
        assert float(pg.reduce_sum(variable)) == 100


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda cuda: cuda.runtime.CUDARuntimeError(2), MemoryError, "out of memory"),
        (lambda cuda: cuda.driver.CUDADriverError(700), RuntimeError, "CUDA_LAUNCH_BLOCKING"),
        (lambda cuda: ImportError("libcublas.so.13: cannot open"), RuntimeError, "pip install"),
    ],
)
def test_cudas_errors_become_plugrads(cupy, monkeypatch, make, error, words):
    monkeypatch.setattr(cupy, "matmul", failing(make(cupy.cuda)))
    with pg.device("cuda:1"), pytest.raises(error, match=words) as caught:
        pg.ones([2, 2]) @ pg.ones([2, 2])
    assert isinstance(caught.value, pg.errors.DeviceError)


def with_kernel(register, kernel):
    plugin = Plugin()
    op = plugin.formula_op("Triple", family="elementwise")(lambda x: x * 3)
    plugin.kernel(op, "cuda")(kernel)
    register(plugin, "tripling")
    return op


def test_a_plugins_cupy_kernel_runs_with_its_gpu_current(cupy, register):
    triple = with_kernel(register, lambda x: x + x + x)
    assert triple(pg.constant([2.0]).to("cuda:1")).numpy().tolist() == [6]


def test_a_result_on_the_host_or_on_another_gpu_is_refused(cupy, register):
    results = [np.ones(1, "float32"), cupy.full(1, 1, "float32")]
    triple = with_kernel(register, lambda x: results.pop())
    for _ in range(2):
        with pytest.raises(pg.errors.PluginError, match=r"'tripling'.*no buffer of that device"):
            triple(pg.constant([2.0]).to("cuda:1"))


TRIPLE = """
extern "C" __global__ void triple(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = 3 * x[i];
}
"""


def test_hand_written_cuda_c_runs_on_views_and_on_nothing(cupy, register):
    def prepare(call):
        device, kernel = call.device, call.device.build(TRIPLE, "triple")

        def run(x):
            y = device.empty(x.shape, x.dtype)
            kernel(-(-x.size // 64), 64, device.contiguous(x), y, np.int32(x.size))
            return y

        return run

    triple = with_kernel(register, PreparedKernel(prepare, direct=True))
    x = pg.range(200.0).to("cuda:1")
    for key in (slice(None), slice(None, None, -1), slice(0)):
        np.testing.assert_array_equal(triple(x[key]), 3 * np.arange(200)[key])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (TRIPLE.replace("3 *", "three *"), r"(?s)'triple' does not build.*three"),
        (TRIPLE.replace('extern "C"', ""), 'extern "C"'),
    ],
)
def test_a_kernel_that_does_not_build_says_why_and_the_gpu_goes_on(cupy, source, words):
    with pytest.raises(pg.errors.DeviceError, match=words):
        placement.find_device("cuda:1").build(source, "triple")
    assert float(pg.constant(2.0).to("cuda:1") * 2) == 4


def test_an_argument_that_a_kernel_would_misread_is_refused(cupy):
    device = placement.find_device("cuda:1")
    launch, x = device.build(TRIPLE, "triple"), device.empty([4], pg.float32)
    with pytest.raises(pg.errors.ArgumentTypeError, match=r"Argument 2 .* np\.int32"):
        launch(1, 4, x, x, 4)
    with pytest.raises(pg.errors.InvalidArgumentError, match=r"Argument 0 .* device\.contiguous"):
        launch(1, 4, x[::2], x, np.int32(2))


@pytest.mark.parametrize(
    "head",
    [
        "const float *x, float* __restrict__ y, long long count",
        "const Real *x, /* out, */ T *y, Size count",
    ],
)
def test_an_argument_of_another_type_than_the_kernel_declares_is_refused(cupy, head):
    source = "#define T float\ntypedef T Real;\ntypedef unsigned long long Size;\n"
    source += f'extern "C" __global__ void copy({head}) {{ if (count) y[0] = x[0]; }}'
    device = placement.find_device("cuda:1")
    launch, x = device.build(source, "copy"), device.upload(np.full(1, 3, np.float32))
    y, wide = device.empty([1], "float32"), device.empty([1], "float64")
    for args, words in [
        ((x, wide, np.int64(1)), r"\(y\) of copy is declared as float\*.*float64"),
        ((x, y, np.int32(1)), "count.*np.int32"),
        ((x, y, x), "given a buffer"),
        ((x, y), "takes 3 arguments"),
    ]:
        with pytest.raises(TypeError, match=words):
            launch(1, 1, *args)
    launch(1, 1, x, y, np.int64(1))
    assert device.download(y) == 3
