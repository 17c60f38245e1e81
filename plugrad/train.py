"""Saving the state of training, and resuming from it."""

from plugrad._api.namespaces import publish as _publish
from plugrad._checkpoint.checkpoint import Checkpoint as Checkpoint

_publish(globals())
