"""plugrad's errors and warnings. Each error is a `PlugradError` and the builtin that fits."""

from plugrad_core.errors import (
    ArgumentTypeError,
    DeviceError,
    DivisionByZeroError,
    FailedPreconditionError,
    FallbackWarning,
    InvalidArgumentError,
    MissingGradientError,
    NotFoundError,
    NumericsError,
    OutOfRangeError,
    PluginError,
    PluginWarning,
    PlugradError,
    PlugradWarning,
    ResourceExhaustedError,
    UnimplementedError,
)

__all__ = [
    "ArgumentTypeError",
    "DeviceError",
    "DivisionByZeroError",
    "FailedPreconditionError",
    "FallbackWarning",
    "InvalidArgumentError",
    "MissingGradientError",
    "NotFoundError",
    "NumericsError",
    "OutOfRangeError",
    "PluginError",
    "PluginWarning",
    "PlugradError",
    "PlugradWarning",
    "ResourceExhaustedError",
    "UnimplementedError",
]
