"""The device that `plugrad new device NAME --compiled` writes, for a test."""

import types

import plugrad as pg
from plugrad._cli import new
from plugrad_devices.cpu.building import find_compiler
from support.requirements import need


def load(name="chip"):
    """Its module, from a run of its own."""
    need(find_compiler(), "a C compiler")
    source = new._render(new._placeholders("device", name), True)[f"src/{name}/__init__.py"]
    module = types.ModuleType(__name__)  # Dataclasses look for their module by this name.
    exec(source, vars(module))
    return module


def on(device, *arrays):
    with pg.device(device):
        return [*map(pg.constant, arrays)]
