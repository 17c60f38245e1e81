"""Runs ONNX graphs with plugrad's ops. Importing a family's module fills `table.RULES`."""

from plugrad_onnx._importing import (  # noqa: F401
    control,
    detection,
    draws,
    elementwise,
    indexing,
    linalg,
    normalization,
    quantization,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    spectra,
    windows,
)
