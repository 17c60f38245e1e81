"""Patterns of case ids, and the file in which a vendor lists the failures that are expected."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from plugrad_core.types.errors import InvalidArgumentError

_PATTERN = re.compile(r"[\w*?-]+(/[\w*?-]+){0,3}")


def matches(case_id: str, pattern: str) -> bool:
    """Whether `pattern`, with `*` and `?`, matches the id or its leading parts."""
    return fnmatchcase(case_id, pattern) or fnmatchcase(case_id, f"{pattern}/*")


def read_patterns(path: str | os.PathLike[str]) -> list[str]:
    """One pattern a line. `#` starts a comment."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidArgumentError(
            f"Cannot read the expected failures in {os.fspath(path)!r}: {reason}."
        ) from error
    patterns = []
    for number, line in enumerate(text.split("\n"), 1):
        if pattern := line.partition("#")[0].strip():
            if not _PATTERN.fullmatch(pattern):
                raise InvalidArgumentError(
                    f"{os.fspath(path)}, line {number}: {pattern!r:.80} is no pattern. Write one "
                    "a line, such as Erf/values/float16/*, and put # before a comment."
                )
            patterns.append(pattern)
    return patterns
