"""Both modes of differentiation: `ForwardAccumulator` and `GradientTape`."""

from plugrad._tape import GradientTape
from plugrad._transforms.forward import ForwardAccumulator

__all__ = ["ForwardAccumulator", "GradientTape"]
