"""The CUDA backend. Its library is imported only when its devices are asked for."""

from importlib import import_module

from plugrad_core.extend import Backend, hookimpl


@hookimpl
def plugrad_backends() -> list[Backend]:
    return [Backend("cuda", lambda: import_module(f"{__name__}.device").discover())]
