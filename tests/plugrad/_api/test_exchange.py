"""DLPack on the host, against real NumPy and PyTorch. CUDA's side is in devices/cuda."""

import gc
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad.experimental.dlpack import from_dlpack, to_dlpack
from support.requirements import need_module
from support.toy_device import Toy

DTYPES = [dtype.name for dtype in pg.extend.dtypes.EVERY_DTYPE if dtype is not pg.string]
LAYOUTS = {
    "dense": lambda x: x,
    "scalar": lambda x: x[1, 2],
    "empty": lambda x: x[:0],
    "strided": lambda x: x[::2, 1::2],
    "transposed": lambda x: x.T if hasattr(x, "T") else pg.transpose(x),
}


@pytest.fixture(scope="module")
def torch():
    return need_module("torch")


def table(dtype):
    numbers = np.arange(12).reshape(3, 4) % 5
    return (numbers * (1 - 2j if "complex" in dtype else 1)).astype(pg.as_dtype(dtype).dtype)


def same(tensor, expected):
    np.testing.assert_array_equal(np.asarray(tensor), np.asarray(expected), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout_goes_to_torch_and_back(torch, dtype):
    theirs = torch.tensor(table(dtype).tolist()).to(getattr(torch, dtype))
    for layout in LAYOUTS.values():
        exported = torch.from_dlpack(layout(pg.constant(table(dtype))))
        assert exported.dtype == theirs.dtype
        assert (exported.shape, exported.tolist()) == (
            layout(theirs).shape,
            layout(theirs).tolist(),
        )
        same(pg.from_dlpack(layout(theirs)), layout(table(dtype)))


@pytest.mark.parametrize(
    "dtype", [name for name in DTYPES if not name.startswith(("bfloat", "float8"))]
)
def test_every_dtype_and_layout_goes_to_numpy_and_back(dtype):
    for layout in [*LAYOUTS.values(), lambda x: x[::-1]]:
        expected = np.asarray(layout(table(dtype)))
        same(np.from_dlpack(layout(pg.constant(table(dtype)))), expected)
        same(pg.from_dlpack(expected), expected)


def test_a_read_only_broadcast_array_comes_in():
    array = np.broadcast_to(np.arange(3.0), (2, 3))
    same(pg.from_dlpack(array), array)


def test_a_view_that_torch_negates_lazily_keeps_its_sign(torch):
    assert pg.from_dlpack(torch.tensor([1 + 2j]).conj().imag).numpy().tolist() == [-2]
    assert pg.constant(torch.tensor([1 + 2j]).conj().imag).numpy().tolist() == [-2]


def test_a_view_that_torch_conjugates_lazily_is_conjugated(torch):
    for take in (pg.from_dlpack, pg.constant):
        assert take(torch.tensor([1 + 2j]).conj()).numpy().tolist() == [1 - 2j]


def test_constant_takes_a_torch_tensor_even_of_a_dtype_that_numpy_lacks(torch):
    same(pg.constant(torch.arange(3, dtype=torch.bfloat16)), np.arange(3).astype(pg.bfloat16.dtype))


def test_writing_to_an_export_leaves_the_tensor_alone(torch):
    tensor, variable = pg.constant([1.0, 2.0]), pg.Variable([1.0, 2.0])
    for source in (tensor, variable):
        torch.from_dlpack(source).zero_()
        torch.from_dlpack(to_dlpack(source)).zero_()
        np.from_dlpack(source)[...] = 0
        assert source.numpy().tolist() == [1, 2]


def test_writing_to_the_source_leaves_an_import_alone(torch):
    for source in (np.ones(3), torch.ones(3), torch.ones(3, dtype=torch.bfloat16)):
        tensor = pg.from_dlpack(source)
        source[...] = 0
        assert tensor.numpy().tolist() == [1, 1, 1]


def test_an_export_without_a_copy_is_shared_and_read_only():
    tensor = pg.constant([1.0, 2.0])
    first, second = np.from_dlpack(tensor, copy=False), np.from_dlpack(tensor, copy=False)
    assert np.shares_memory(first, second)
    assert not first.flags.writeable


def test_a_reversed_tensor_reaches_torch_only_as_a_copy(torch):
    backwards = pg.constant([1, 2, 3])[::-1]
    assert torch.from_dlpack(backwards).tolist() == [3, 2, 1]
    with pytest.raises(BufferError, match="reversed view"):
        torch.from_dlpack(backwards, copy=False)


def test_an_export_outlives_its_tensor_and_an_import_frees_its_source():
    exported = np.from_dlpack(pg.constant([1.0, 2.0]) * 2)
    source = np.ones(3)
    alive, imported = weakref.ref(source), pg.from_dlpack(source)
    del source
    gc.collect()
    assert alive() is None
    assert (exported.tolist(), imported.numpy().tolist()) == ([2, 4], [1, 1, 1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_raw_capsules_of_both_versions_come_back(dtype):
    tensor = pg.constant(table(dtype))
    same(from_dlpack(to_dlpack(tensor)), table(dtype))
    same(from_dlpack(tensor.__dlpack__(max_version=(1, 0))), table(dtype))


def test_a_capsule_is_read_once():
    capsule = to_dlpack(pg.constant(1.0))
    from_dlpack(capsule)
    with pytest.raises(pg.errors.InvalidArgumentError, match="only once"):
        from_dlpack(capsule)


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_a_dtype_that_plugrad_lacks_is_named_and_its_capsule_stays_usable(torch, dtype):
    theirs = torch.ones(2).to(getattr(torch, dtype))
    capsule = theirs.__dlpack__()
    for source in (capsule, theirs):
        with pytest.raises(pg.errors.ArgumentTypeError, match=f"'{dtype}' is not a plugrad dtype"):
            pg.from_dlpack(source)
    assert torch.from_dlpack(capsule).tolist() == [1, 1]


def test_a_producer_from_before_version_1_is_read():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    same(pg.from_dlpack(Old()), np.arange(3))


def test_a_producer_on_an_unknown_device_is_asked_for_a_host_copy():
    class Metal:
        def __dlpack__(self, *, max_version, dl_device):
            assert dl_device == (1, 0)
            return np.arange(3).__dlpack__(max_version=max_version)

        def __dlpack_device__(self):
            return 8, 0

    same(pg.from_dlpack(Metal()), np.arange(3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: pg.from_dlpack([1.0]), TypeError, "pg.constant"),
        (lambda: pg.from_dlpack(np.ones(1), copy=False), BufferError, "never changes"),
        (lambda: pg.from_dlpack(np.ones(1), device="nowhere"), LookupError, "nowhere"),
        (lambda: to_dlpack(np.ones(1)), TypeError, "takes a tensor"),
        (lambda: to_dlpack(pg.constant("text")), BufferError, "no strings"),
        (lambda: pg.constant(1).__dlpack__(dl_device=(2, 0)), BufferError, r"\.to\(\)"),
        (lambda: pg.constant(1).__dlpack__(stream=5), ValueError, "no streams"),
        (lambda: pg.constant(1).__dlpack__(copy=False), BufferError, "read-only"),
    ],
)
def test_bad_input_gets_the_way_out(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, pg.errors.PlugradError)


def test_a_device_without_dlpack_goes_through_the_host(register):
    register(Toy())
    tensor = pg.from_dlpack(np.arange(3.0), device="toy:1")
    with pg.device("toy:0"):
        assert pg.from_dlpack(np.arange(3.0)).device == "toy:0"
    assert tensor.device == pg.from_dlpack(tensor).device == "toy:1"
    same(np.from_dlpack(tensor), np.arange(3.0))
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(tensor, copy=False)
    assert not hasattr(tensor, "__cuda_array_interface__")


def test_explain_names_an_export_as_the_place_where_the_gradient_was_lost():
    def reason(leave):
        x = pg.Variable([1.0, 2.0])
        with pg.GradientTape() as tape:
            y = pg.reduce_sum(leave(x * x))
        assert tape.gradient(y, x) is None
        return str(tape.explain(y, x))

    assert "NumPy" in reason(lambda square: pg.from_dlpack(np.from_dlpack(square)))
    assert "NumPy" not in reason(lambda square: pg.from_dlpack(np.ones(2)))


def test_probing_for_the_cuda_interface_is_not_a_read():
    x = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        assert not hasattr(x * x, "__cuda_array_interface__")
        y = pg.reduce_sum(pg.constant(np.ones(2)))
    assert "NumPy" not in str(tape.explain(y, x))


@pytest.mark.parametrize("dtype", [pg.float32, pg.bfloat16])
def test_an_export_says_whether_it_is_a_copy(dtype):
    from plugrad_core.frontend.dlpack import Capsule

    tensor = pg.constant([1.0], dtype)
    capsules = [Capsule(tensor.__dlpack__(max_version=(1, 0), copy=c)) for c in (None, True, False)]
    assert [each.versioned.flags for each in capsules] == [2, 2, 1]  # Copied, or read-only.
