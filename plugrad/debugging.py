"""Assertions, and finding the op that makes a NaN or an infinity."""

from plugrad._api.namespaces import publish as _publish
from plugrad._debug.assertions import Assert as Assert
from plugrad._debug.assertions import assert_all_finite as assert_all_finite
from plugrad._debug.assertions import assert_equal as assert_equal
from plugrad._debug.assertions import assert_greater as assert_greater
from plugrad._debug.assertions import assert_less as assert_less
from plugrad._debug.assertions import assert_near as assert_near
from plugrad._debug.assertions import assert_non_negative as assert_non_negative
from plugrad._debug.assertions import assert_positive as assert_positive
from plugrad._debug.assertions import assert_rank as assert_rank
from plugrad._debug.numerics import check_numerics as check_numerics

_publish(globals())
