"""The names that a piece of Python code mentions, read from its bytecode."""

import dis
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "load",  # An attribute that is read.
    "store",  # An attribute that is assigned or deleted.
    "probed",  # An attribute that may be absent, as in `hasattr(x, "name")`.
    "fragment",  # The start or end of a computed attribute name. "" is for any such name.
    "cell",  # A captured name that is read.
    "rebound",  # A global or captured name that is assigned or deleted.
    "whole",  # A name or key whose value is used other than by constant subscripts.
    "opened",  # A name or key whose value has all its attributes read, as by `vars`.
    "string",  # A constant.
    "value",  # A string that the code may come across.
    "ran",  # The name of the function itself.
    "advances",  # "", if it calls `next`.
]
Mention = tuple[Kind, Any]

_BY_NAME = ("getattr", "hasattr", "setattr", "delattr", "attrgetter", "methodcaller")
_BY_NAME_METHODS = ("__getattribute__", "__setattr__", "attrgetter", "methodcaller")
_OPENERS = ("vars", "dir", "asdict", "astuple", "fields", "replace", "copy", "deepcopy")
_IGNORED = ("EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL", "PUSH_NULL")
_ACTIONS = {  # A pattern for instruction names, which differ between Python's versions.
    "constant": "LOAD_(CONST|SMALL_INT)",
    "global": "LOAD_(GLOBAL|NAME)",
    "store global": "(STORE|DELETE)_GLOBAL",
    "cell": "LOAD_.*DEREF",
    "local": ".*LOAD_FAST.*",
    "store local": "STORE_FAST",
    "store cell": "(STORE|DELETE)_DEREF",
    "attribute": "LOAD_(ATTR|METHOD|SUPER_ATTR)|IMPORT_FROM",
    "store attribute": "(STORE|DELETE)_ATTR",
    "subscript": "BINARY_SUBSCR",
    "store subscript": "(STORE|DELETE)_SUBSCR",
    "call": "CALL(_KW)?",
}
_VARIABLES = ("global", "cell", "local")
_NAMED = (*_VARIABLES, "attribute", "item")


class _Step(NamedTuple):
    action: str
    name: Any = None
    is_jump_target: bool = False


@dataclass
class Mentions:
    """What one function's code mentions, without the functions inside it.

    Attributes:
        globals: Whether each is read, and not only assigned.
        items: Each constant subscript: the name before it, the key, and whether it is read.
        imports: Module names. Relative ones start with dots.
        paths: Each variable with the attributes that follow it, such as `np.random.rand`.
    """

    names: set[Mention] = field(default_factory=set)
    globals: dict[str, bool] = field(default_factory=dict)
    items: set[tuple[Any, Any, bool]] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    paths: set[tuple[str, ...]] = field(default_factory=set)


@cache
def _action(instruction: str) -> str:
    return next(
        (a for a, names in _ACTIONS.items() if re.fullmatch(names, instruction)), instruction
    )


def _steps(code: CodeType) -> list[_Step]:
    """The instructions, with a constant and the subscript that takes it as one step."""
    steps = [_Step("start")] * 2
    for each in dis.get_instructions(code):
        action, name, last = _action(each.opname), each.argval, steps[-1]
        if each.opname == "BINARY_OP" and each.argrepr == "[]":
            action = "subscript"
        is_keyed = last.action == "constant" and type(last.name) in (str, int)
        if action.endswith("subscript") and is_keyed and not each.is_jump_target:
            steps[-1] = last._replace(action=action.replace("subscript", "item"))
        elif action == "local" and isinstance(name, tuple):  # Two instructions in one.
            first = "store local" if each.opname.startswith("STORE") else "local"
            steps += [_Step(first, name[0], each.is_jump_target), _Step("local", name[1])]
        elif each.opname not in _IGNORED:
            steps.append(_Step(action, name, each.is_jump_target))
    return steps + [_Step("end")] * 4


def _end_of_path(steps: Sequence[_Step], index: int) -> int:
    """The last step of the `a.b["c"]` that starts at `index`."""
    while steps[index + 1].action in ("attribute", "item"):
        index += 1
    return index


