"""plugrad's errors and warnings. Each error is a `PlugradError` and the builtin that fits."""

from plugrad._api.namespaces import publish as _publish
from plugrad_core.types.errors import *  # noqa: F403

_publish(globals())
