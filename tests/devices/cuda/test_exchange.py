"""DLPack and the CUDA array interface, with the stand-in for CuPy as the other library."""

import ctypes
import gc
import math
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad.experimental.dlpack import from_dlpack, to_dlpack
from plugrad_core.frontend import dlpack
from plugrad_core.host import placement
from support.cupy_stand_in import state


def theirs(cupy, values, gpu=1):
    with cupy.cuda.Device(gpu):
        return cupy.array(np.array(values))


def memory_of(interface):
    """What a consumer of the CUDA array interface sees. The stand-in's memory is the host's."""
    assert interface["strides"] is None
    size = np.dtype(interface["typestr"]).itemsize * math.prod(interface["shape"])
    memory = (ctypes.c_char * size).from_address(interface["data"][0])
    return np.ndarray(interface["shape"], interface["typestr"], memory)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize("key", [..., (1, 2), slice(0), (slice(None, None, -2), 1)], ids=str)
def test_a_tensor_goes_out_and_comes_back_on_its_own_gpu(cupy, dtype, key):
    values = (np.arange(12).reshape(3, 4) % 5).astype(pg.as_dtype(dtype).dtype)
    tensor = pg.constant(values).to("cuda:1")[key]
    exported = cupy.from_dlpack(tensor)
    assert exported.device.id == 1
    for back in (pg.from_dlpack(exported), from_dlpack(to_dlpack(tensor))):
        assert back.device == "cuda:1"
        np.testing.assert_array_equal(np.asarray(back), np.asarray(values[key]), strict=True)


def test_neither_side_can_change_a_tensor(cupy):
    source = theirs(cupy, [1.0, 2.0])
    tensor = pg.from_dlpack(source)
    source._host[...] = 0
    cupy.from_dlpack(tensor)._host[...] = 0
    assert tensor.numpy().tolist() == [1, 2]


def test_an_export_does_not_wait_and_shares_memory_only_if_asked(cupy):
    tensor, waits = pg.constant([1.0, 2.0]).to("cuda:1"), state.waits
    shared = dlpack.Capsule(tensor.__dlpack__(copy=False))
    assert shared.header.data == tensor._buffer._host.ctypes.data
    tensor.__dlpack__(stream=cupy.cuda.Stream().ptr)
    assert state.waits == waits
    with pytest.raises(BufferError, match="reversed view") as caught:
        tensor[::-1].__dlpack__(copy=False)
    assert isinstance(caught.value, pg.errors.PlugradError)


def test_an_import_goes_to_the_device_asked_for(cupy):
    source = theirs(cupy, [1.0, 2.0])
    with pg.device("cuda:0"):
        in_block = [pg.from_dlpack(source), pg.from_dlpack(np.array([1.0, 2.0]))]
    on_host = [pg.from_dlpack(source, device="cpu"), pg.constant(source)]
    assert [each.device for each in in_block + on_host] == ["cuda:0", "cuda:0", "cpu", "cpu"]
    assert all(each.numpy().tolist() == [1, 2] for each in in_block + on_host)


def test_numpy_gets_a_gpus_tensor_by_asking_for_the_cpu(cupy):
    tensor = pg.constant([1.0, 2.0]).to("cuda:1")
    assert tensor.__dlpack_device__() == (2, 1)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "complex64", "complex128"])
def test_every_width_and_complex_numbers_pass_both_ways(cupy, dtype):
    tensor = pg.from_dlpack(theirs(cupy, np.arange(3).astype(dtype)))
    assert (tensor.dtype, tensor.device) == (dtype, "cuda:1")
    for _ in range(2):
        assert memory_of(tensor.__cuda_array_interface__).tolist() == [0, 1, 2]


def test_a_consumer_of_the_interface_changes_neither_the_tensor_nor_later_exports(cupy):
    tensor = pg.constant([1.0, np.nan]).to("cuda:1")[::-1]
    first = memory_of(tensor.__cuda_array_interface__)
    assert np.shares_memory(first, memory_of(tensor.__cuda_array_interface__))
    first[...] = 5
    np.testing.assert_array_equal(memory_of(tensor.__cuda_array_interface__), [np.nan, 1])
    np.testing.assert_array_equal(tensor, [np.nan, 1])
    assert first.tolist() == [5, 5]


def test_the_interfaces_copy_is_freed_with_the_tensor(cupy):
    tensor = pg.constant([1.0]).to("cuda:1")
    assert tensor.__cuda_array_interface__["shape"] == (1,)
    (copies,) = placement.find_device("cuda:1")._lent.values()
    alive = weakref.ref(copies[0])
    del tensor, copies
    gc.collect()
    assert alive() is None


def test_the_interface_is_absent_where_it_cannot_describe_a_tensor(cupy):
    for tensor in (pg.constant(1.0), pg.constant(1.0, pg.bfloat16).to("cuda:1")):
        assert not hasattr(tensor, "__cuda_array_interface__")


@pytest.mark.parametrize("export", [lambda x: x.__dlpack__(), lambda x: x.__cuda_array_interface__])
def test_explain_hears_of_an_export_from_a_gpu(cupy, export):
    with pg.device("cuda:1"):
        x = pg.Variable([1.0, 2.0])
        with pg.GradientTape() as tape:
            export(x * x)
            y = pg.reduce_sum(pg.from_dlpack(theirs(cupy, [1.0, 4.0])))
    assert "NumPy" in str(tape.explain(y, x))
