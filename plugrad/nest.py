"""Nested lists, tuples and dicts of values. Dicts go in the order of their sorted keys."""

from plugrad._api.namespaces import publish as _publish
from plugrad._api.nest import assert_same_structure as assert_same_structure
from plugrad._api.nest import flatten as flatten
from plugrad._api.nest import is_nested as is_nested
from plugrad._api.nest import map_structure as map_structure
from plugrad._api.nest import pack_sequence_as as pack_sequence_as

_publish(globals())
