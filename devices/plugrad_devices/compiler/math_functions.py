"""Elementary functions of a float32, as C that compilers can vectorise.

`FLOAT32` maps a name to the body of `float f(float x)`, as C or OpenCL C for GCC and clang. A body
has no branch, table or library call. It needs `uint`, `as_float`, `as_uint`, `INFINITY`, `NAN` and
`FMA(a, b, c)`, and a compiler that does not reassociate. Where `FMA` rounds twice, erfc loses up to
70 ulp, and the others lose little.

Each function reduces its argument to a short interval and evaluates a polynomial there. Those in
floats are minimax fits, weighted for the relative error of the whole function, by Lawson's
algorithm. Their coefficients were rounded to float32 from the lowest up, with the rest fitted again
each time. benchmarks/targets/math_accuracy.py measures the errors.

Clamps are written so that a NaN, which fails every comparison, passes through.
"""

import math

# Floats near this are 1 apart. Adding it rounds to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**23

_LOG2_E = 1.442695
# ln 2 in two parts. The first has 15 bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.69314575, 1.4286068e-06
_LN2 = 0.6931472

_MAGNITUDE = "float a = as_float(as_uint(x) & 0x7fffffffu);"
_SIGN = "(as_uint(x) & 0x80000000u)"


def _polynomial(variable: str, *coefficients: float) -> str:
    """Horner's rule, given the constant term first."""
    first, *rest = coefficients
    return f"FMA({_polynomial(variable, *rest)}, {variable}, {first}f)" if rest else f"{first}f"


def _nearest(value: str, factor: float, bias: int = 0) -> str:
    """Declare n, the integer nearest to the product, and k, whose low bits are n + bias."""
    return f"""
    float t = FMA({value}, {factor}f, {_ROUNDER + bias}f);
    float n = t - {_ROUNDER + bias}f;
    uint k = as_uint(t);
    """


def _body(*parts: str) -> str:
    """Join fragments of C, one statement to a line."""
    return "\n".join(line.strip() for line in "\n".join(parts).splitlines() if line.strip())


# For |r| <= ln(2) / 2: e^r, and (e^r - 1 - r) / r^2.
_EXP_R = _polynomial("r", 1.0, 1.0, 0.49999994, 0.16666521, 0.04166827, 0.00836868, 0.0013820437)
_EXPM1_TAIL = _polynomial("r", 0.49999997, 0.16666546, 0.041667435, 0.008366265, 0.0013870675)

# y = p 2^n, for a bias of 254. Two factors reach the subnormals and infinity, with one rounding.
# A result of 0 comes from clearing the argument and a factor with the mask `nonzero`: on Intel's
# processors a product that underflows makes the function ten times slower, as in a masked softmax.
_SCALE = """
    uint root = (k >> 1) << 23;
    float y = p * as_float(root) * as_float(((k << 23) - root) & nonzero);
"""

# e^x = 2^n e^r, where r = x - n ln 2.
_EXP = _body(
    "uint nonzero = x < -104.0f ? 0u : ~0u;",
    "float a = as_float(as_uint(x) & nonzero);",
    "a = a > 89.0f ? 89.0f : a;",
    _nearest("a", _LOG2_E, bias=254),
    f"float r = FMA(n, -{_LN2_LOW}f, FMA(n, -{_LN2_HIGH}f, a));",
    f"float p = {_EXP_R};",
    _SCALE,
    "return y;",
)

# e^x - 1 = 2 (h (e^r - 1) + h - 1/2), where h = 2^(n - 1), since 2^n itself may overflow.
_EXPM1 = _body(
    "float a = x < -18.0f ? -18.0f : x;",
    "a = a > 89.0f ? 89.0f : a;",
    _nearest("a", _LOG2_E, bias=126),
    f"float high = FMA(n, -{_LN2_HIGH}f, a), low = n * -{_LN2_LOW}f, r = high + low;",
    f"float p = high + FMA(r * r, {_EXPM1_TAIL}, low);",
    "float h = as_float(k << 23);",
    "float y = 2.0f * FMA(h, p, h - 0.5f);",
    "return as_float(as_uint(x) & 0x7fffffffu) < 1e-8f ? x : y;",
)


def _logarithm(argument: str, fraction: str, exponent: str) -> str:
    """Declare y = n ln 2 + log(1 + f), where `argument` is 2^n (1 + f) and 1 + f is near 1.

    The expressions for f and n may use `shift`, which is n in the place of a float's exponent.
    """
    tail = _polynomial(
        "f",
        *(-0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843),
        *(0.14180596, -0.132475, 0.12914729, -0.0762317),
    )
    # 0x3f3504f3 is the square root of 1/2. The unit of n is 2^-23, which saves shifting it.
    return f"""
    uint shift = (as_uint({argument}) - 0x3f3504f3u) & 0xff800000u;
    float f = {fraction};
    float y = FMA((float)(int)({exponent}), {_LN2 / 2**23:.9g}f, FMA(f * f, {tail}, f));
    y = x < INFINITY ? y : x;
    """


