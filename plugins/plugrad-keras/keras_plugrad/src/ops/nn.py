"""Keras's `nn` ops."""
