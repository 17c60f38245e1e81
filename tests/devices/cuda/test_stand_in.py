"""The stand-in must refuse what a GPU would get wrong, or the other tests would prove little."""

import numpy as np
import pytest

from support.cupy_stand_in import gpus

SUM = """
extern "C" __global__ void total(const float *x, float *y, int at) {
    __shared__ float warps[2];
    float sum = x[threadIdx.x];
    for (int by = 16; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) y[at] = warps[0] + warps[1];
}
"""


def test_host_arrays_implicit_conversion_and_other_gpus_arrays_are_refused(cupy):
    x = cupy.arange(3, dtype="int32")
    with pytest.raises(TypeError, match="Unsupported type"):
        cupy.add(x, np.arange(3))
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(x)
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="GPU 1 is current"):
        cupy.add(x, x)


def test_an_array_that_another_stream_may_be_writing_is_refused(cupy):
    with cupy.cuda.Stream(non_blocking=True) as writer:
        x = cupy.arange(3, dtype="int32")
    with pytest.raises(AssertionError, match="race"):
        cupy.add(x, x)
    cupy.cuda.get_current_stream().wait_event(writer.record())
    assert cupy.add(x, x).get().tolist() == [0, 2, 4]
    with cupy.cuda.Stream(non_blocking=True):
        cupy.add(x, x)
    with writer, pytest.raises(AssertionError, match="race"):
        x[...] = 0


def test_blocks_undo_a_streams_use_and_make_a_context_on_the_previous_gpu(cupy):
    cupy.cuda.Stream().use()
    with cupy.cuda.Stream():
        pass
    assert cupy.cuda.get_current_stream() is cupy.cuda.Stream.null
    gpus.reset()
    with cupy.cuda.Device(1):
        assert gpus.state.contexts == {1}
    assert gpus.state.contexts == {0, 1}


def test_it_has_cupys_differences(cupy):
    x = cupy.array(np.array([1.0, np.inf], "float32"))
    assert x[cupy.array(np.array([2, -4]))].get().tolist() == [1, 1]
    assert x.astype("int32").get()[1] == 2**31 - 1
    assert type(cupy.sum(x, 0, keepdims=False)) is cupy.ndarray


def test_kernels_run_with_barriers_and_have_their_arguments_and_bounds_checked(cupy):
    kernel = cupy.RawKernel(SUM, "total")
    x, y = cupy.arange(64, dtype="float32"), cupy.empty((1,), "float32")
    kernel((1,), (64,), (x, y, np.int32(0)))
    assert y.get().tolist() == [63 * 32]
    for args in [(x, y, 0), (x, y, np.float32(0)), (x.astype("float64"), y, np.int32(0))]:
        with pytest.raises(TypeError, match="for a parameter"):
            kernel((1,), (64,), args)
    with pytest.raises(AssertionError, match="outside its buffer"):
        kernel((1,), (64,), (x, y, np.int32(1)))
