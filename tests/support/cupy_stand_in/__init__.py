"""A strict stand-in for CuPy, with two GPUs, that computes with NumPy and runs CUDA C on the host.

    with cupy_stand_in.installed() as cupy:
        y = pg.constant([1.0]).to("cuda:1") * 2

It has only the functions and keywords that plugrad uses, and a test holds each of them against the
real CuPy. Where the two libraries differ it behaves as CuPy does, or worse.
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

from plugrad_core.host import placement
from plugrad_core.types import caches
from plugrad_devices.cuda import discovery
from support.cupy_stand_in import arrays, factorizations, gpus, raw, routines, spectra
from support.cupy_stand_in.gpus import calls, state

__all__ = ["calls", "installed", "modules", "state"]


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


cupy = _module(
    "cupy",
    __version__="14.2.0",
    ndarray=arrays.ndarray,
    RawKernel=raw.RawKernel,
    get_default_memory_pool=lambda: gpus.pool,
    cuda=SimpleNamespace(
        Device=gpus.Device,
        Event=gpus.Event,
        Stream=gpus.Stream,
        get_allocator=lambda: gpus.pool.malloc,
        get_current_stream=gpus.get_current_stream,
        get_elapsed_time=gpus.get_elapsed_time,
        compiler=SimpleNamespace(CompileException=raw.CompileException),
        driver=SimpleNamespace(
            CUDADriverError=gpus.CUDADriverError,
            ctxGetCurrent=lambda: int(gpus.current.has_context),
        ),
        memory=SimpleNamespace(
            MemoryPointer=arrays.MemoryPointer,
            MemoryPool=gpus.MemoryPool,
            OutOfMemoryError=gpus.OutOfMemoryError,
        ),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=SimpleNamespace(
            CUDARuntimeError=gpus.CUDARuntimeError,
            driverGetVersion=lambda: 13010,
            getDeviceCount=lambda: 2,
            getDeviceProperties=lambda device: routines.STATED,
            getDevice=lambda: gpus.current.gpu,
            setDevice=gpus.set_device,
        ),
    ),
    **arrays.UFUNCS,
    **routines.FUNCTIONS,
)
modules = {"cupy": cupy, "cupyx.scipy.fft": _module("cupyx.scipy.fft", **spectra.FUNCTIONS)}
modules["cuda.pathfinder"] = _module(
    "cuda.pathfinder", find_nvidia_header_directory=lambda libname: "/usr/local/cuda/include"
)
modules |= {name: _module(name, **members) for name, members in factorizations.MODULES.items()}


@contextmanager
def installed():
    """Within the block, the stand-in is CuPy, and the CUDA backend opens afresh."""
    outer = {name: sys.modules.get(name) for name in modules}
    opened = placement._opened.pop("cuda", None)
    sys.modules.update(modules)
    gpus.reset()
    arrays.exported.clear()
    caches.drop()
    try:
        with mock.patch.object(discovery, "has_driver", lambda: True):
            yield cupy
    finally:
        for name, module in outer.items():
            sys.modules.pop(name, None)
            sys.modules.update({name: module} if module else {})
        placement._opened.pop("cuda", None)
        placement._opened.update({"cuda": opened} if opened else {})
        caches.drop()
