"""Convolution and pooling of any rank."""

__all__: list[str] = []
