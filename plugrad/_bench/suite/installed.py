"""Where asv finds the benchmarks of everything that is installed."""

from .functions import suite

globals().update(suite())
