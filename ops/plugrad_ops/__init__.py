"""The built-in ops, as one plugin. Importing a family's module registers its ops."""

from importlib import import_module

from plugrad_ops.define import PRIMITIVES as PRIMITIVES
from plugrad_ops.define import plugin as plugin

_FAMILIES = """arithmetic attention comparison convolution creation effects factorizations graphs
identities image indexing linalg losses nn normalization pooling powers random reductions scans
shapes slicing sorting transcendental updates"""

for _family in _FAMILIES.split():
    import_module(f"{__name__}.{_family}")
