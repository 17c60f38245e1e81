"""Keras's `image` ops."""
