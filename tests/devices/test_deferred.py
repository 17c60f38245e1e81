"""Which thread hears of an error that a device finds later."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import plugrad as pg
from plugrad.errors import PlugradWarning
from support import cupy_stand_in, opencl_forms


@pytest.fixture(params=["opencl:0", "cuda:1"])
def device(request):
    if request.param == "opencl:0":
        yield opencl_forms.opencl().name
    else:
        with cupy_stand_in.installed():
            yield request.param


def gather(device, index):
    with pg.device(device):
        return pg.gather(pg.constant([1.0, 2.0, 3.0]), [index])


def test_an_error_waits_for_its_own_thread_and_another_reader_is_warned_once(device):
    bad = gather(device, 7)
    with ThreadPoolExecutor(1) as other:
        with pytest.warns(PlugradWarning, match="'MainThread'.*Gather: index 7"):
            assert other.submit(lambda: gather(device, 1).numpy()).result() == [2]
        other.submit(pg.synchronize, device).result()
    with pytest.raises(IndexError, match=r"^Gather: index 7"):
        bad.numpy()
    assert gather(device, 2).numpy() == [3]


def test_each_thread_gets_its_own_error(device):
    with ThreadPoolExecutor(1) as other:
        theirs, ours = other.submit(gather, device, 8).result(), gather(device, 9)
        with pytest.warns(PlugradWarning, match="8"), pytest.raises(IndexError, match="index 9"):
            ours.numpy()
        with pytest.raises(IndexError, match="index 8"):
            other.submit(theirs.numpy).result()


def test_the_error_of_an_ended_thread_goes_to_the_next_reader(device):
    with ThreadPoolExecutor(1) as other:
        bad = other.submit(gather, device, 7).result()
    with pytest.raises(IndexError, match="ended thread"):
        bad.numpy()


def test_a_program_that_ends_before_any_read_warns(run_python):
    opencl_forms.opencl()
    result = run_python(
        """
        import plugrad as pg
        with pg.device("opencl"):
            pg.raw_ops.ScatterAddRows([1.0, 2.0], [1, 9], rows=2)
        """
    )
    assert "ended before a read raised that: ScatterAddRows: index 9" in result.stderr
