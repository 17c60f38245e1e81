"""Checks for gradients, ops and devices."""

from plugrad._api.namespaces import publish as _publish
from plugrad._conformance.cases import Case as Case
from plugrad._conformance.cases import conformance_cases as conformance_cases
from plugrad._conformance.gradients import check_gradients as check_gradients

_publish(globals())
