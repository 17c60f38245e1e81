"""All that a plugin needs of the core. `plugrad.extend` exports these names again."""

from plugrad_core import dtypes, errors
from plugrad_core.backward import unbroadcast
from plugrad_core.conversion import convert as to_tensor
from plugrad_core.conversion import literal_value
from plugrad_core.devices import Backend, Device
from plugrad_core.dtypes import ALL_DTYPES, FLOATS, INTEGERS, NUMBERS, DType
from plugrad_core.hookspecs import API_VERSION, hookimpl
from plugrad_core.loading import plugin_manager
from plugrad_core.ops import REQUIRED, Call, Op, PreparedKernel, Rule
from plugrad_core.plugin import Plugin
from plugrad_core.raw import raw_ops
from plugrad_core.record import Record
from plugrad_core.regions import Region
from plugrad_core.samples import Sample, Sampler
from plugrad_core.shapes import Spec, as_axes, as_axis, as_int, as_ints, broadcast_shapes
from plugrad_core.tensor import Tensor

__all__ = [
    "ALL_DTYPES",
    "API_VERSION",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "REQUIRED",
    "Backend",
    "Call",
    "DType",
    "Device",
    "Op",
    "Plugin",
    "PreparedKernel",
    "Record",
    "Region",
    "Rule",
    "Sample",
    "Sampler",
    "Spec",
    "Tensor",
    "as_axes",
    "as_axis",
    "as_int",
    "as_ints",
    "broadcast_shapes",
    "dtypes",
    "errors",
    "hookimpl",
    "literal_value",
    "plugin_manager",
    "raw_ops",
    "to_tensor",
    "unbroadcast",
]