def _is_literal_argument(steps: Sequence[_Step], index: int) -> bool:
    """Whether this is a constant, and a call follows it after at most one simple argument."""
    if steps[index].action != "constant" or type(steps[index].name) not in (str, int):
        return False
    if steps[index + 1].action in ("constant", *_VARIABLES):
        index = _end_of_path(steps, index + 1)
        return steps[index + 1][:2] in (("call", 2), ("call", 3))
    return steps[index + 1].action == "call"


def _key_after(steps: Sequence[_Step], index: int) -> _Step | None:
    """The key in `x[k]`, `x[k] = y`, `x[k] += y`, `x.get(k)` or `k in x`, if it is a constant."""
    first, second = steps[index + 1 : index + 3]
    if first.action in ("item", "store item"):
        return first
    if first.action == "constant" and second[:2] == ("COPY", 2):
        return first
    if first[:2] == ("attribute", "get") and _is_literal_argument(steps, index + 2):
        return second
    while steps[index].action in ("attribute", "item") and not steps[index].is_jump_target:
        index -= 1
    is_sought = steps[index - 1].action == "constant" and steps[index].action in _VARIABLES
    if first.action == "CONTAINS_OP" and is_sought and not steps[index].is_jump_target:
        return steps[index - 1]
    return None


def _strings(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            yield from _strings(item)


def _reflection(steps: Sequence[_Step], index: int) -> Iterator[Mention]:
    """What a use of `getattr`, `vars` or the like at `index` may read."""
    action, name, _ = steps[index]
    has_subject = steps[index + 1].action in _VARIABLES
    subject = _end_of_path(steps, index + 1)
    if name == "__dict__":
        yield "opened", steps[index - 1].name if steps[index - 1].action in _NAMED else None
    elif name in _OPENERS and has_subject:
        yield "opened", steps[subject].name
    elif name in (_BY_NAME if action == "global" else _BY_NAME_METHODS):
        key = steps[subject + 1]
        if has_subject and key.action == "constant" and isinstance(key.name, str):
            yield "store" if name.strip("_") in ("setattr", "delattr") else "probed", key.name
            if _is_literal_argument(steps, subject + 1):
                return
        yield "fragment", ""
        for text in _strings(tuple(step.name for step in steps if step.action == "constant")):
            parts = re.split(r"%\w|\{.*?\}|\.", text) if " " not in text else ()
            yield from (("fragment", part) for part in parts)
    elif name in ("next", "__next__", "send"):
        yield "advances", ""


@lru_cache(maxsize=1024)
def in_code(code: CodeType) -> Mentions:
    found, steps = Mentions({("ran", code.co_name)}), _steps(code)
    aliases: list[tuple[str, Any]] = []
    for index, (action, name, _) in enumerate(steps):
        if action in ("constant", "item", "store item"):
            found.names.update(("string", text) for text in _strings(name))
        elif action in ("global", "store global"):
            found.globals[name] = found.globals.get(name, False) or action == "global"
        elif action in ("attribute", "store attribute"):
            found.names.add(("load" if action == "attribute" else "store", name))
        elif action == "cell":
            found.names.add(("cell", name))
        elif action in ("store local", "store cell") and steps[index - 1].action in _NAMED:
            aliases.append((name, steps[index - 1].name))
        elif action == "IMPORT_NAME":
            found.imports.add("." * steps[index - 2].name + name)
        if action in ("store global", "store cell"):
            found.names.add(("rebound", name))
        if action in _VARIABLES and steps[index + 1].action == "attribute":
            found.paths.add(tuple(s.name for s in steps[index : _end_of_path(steps, index) + 1]))
        if action in ("global", "attribute"):
            found.names.update(_reflection(steps, index))
        if action in _NAMED and action != "local":
            if (key := _key_after(steps, index)) is None:
                found.names.add(("whole", name))
            else:
                found.items.add((name, key.name, key.action != "store item"))
                found.names.update([("whole", key.name)] * (key.action == "constant"))
    for alias, name in reversed(aliases):
        found.names.update([("opened", name)] * (("opened", alias) in found.names))
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@cache
def attributes_of(kind: type) -> frozenset[str]:
    """The attributes that a class's own methods and properties mention."""
    members = [getattr(member, "fget", member) for member in vars(kind).values()]
    codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
    names = (in_code(each).names for code in codes for each in nested_code(code))
    return frozenset(name for each in names for what, name in each if what in ("load", "store"))
