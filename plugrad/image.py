"""Image ops."""

from plugrad._api.image import adjust_contrast as adjust_contrast
from plugrad._api.namespaces import publish as _publish

_publish(globals())
