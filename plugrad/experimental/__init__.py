"""What TensorFlow keeps under `experimental`. In plugrad these names are as stable as the rest."""

from plugrad._api.namespaces import publish as _publish
from plugrad.experimental import dlpack as dlpack

_publish(globals())
