"""What the generator needs to know of ops' C, and the C of its own reductions.

An op's text is an expression, or statements that end in a `return`. In statements,
`EVERY(condition)` is whether it holds in all lanes of a vector, and `RAISE(Error, "message");`
reports a fault, which the host raises.
"""

import math
import re
import zlib

from plugrad_core.extend import DType, errors

INDEX = 1
"""The fault of an index that is out of range."""

_RAISE = re.compile(r'RAISE\((\w+), "([^"]*)"\);')
_CALL = re.compile(r"(?<![\w.])(?!(?:if|for|while|return|sizeof)\b)([a-z]\w*)\s*\(")
_errors: dict[int, tuple[str, str]] = {}

# In PoCL 3.0 one huge lane spoils the tiny ones beside it, so they are computed apart.
_PERIODIC = """\
T near = {0}(fabs(x) < (T)64 ? x : (T)0);
if (EVERY(fabs(x) < (T)64)) return near;
return fabs(x) < (T)64 ? near : {0}(x);"""

WORKAROUNDS = {
    **{name: _PERIODIC.format(name) for name in ("cos", "sin", "tan")},
    # Some libraries stop just short of 1, and then the derivative never reaches 0.
    "tanh": "fabs(x) > (T)(sizeof(SCALAR) == 8 ? 19.07f : 9.02f) ? copysign((T)1, x) : tanh(x)",
}
"""What is called in place of a function of a library that is not known to be sound."""

MACROS = {
    "abs": "#define ABS(x) ((x) > 0 ? (x) : 0 - (x))",
    "max": "#define MAX(x, y) ((x) > (y) || (y) != (y) ? (x) : (y))",
    "min": "#define MIN(x, y) ((x) < (y) || (y) != (y) ? (x) : (y))",
}
"""What stands in for functions that each kind of C lacks for some types, or for mixed ones."""

REDUCTIONS = {
    "All": "x & y",
    "Any": "x | y",
    "Max": "x > y || x != x ? x : y",
    "Mean": "x + y",
    "Min": "x < y || x != x ? x : y",
    "Prod": "x * y",
    "Sum": "x + y",
}
"""What a `Reduce` node may name, with the C that combines two values. Mean is for floats."""


def functions_in(text: str) -> dict[str, int]:
    """The library's functions that `text` calls, each with its number of arguments."""
    found, text = {}, _RAISE.sub("", text)
    for call in _CALL.finditer(text):
        depth, found[call[1]] = 1, 1
        for mark in re.findall(r"[(),]", text[call.end() :]):
            depth += {"(": 1, ")": -1, ",": 0}[mark]
            found[call[1]] += mark == "," and depth == 1
            if not depth:
                break
    return found


def tested_names(text: str) -> set[str]:
    """The names on which `text` branches, in the conditions of its `if` statements."""
    conditions = re.findall(r"\bif\b(.*?)(?:\breturn\b|\bRAISE\b|[;{])", text)
    return set(re.findall(r"\w+", " ".join(conditions)))


def can_fault(text: str) -> bool:
    return bool(_RAISE.search(text))


def with_reports(text: str) -> str:
    """Each `RAISE` as C. Its fault is a hash, so that the source is the same in every process."""

    def report(match: re.Match[str]) -> str:
        fault = INDEX + 1 + zlib.crc32(match[0].encode()) // 4
        _errors[fault] = match[1], match[2]
        return f"{{ report(faults, {fault}, 0, 0); return 0; }}"

    return _RAISE.sub(report, text)


def error_for(fault: int, index: int, size: int) -> Exception:
    """What the host raises for a fault."""
    if fault == INDEX:
        return errors.OutOfRangeError(f"index {index} is not in the range [0, {size}).")
    name, message = _errors[fault]
    return getattr(errors, name, errors.InvalidArgumentError)(message)


def combination(reduction: str, dtype: DType) -> str:
    """The C of a reduction for `dtype`. Compilers warn of a test for NaN on integers."""
    text = REDUCTIONS[reduction]
    return text if dtype.is_floating else text.replace(" || x != x", "")


def unit_of(reduction: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    if reduction not in ("Max", "Min"):
        return int(reduction in ("All", "Prod"))
    low, high = (-math.inf, math.inf) if dtype.is_floating else (int(dtype.min), int(dtype.max))
    return low if reduction == "Max" else high
