import pytest

from support import cupy_stand_in


@pytest.fixture
def cupy(monkeypatch):
    """The stand-in, installed as CuPy. Its GPU 0 is current, so tests use `cuda:1`."""
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    with cupy_stand_in.installed() as module:
        yield module
