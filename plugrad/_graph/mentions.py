"""The names that a piece of Python code mentions, read from its bytecode."""

import dis
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Literal

Mention = tuple[Literal["global", "attribute", "string", "read"], str]
"""A name and its kind. One that is read, and not only assigned, also comes with "read"."""


@lru_cache(maxsize=1024)
def in_code(code: CodeType) -> frozenset[Mention]:
    """With those of the functions inside it. Strings count since they may be a dict's keys."""
    found: set[Mention] = set()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found |= in_code(constant)
        elif isinstance(constant, str):
            found.add(("string", constant))
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action.endswith(("_GLOBAL", "_NAME")):
            found.add(("global", name))
        elif action.endswith(("_ATTR", "_METHOD")):
            found.add(("attribute", name))
        elif not action.endswith("DEREF"):
            continue
        if action.startswith("LOAD"):
            found.add(("read", name))
    return frozenset(found)


@cache
def attributes_of(kind: type) -> frozenset[str]:
    """The attributes that a class's own methods and properties mention."""
    members = [getattr(member, "fget", member) for member in vars(kind).values()]
    codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
    return frozenset(name for code in codes for what, name in in_code(code) if what == "attribute")
