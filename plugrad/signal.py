"""Fourier transforms, windows and frames."""

from plugrad._api.namespaces import publish as _publish

_publish(globals())
