"""The built-in ops, as one plugin. Importing a family's module registers its ops."""

from plugrad_ops import (
    arithmetic,
    comparison,
    creation,
    identities,
    image,
    indexing,
    linalg,
    nn,
    random,
    reductions,
    scans,
    shapes,
    slicing,
    transcendental,
)
from plugrad_ops.define import PRIMITIVES, plugin

__all__ = [
    "PRIMITIVES",
    "arithmetic",
    "comparison",
    "creation",
    "identities",
    "image",
    "indexing",
    "linalg",
    "nn",
    "plugin",
    "random",
    "reductions",
    "scans",
    "shapes",
    "slicing",
    "transcendental",
]
