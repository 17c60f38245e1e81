"""Making complex numbers, and taking them apart."""

__all__: list[str] = []
