"""Layers and optimizers."""
