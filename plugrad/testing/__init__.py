"""Checks for gradients, ops and devices."""

from plugrad.testing._gradients import check_gradients

__all__ = ["check_gradients"]
