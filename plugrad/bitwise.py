"""Operators on the bits of integers."""

from plugrad._api.namespaces import publish as _publish

_publish(globals())
