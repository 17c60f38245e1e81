"""The private core of plugrad: tensors, the tape, dispatch and the plugin registry."""

# Tensor's operators call the dispatcher, which makes tensors. This enters that cycle at the one
# point from which it resolves.
from plugrad_core import tensor as tensor
