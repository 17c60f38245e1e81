"""The ops whose only kernels are the compiler's windows, by the rule that lowers them.

A device needs these names before it imports the compiler, which takes time.
"""

AVERAGE_POOLS = ("AvgPool", "AvgPool3D")
CONVOLUTIONS = ("Conv2D", "Conv3D")
FILTER_GRADIENTS = ("Conv2DBackpropFilter", "Conv3DBackpropFilter")
INPUT_GRADIENTS = ("Conv2DBackpropInput", "Conv3DBackpropInput")
MAX_POOLS = ("MaxPool", "MaxPool3D")
MAX_POOL_GRADIENTS = ("MaxPoolBackprop", "MaxPool3DBackprop")
WINDOWS = {*AVERAGE_POOLS, *MAX_POOLS, *MAX_POOL_GRADIENTS}
WINDOWS |= {*CONVOLUTIONS, *FILTER_GRADIENTS, *INPUT_GRADIENTS}
