"""Reductions over segments, and counts."""

__all__: list[str] = []
