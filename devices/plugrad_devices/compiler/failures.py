"""Says that a build has failed, once for each cause."""

import warnings
from collections.abc import Hashable

from plugrad_core.extend import errors
from plugrad_devices.compiler.schedule import Program

_told: set[Hashable] = set()


def warn_once(compiler: Hashable, program: Program, error: Exception) -> None:
    """The cause is the compiler, or the text of a plugin's op in `program`."""
    origins = sorted({origin for function in program.functions() for origin in function.origins})
    if (cause := (compiler, *origins)) not in _told:
        _told.add(cause)
        held = f" It holds {' and '.join(origins)}." if origins else ""
        message = f"A build failed, so ordinary kernels run in its place: {error}{held}"
        warnings.warn(message, errors.PlugradWarning, stacklevel=1)
