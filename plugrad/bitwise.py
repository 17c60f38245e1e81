"""Operators on the bits of integers."""

from plugrad._api.bits import bitwise_and as bitwise_and
from plugrad._api.bits import bitwise_or as bitwise_or
from plugrad._api.bits import bitwise_xor as bitwise_xor
from plugrad._api.bits import invert as invert
from plugrad._api.bits import left_shift as left_shift
from plugrad._api.bits import right_shift as right_shift
from plugrad._api.namespaces import publish as _publish

_publish(globals())
