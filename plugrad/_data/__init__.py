"""Datasets and queues."""
