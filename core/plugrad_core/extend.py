"""All that a plugin needs of the core. `plugrad.extend` exports these names again."""

from plugrad_core.engine.record import Record as Record
from plugrad_core.engine.rules import unbroadcast as unbroadcast
from plugrad_core.frontend.conversion import convert as _convert
from plugrad_core.frontend.conversion import literal_value as literal_value
from plugrad_core.frontend.raw import raw_ops as raw_ops
from plugrad_core.frontend.tensor import Tensor as Tensor
from plugrad_core.host.compilers import compilers_of as compilers_of
from plugrad_core.host.hookspecs import API_VERSION as API_VERSION
from plugrad_core.host.hookspecs import hookimpl as hookimpl
from plugrad_core.host.loading import plugin_manager as plugin_manager
from plugrad_core.host.placement import find_device as find_device
from plugrad_core.host.plugin import Plugin as Plugin
from plugrad_core.types import dtypes as dtypes
from plugrad_core.types import errors as errors
from plugrad_core.types.devices import Backend as Backend
from plugrad_core.types.devices import Device as Device
from plugrad_core.types.devices import MemoryStats as MemoryStats
from plugrad_core.types.devices import Precision as Precision
from plugrad_core.types.dtypes import ALL_DTYPES as ALL_DTYPES
from plugrad_core.types.dtypes import FLOATS as FLOATS
from plugrad_core.types.dtypes import INTEGERS as INTEGERS
from plugrad_core.types.dtypes import NUMBERS as NUMBERS
from plugrad_core.types.dtypes import DType as DType
from plugrad_core.types.ops import REQUIRED as REQUIRED
from plugrad_core.types.ops import Call as Call
from plugrad_core.types.ops import Op as Op
from plugrad_core.types.ops import PreparedKernel as PreparedKernel
from plugrad_core.types.ops import Rule as Rule
from plugrad_core.types.regions import CONTROL_FLOW as CONTROL_FLOW
from plugrad_core.types.regions import Compiler as Compiler
from plugrad_core.types.regions import CompilerKernel as CompilerKernel
from plugrad_core.types.regions import Region as Region
from plugrad_core.types.samples import Sample as Sample
from plugrad_core.types.samples import Sampler as Sampler
from plugrad_core.types.shapes import Spec as Spec
from plugrad_core.types.shapes import as_axes as as_axes
from plugrad_core.types.shapes import as_axis as as_axis
from plugrad_core.types.shapes import as_int as as_int
from plugrad_core.types.shapes import as_ints as as_ints
from plugrad_core.types.shapes import broadcast_shapes as broadcast_shapes

to_tensor = _convert
