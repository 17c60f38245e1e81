"""The profiler, the check for NaNs, printing and assertions."""
