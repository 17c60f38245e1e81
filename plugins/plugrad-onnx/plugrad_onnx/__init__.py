"""ONNX models in and out of plugrad."""

from plugrad_onnx._registry import importer

__all__ = ["importer"]
