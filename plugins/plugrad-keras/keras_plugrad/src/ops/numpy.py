"""Keras's `numpy` ops."""
