"""Why some code has no graph, in words that name the user's line."""

from plugrad_core.types import locations


class Untraceable(BaseException):
    """A body has done what a graph cannot. No `except Exception` in the body catches it.

    Attributes:
        what: Completes a sentence about the function: "reads a tensor's value at a.py:3".
        once: A second call may well not do it.
        for_tapes: It matters only to a tape outside the function, so even a strict one goes on.
    """

    def __init__(self, what: str, once: bool = False, for_tapes: bool = False) -> None:
        super().__init__(what)
        self.what, self.once, self.for_tapes = what, once, for_tapes


def at_this_line(what: str) -> str:
    return f"{what} at {locations.describe(locations.here())}"


def describe_error(error: Exception) -> str:
    place, entry = locations.here(), error.__traceback__
    while entry is not None:
        if (
            str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
            not in locations.PACKAGES
        ):
            place = entry.tb_frame.f_code, entry.tb_lasti
        entry = entry.tb_next
    return f"raises {type(error).__name__} ({error}) at {locations.describe(place)}"
