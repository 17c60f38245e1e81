"""Keras's `linalg` ops."""
