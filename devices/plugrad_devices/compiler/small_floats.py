"""C that converts between float32 and the floats of 8 and 16 bits, which are stored as bare bits.

It is all integer arithmetic and selects, so C compilers make vectors of it. No step needs a
subnormal float32, which a GPU may flush to zero.
"""

from typing import NamedTuple

from plugrad_core.extend import dtypes

_INFINITY = 0x7F800000


class Conversions(NamedTuple):
    """Each is the body of a function of `x`.

    Attributes:
        widen: From the bits to a float.
        round: From a float to the nearest that the dtype holds, and to the even one at a tie.
        narrow: From such a float to the bits.
    """

    widen: str
    round: str
    narrow: str


def _conversions(exponent: int, mantissa: int, has_infinity: bool = True) -> Conversions:
    """For fields of so many bits. A dtype with no infinity has one NaN, of all ones."""
    bias, sign, shift = 2 ** (exponent - 1) - 1, 1 << exponent + mantissa, 23 - mantissa
    apart, ones = 31 - exponent - mantissa, 2**mantissa - 1
    # These are all bits of a float32, or what is added to them.
    rebias, least, top = 127 - bias << 23, 128 - bias << 23, 2**exponent - 1 << 23
    special = top if has_infinity else top | ones << shift
    too_large = special + rebias - (1 << shift - 1) + (not has_infinity)
    magic = least + (shift << 23)  # Added to a subnormal, it leaves the mantissa in the last bits.
    nan = "" if has_infinity else f" | (size >= {_INFINITY:#x}u ? {ones}u : 0u)"
    return Conversions(
        f"""\
uint size = (x & {sign - 1:#x}u) << {shift};
uint tiny = as_uint(as_float(size + {least:#x}u) - as_float({least:#x}u));
uint other = size + (size >= {special:#x}u ? {_INFINITY - top:#x}u : {rebias:#x}u);
return as_float((x & {sign:#x}u) << {apart} | (size < 0x800000u ? tiny : other));""",
        f"""\
uint size = as_uint(x) & 0x7fffffffu, power = size & {_INFINITY:#x}u;
float big = as_float((power < {least:#x}u ? {least:#x}u : power) + {shift << 23:#x}u);
uint rounded = as_uint(as_float(size) + big - big);
uint huge = size > {_INFINITY * has_infinity:#x}u ? 0x7fc00000u : {_INFINITY:#x}u;
return as_float((as_uint(x) & 0x80000000u) | (size >= {too_large:#x}u ? huge : rounded));""",
        f"""\
uint size = as_uint(x) & 0x7fffffffu;
uint tiny = as_uint(as_float(size) + as_float({magic:#x}u)) - {magic:#x}u;
uint other = (size - (size >= {_INFINITY:#x}u ? {_INFINITY - top:#x}u : {rebias:#x}u)) >> {shift};
return (as_uint(x) >> {apart} & {sign:#x}u) | (size < {least:#x}u ? tiny : other{nan});""",
    )


CONVERSIONS = {
    dtypes.bfloat16: Conversions(
        "as_float(x << 16)",
        """\
uint bits = as_uint(x);
return as_float(x != x ? 0x7fc00000u : (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);""",
        "as_uint(x) >> 16",
    ),
    dtypes.float16: _conversions(5, 10),
    dtypes.float8_e5m2: _conversions(5, 2),
    dtypes.float8_e4m3fn: _conversions(4, 3, has_infinity=False),
}
