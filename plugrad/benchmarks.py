"""plugrad's asv benchmarks, for the asv suite of a plugin's own repository."""

from plugrad._api.namespaces import publish as _publish
from plugrad._bench.suite.functions import suite as suite

_publish(globals())
