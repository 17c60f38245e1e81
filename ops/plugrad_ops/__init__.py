"""The built-in ops, as one plugin. Importing a family's module registers its ops."""

from importlib import import_module
from pkgutil import iter_modules

from plugrad_ops.define import PRIMITIVES as PRIMITIVES
from plugrad_ops.define import plugin as plugin

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
