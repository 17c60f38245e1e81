import pytest

from plugrad_devices.cpu import openblas
from support.requirements import need_module


def test_scipys_threads_are_withheld_and_then_given_back_even_after_an_error():
    threadpoolctl = need_module("threadpoolctl")
    with openblas.threads(True):  # This loads the library.
        pass

    def fewest():
        pools = threadpoolctl.threadpool_info()
        return min(each["num_threads"] for each in pools if each["internal_api"] == "openblas")

    with threadpoolctl.threadpool_limits(2):
        with pytest.raises(KeyError, match="1"), openblas.threads(False):
            raise KeyError(fewest())
        with openblas.threads(True):
            assert fewest() == 2
