"""Both modes of differentiation: `ForwardAccumulator` and `GradientTape`."""

from plugrad._api.namespaces import publish as _publish
from plugrad._autodiff.forward import ForwardAccumulator as ForwardAccumulator
from plugrad._autodiff.tape import GradientTape as GradientTape

_publish(globals())
