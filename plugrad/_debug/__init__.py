"""Tools on `plugrad_execute`: the profiler and the check for NaNs."""
