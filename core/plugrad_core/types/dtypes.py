"""The element types of tensors."""

import builtins
from functools import cached_property
from typing import Any

import numpy as np

from plugrad_core.types.errors import ArgumentTypeError


class DType:
    """An element type, such as `float32`. It equals its name and its NumPy dtype.

    Attributes:
        size: The bytes of one element.
        kind: NumPy's letter: "b", "i", "u", "f" for every real float, "c", or "O" for strings.
        is_floating: It holds real numbers with a fraction.
        is_complex: It holds complex numbers.
        is_differentiable: Gradients flow through it.
    """

    def __init__(self, name: str, size: int, kind: str = "") -> None:
        self.name = name
        kind = kind or (_BY_NAME[name].kind if name in _BY_NAME else "V")
        self.kind: str = kind
        self.size = size
        self.is_bool = kind == "b"
        self.is_integer = kind in "iu"
        self.is_floating = kind == "f"
        self.is_unsigned = kind == "u"
        self.is_complex = kind == "c"
        self.is_differentiable = kind in "fc" and size > 1  # float8 has no arithmetic.
        self._is_half = self.is_floating and size == 2  # It is computed in float32.

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype. NumPy looks for this attribute, so it accepts a `DType`."""
        if self.name in _OF_ML_DTYPES:
            import ml_dtypes

            extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
            return extension
        return np.dtype(object if self.name == "string" else self.name)

    @property
    def as_numpy_dtype(self) -> Any:
        """NumPy's scalar type."""
        return self.dtype.type

    type = as_numpy_dtype  # NumPy's name for it, which SciPy asks of any array's dtype.

    @property
    def base_dtype(self) -> "DType":
        """This dtype itself. TensorFlow code asks for it."""
        return self

    @property
    def real_dtype(self) -> "DType":
        """The dtype of a complex number's parts. For any other dtype, itself."""
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    def _how_to_get(self, *wanted: "DType") -> str:
        """What an error advises for turning a value of this dtype into one of `wanted`."""
        if self.is_complex and not any(each.is_complex for each in wanted):
            return "Take pg.math.real or pg.abs first."
        return "Convert it with pg.cast."

    def _limits(self) -> Any:
        if self.name in _OF_ML_DTYPES:
            import ml_dtypes

            return ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        if self.is_floating or self.is_integer:
            return (np.finfo if self.is_floating else np.iinfo)(self.dtype)
        raise ArgumentTypeError(f"{self} has no lowest or highest value.")

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType:
            return self is other
        try:
            return self is as_dtype(other)
        except ArgumentTypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"pg.{self.name}"


bool = DType("bool", 1, "b")
uint8 = DType("uint8", 1, "u")
uint16 = DType("uint16", 2, "u")
uint32 = DType("uint32", 4, "u")
uint64 = DType("uint64", 8, "u")
int8 = DType("int8", 1, "i")
int16 = DType("int16", 2, "i")
int32 = DType("int32", 4, "i")
int64 = DType("int64", 8, "i")
float8_e4m3fn = DType("float8_e4m3fn", 1, "f")
float8_e5m2 = DType("float8_e5m2", 1, "f")
float16 = DType("float16", 2, "f")
bfloat16 = DType("bfloat16", 2, "f")
float32 = DType("float32", 4, "f")
float64 = DType("float64", 8, "f")
complex64 = DType("complex64", 8, "c")
complex128 = DType("complex128", 16, "c")
string = DType("string", 8, "O")

# These four never grow, as released plugins claim dtypes by them.
FLOATS = (float16, bfloat16, float32, float64)
INTEGERS = (uint8, int32, int64)
NUMBERS = (*INTEGERS, *FLOATS)
ALL_DTYPES = (bool, *NUMBERS, string)

EVERY_INTEGER = (int8, int16, uint16, uint32, uint64, *INTEGERS)
FLOAT8 = (float8_e4m3fn, float8_e5m2)
COMPLEX = (complex64, complex128)
EVERY_DTYPE = (bool, *EVERY_INTEGER, *FLOAT8, *COMPLEX, *FLOATS, string)
_OF_ML_DTYPES = {dtype.name for dtype in (bfloat16, *FLOAT8)}

__all__ = [
    "DType",
    "as_dtype",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "string",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
__dir__ = __all__.copy

_BY_NAME = {dtype.name: dtype for dtype in EVERY_DTYPE}
_ALIASES = {"half": float16, "float": float32, "double": float64}
_BY_NUMPY = {dtype.dtype: dtype for dtype in EVERY_DTYPE if dtype.name not in _OF_ML_DTYPES}


def as_dtype(type_value: Any) -> DType:
    """The `DType` for a name, a NumPy dtype or a Python type."""
    if type(type_value) is DType:
        return type_value
    found = None
    if isinstance(type_value, np.dtype):
        found = _BY_NUMPY.get(type_value) or _BY_NAME.get(type_value.name)
        found = string if type_value.kind in "SUT" else found
    elif isinstance(type_value, str):
        found = _BY_NAME.get(type_value) or _ALIASES.get(type_value)
    elif isinstance(type_value, type):
        python = {float: float32, int: int32, builtins.bool: bool, str: string, bytes: string}
        if issubclass(type_value, np.generic):
            return as_dtype(np.dtype(type_value))
        found = {**python, complex: complex128}.get(type_value)
    if found is None:
        raise ArgumentTypeError(
            f"{type_value!r} is not a plugrad dtype. Use one of {', '.join(_BY_NAME)}."
        )
    return found
