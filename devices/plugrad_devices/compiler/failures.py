"""Builds that fail."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from plugrad_core.extend import errors
from plugrad_devices.compiler.schedule import Program

_HOLDS = "\nIt holds "
_told: set[Hashable] = set()


@contextmanager
def naming_origins(program: Program) -> Iterator[None]:
    """Adds to a compiler's error which plugins' text is in the source."""
    try:
        yield
    except errors.DeviceError as error:
        origins = sorted({origin for each in program.functions() for origin in each.origins})
        error.args = (_HOLDS.join([str(error), *(f"{origin}." for origin in origins)]),)
        raise


def warn_once(compiler: Hashable, error: Exception) -> None:
    """Once for a compiler, and once for each set of plugins' texts that it may be due to."""
    if (cause := (compiler, str(error).partition(_HOLDS)[2])) not in _told:
        _told.add(cause)
        message = f"A build failed, so ordinary kernels run in its place: {error}"
        warnings.warn(message, errors.PluginWarning, stacklevel=1)
