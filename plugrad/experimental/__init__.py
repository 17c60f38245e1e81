"""What TensorFlow keeps under `experimental`. In plugrad these names are as stable as the rest."""

from plugrad.experimental import dlpack

__all__ = ["dlpack"]
