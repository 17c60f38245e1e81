"""ONNX models in and out of plugrad."""

from plugrad.extend import register_library as _register_library
from plugrad_onnx import backend
from plugrad_onnx._exporting.converting import exporter
from plugrad_onnx._exporting.export import export
from plugrad_onnx._importing.model import Model, load
from plugrad_onnx._registry import importer

__all__ = ["Model", "backend", "export", "exporter", "importer", "load"]

_register_library(__name__)  # Else each replay would check every node of a model for changes.
