"""Devices for the OpenCL tests."""

import pytest

from support import opencl_forms


@pytest.fixture(autouse=True)
def _no_fallback(monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")


@pytest.fixture
def opencl():
    return opencl_forms.opencl()


@pytest.fixture(scope="session")
def forms():
    return opencl_forms.Forms()


@pytest.fixture(params=["vector", "tiled"])
def device(request, forms, register):
    """The OpenCL device, with the kernels for CPUs and then with those for GPUs."""
    return register(forms).devices[request.param]
