"""plugrad's errors and warnings. Each error is a `PlugradError` and the builtin that fits."""


class PlugradError(Exception):
    """The base of every error that plugrad raises."""


class InvalidArgumentError(PlugradError, ValueError):
    """An argument has a value, shape or axis that the function cannot take."""


class ArgumentTypeError(PlugradError, TypeError):
    """An argument is missing or unknown, or has the wrong dtype or Python type."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index or an axis lies outside the tensor."""


class DivisionByZeroError(InvalidArgumentError, ZeroDivisionError):
    """An integer was divided by zero."""


class NumericsError(InvalidArgumentError, FloatingPointError):
    """`debugging.check_numerics` met a NaN or an infinity."""


class NotFoundError(PlugradError, LookupError, ValueError):
    """No op or device has the name given."""


class MissingGradientError(PlugradError, LookupError):
    """A gradient must pass through an op that has no rule for it."""


class FailedPreconditionError(PlugradError, RuntimeError):
    """An object is not in a state for this call, such as a tape that is used up."""


class TracingError(FailedPreconditionError):
    """A function with `strict=True` did something that a replay would get wrong."""


class UnimplementedError(PlugradError, NotImplementedError):
    """Nothing implements this call on this device."""


class DeviceError(PlugradError, RuntimeError):
    """A device is unavailable or has failed, or an op's tensors are on several devices."""


class ResourceExhaustedError(DeviceError, MemoryError):
    """A device is out of memory."""


class PluginError(PlugradError, RuntimeError):
    """A plugin broke the plugin contract, or two plugins clash."""


class PlugradWarning(UserWarning):
    """The base of every warning that plugrad gives."""


class PluginWarning(PlugradWarning):
    """A plugin was left out."""


class FallbackWarning(PlugradWarning):
    """An op runs on the host because its device cannot run it."""


class TracingWarning(PlugradWarning):
    """A `function` runs eagerly, or is traced again and again."""
