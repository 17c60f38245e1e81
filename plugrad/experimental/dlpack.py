"""Raw DLPack capsules, under TensorFlow's names. `plugrad.from_dlpack` needs no capsule."""

from plugrad._api.exchange import from_capsule as _from_capsule
from plugrad._api.exchange import to_dlpack as to_dlpack
from plugrad._api.namespaces import publish as _publish

from_dlpack = _from_capsule

_publish(globals())
