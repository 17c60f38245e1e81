"""Finds the known name that is most like an unknown one."""

import re
from collections.abc import Iterable, Mapping


def folded(name: str) -> str:
    """`name` without its case, its punctuation and a version such as the V2 of AddV2."""
    return re.sub(r"[\W_]|v\d$", "", name.lower())


def closest(name: str, known: Iterable[str], likeness: float = 0.6) -> list[str]:
    """The one of `known` that is most like `name`, if any is alike enough."""
    from difflib import get_close_matches

    return get_close_matches(name, list(known), 1, likeness)


def suggestion(name: str, shown: Mapping[str, str], likeness: float = 0.6) -> str:
    """A sentence about the key of `shown` that is most like `name`, if any is alike enough."""
    if same := [each for each in shown if folded(each) == folded(name)]:
        return f"Did you mean {shown[name if name in same else same[0]]}?"
    for near in closest(name, shown, likeness):
        return f"The closest spelling is {shown[near]}, which may be something else."
    return ""
