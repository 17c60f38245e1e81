"""Finding the op that makes a NaN or an infinity."""

from plugrad._api.namespaces import publish as _publish
from plugrad._debug.numerics import check_numerics as check_numerics

_publish(globals())