_LOG = _body(
    # Subnormals are scaled by 2^23 first.
    "float a = x * (x < 1.17549435e-38f ? 8388608.0f : 1.0f);",
    _logarithm(
        "a",
        fraction="as_float(as_uint(a) - shift) - 1.0f",
        exponent="shift - (x < 1.17549435e-38f ? 23u << 23 : 0u)",
    ),
    "y = x == 0.0f ? -INFINITY : y;",
    "return x < 0.0f ? NAN : y;",
)

# The rounded 1 + x gives only n. Then f = x 2^-n + (2^-n - 1), with 2^-n as a quarter of a normal.
_LOG1P = _body(
    _logarithm(
        "1.0f + x",
        fraction="as_float(as_uint(x) - shift) + FMA(as_float(0x40800000u - shift), 0.25f, -1.0f)",
        exponent="shift",
    ),
    "y = x == 0.0f ? x : y;",
    "y = x == -1.0f ? -INFINITY : y;",
    "return x < -1.0f ? NAN : y;",
)

# With |x| = r + n ln(2) / 2, w = 2^n and b = r coth r - r, which needs few terms,
# tanh |x| = p / (p + b), where p = b (w - 1) / 2 + w r. That cannot exceed 1, or cancel near 0.
_TANH = _body(
    _MAGNITUDE,
    "a = a > 10.0f ? 10.0f : a;",
    _nearest("a", 2 * _LOG2_E, bias=127),
    f"float r = FMA(n, -{_LN2 / 2}f, a);",
    "float b = FMA(FMA(FMA(r * r, -0.022133738f, 0.3333325f), r, -1.0f), r, 1.0f);",
    "float w = as_float(k << 23);",
    "float p = FMA(FMA(w, 0.5f, -0.5f), b, w * r);",
    f"return as_float(as_uint(p / (p + b)) | {_SIGN});",
)

# erf |x| = -expm1(-y), where y = -log erfc |x| is close to a polynomial over the whole range.
_ERF_EXPONENT = _polynomial(
    "a",
    *(0.12837917, 0.63661957, 0.102776304, -0.019147823, -0.00016950347),
    *(0.0016756739, -0.0006373606, 0.00011886002, -9.387747e-06),
)
_ERF = _body(
    _MAGNITUDE,
    "a = a > 4.0f ? 4.0f : a;",
    f"float y = FMA(a, {_ERF_EXPONENT}, a);",
    _nearest("y", -_LOG2_E, bias=127),
    f"float r = FMA(n, -{_LN2}f, -y);",
    "float w = as_float(k << 23);",
    f"float e = FMA(-w, FMA(r * r, {_EXPM1_TAIL}, r), 1.0f - w);",
    f"return as_float(as_uint(e) | {_SIGN});",
)

# erfc a = e^(-a^2) / (1 + a g), where g is a polynomial in a / (a + 2.75). The square goes
# unrounded into the reduction, since the exponential would magnify its error a hundredfold.
_ERFC_G = _polynomial(
    "q",
    *(1.1283795, 0.75135505, 0.24025561, -0.3146104, -0.18664324),
    *(-0.47874942, 1.5946423, -1.3516039, 0.38990402),
)
_ERFC = _body(
    _MAGNITUDE,
    "uint nonzero = a > 10.1f ? 0u : ~0u;",
    "a = as_float(as_uint(a) & nonzero);",
    "float q = a / (a + 2.75f);",
    _nearest("a * a", -_LOG2_E, bias=254),
    f"float r = FMA(n, -{_LN2_LOW}f, FMA(-a, a, n * -{_LN2_HIGH}f));",
    f"float p = {_EXP_R} / FMA(a, {_ERFC_G}, 1.0f);",
    _SCALE,
    "return x < 0.0f ? 2.0f - y : y;",
)


# 1 / (2 pi) in parts. All but the last have 29 bits, so their products with a float are exact.
_TURNS: tuple[str, ...] = (
    "0x1.45f306dp-3",
    "0x1.9391054p-32",
    "0x1.4fe13abp-61",
    "0x1.d1f534dp-90",
)
_TURNS += ("0x1.b81b6c5p-119", "0x1.5993c439041fep-150")


def _sine(turns: str, result: str) -> str:
    """`y` is the sine of so many `turns`, up to a quarter, given x's own in `u`, up to a half.

    Whole turns are dropped from each exact product, in doubles, so no argument is too large.
    """
    series = "0.0"
    for power in range(13, 0, -2):
        term = (-1) ** (power // 2) * math.tau**power / math.factorial(power)
        series = repr(term) if power == 13 else f"({series}) * s + {term!r}"
    return _body(
        "double wide = x, u = 0.0, part;",
        *(f"part = wide * {each}; u += part - __builtin_rint(part);" for each in _TURNS[:-1]),
        f"u = u - __builtin_rint(u) + wide * {_TURNS[-1]};",
        f"double a = __builtin_fabs(u), r = {turns}, s = r * r;",
        f"float y = (float)(r * ({series}));",
        f"return {result};",
    )


FLOAT32: dict[str, str] = {
    "exp": _EXP,
    "expm1": _EXPM1,
    "log": _LOG,
    "log1p": _LOG1P,
    "tanh": _TANH,
    "erf": _ERF,
    "erfc": _ERFC,
    "sin": _sine("a > 0.25 ? 0.5 - a : a", "x == 0.0f ? x : u < 0.0 ? -y : y"),
    "cos": _sine("0.25 - a", "y"),
}
