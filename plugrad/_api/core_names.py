"""The names of the core that `plugrad` exports."""

from plugrad_core.frontend.foreign import (
    register_tensor_conversion_function as register_tensor_conversion_function,
)
from plugrad_core.frontend.raw import raw_ops as raw_ops
from plugrad_core.frontend.tensor import Tensor as Tensor
from plugrad_core.frontend.variable import Variable as Variable
from plugrad_core.host.placement import device as device
from plugrad_core.host.placement import devices as devices
from plugrad_core.host.placement import synchronize as synchronize
from plugrad_core.types.dtypes import *  # noqa: F403
from plugrad_core.types.shapes import TensorShape as TensorShape

newaxis = None
