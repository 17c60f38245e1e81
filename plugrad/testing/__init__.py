"""Checks for gradients, ops and devices."""

from plugrad.testing._cases import Case, conformance_cases
from plugrad.testing._gradients import check_gradients

__all__ = ["Case", "check_gradients", "conformance_cases"]
