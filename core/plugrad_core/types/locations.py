"""Finding the line of the user's program that is running."""

import sys
import warnings
from types import CodeType, FrameType

# Code that is not the user's: ours, and that through which a call reaches us.
PACKAGES = {
    "plugrad",
    "plugrad_core",
    "plugrad_ops",
    "plugrad_devices",
    "pluggy",
    "optree",
    "numpy",
    "scipy",
    "contextlib",
    "copy",
    "functools",
}

Location = tuple[CodeType, int]
"""A code object and an instruction offset, which are far cheaper to get than a line number."""

_is_internal: dict[str, bool] = {}


def _user_frame(frame: FrameType) -> FrameType:
    while True:
        filename = frame.f_code.co_filename
        internal = _is_internal.get(filename)
        if internal is None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            internal = _is_internal[filename] = package in PACKAGES
        if not internal or frame.f_back is None:
            return frame
        frame = frame.f_back


def here(skip: int = 1) -> Location:
    """Where the user's code is. `skip` frames are known to be plugrad's own."""
    try:
        frame = sys._getframe(skip)
    except ValueError:  # Called straight from C, as a thread's target is.
        frame = sys._getframe()
    if _is_internal.get(frame.f_code.co_filename) is not False:
        frame = _user_frame(frame)
    return frame.f_code, frame.f_lasti


def _called_function() -> str | None:
    """The name of the function of plugrad's that the user's code is calling, if it is public."""
    frame = sys._getframe()
    user = _user_frame(frame)
    while frame.f_back is not user and frame.f_back is not None:
        frame = frame.f_back
    name, package = frame.f_code.co_qualname, str(frame.f_globals.get("__name__")).partition(".")[0]
    return name if package == "plugrad" and name.isidentifier() and name[0] != "_" else None


def name_the_caller(error: Exception, op: str, formula: str | None) -> None:
    """Start the message of an error in `op` with what the user called, if that has another name.

    `formula` is the outermost op that `op` is a part of.
    """
    caller = _called_function() or formula or op
    ours, theirs = op.lower(), caller.lower().replace("_", "")
    if ours not in theirs and theirs not in ours:
        message = str(error)
        error.args = (f"{caller}{', in' if message.startswith(op) else ':'} {message}",)


def line_number(location: Location) -> int:
    code, offset = location
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno


def describe(location: Location) -> str:
    """`file:line`."""
    return f"{location[0].co_filename}:{line_number(location)}"


def warn(message: str, category: type[Warning]) -> None:
    """Give a warning that points at the user's line."""
    location = here()
    warnings.warn_explicit(message, category, location[0].co_filename, line_number(location))
