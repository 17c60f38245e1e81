"""Benchmarking: the asv suite, and what runs, stores, compares and merges its results."""
