"""Keras's `math` ops."""
