"""Checks what a kernel's author passes to `launch`. Drivers check sizes at most."""

import re
from typing import Any, NamedTuple

import numpy as np

from plugrad_core.extend import errors

_SCALARS = {
    **dict.fromkeys(["char", "uchar"], "int8"),
    **dict.fromkeys(["short", "ushort"], "int16"),
    **dict.fromkeys(["int", "uint"], "int32"),
    **dict.fromkeys(["long", "ulong"], "int64"),
    "half": "float16",
    "float": "float32",
    "double": "float64",
}


class Parameter(NamedTuple):
    """`where` names it in an error. `c_type` is as OpenCL C spells it, or empty if unknown."""

    where: str
    c_type: str = ""

    def check_number(self, value: Any) -> None:
        """For any argument that is no buffer of the device."""
        wanted = self._scalar()
        if type(value) in (bool, int, float):
            example = f"np.{wanted}(x)" if wanted else "np.int32(n) or np.float32(x)"
            raise errors.ArgumentTypeError(
                f"{self.where} is a Python {type(value).__name__}, which has no C type. "
                f"Pass a NumPy scalar, such as {example}."
            )
        if isinstance(value, np.generic) and not isinstance(value, np.void):
            if self.c_type.endswith("*"):
                raise self._mismatch(f"np.{value.dtype}", "a buffer")
            if wanted and _bits(value.dtype) != _bits(np.dtype(wanted)):
                raise self._mismatch(f"np.{value.dtype}", f"np.{wanted}(x)")

    def check_buffer(self, dtype: str, is_contiguous: bool, instead: str) -> None:
        """`instead` is what to pass for a view that should not be copied."""
        if wanted := self._scalar():
            raise self._mismatch("a buffer", f"np.{wanted}(x)")
        floats = re.fullmatch(r"(half|float|double)\d*\s*\*", self.c_type)
        if floats and dtype != _SCALARS[floats[1]]:  # Integers may stand for any bits.
            raise self._mismatch(
                f"a buffer of {dtype}",
                f"one of {_SCALARS[floats[1]]}: register the kernel with `dtypes=`",
            )
        if not is_contiguous:
            raise errors.InvalidArgumentError(
                f"{self.where} is a strided view. Pass device.contiguous(buffer), or {instead}."
            )

    def _scalar(self) -> str | None:
        name = _SCALARS.get(self.c_type)
        return name and "u" * self.c_type.startswith("u") + name

    def _mismatch(self, given: str, wanted: str) -> Exception:
        return errors.ArgumentTypeError(
            f"{self.where} is declared as {self.c_type}, and was given {given}. Pass {wanted}."
        )


def _bits(dtype: np.dtype[Any]) -> tuple[bool, int]:
    """Integers of one size may stand for each other, as in C."""
    return dtype.kind == "f", dtype.itemsize
