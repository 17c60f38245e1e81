import pytest

from support import cupy_stand_in


@pytest.fixture
def cupy(monkeypatch):
    """The stand-in as CuPy. The user's own code keeps GPU 0 current, so tests use `cuda:1`."""
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    with cupy_stand_in.installed() as module:
        module.cuda.runtime.setDevice(0)
        yield module
