"""Judges a function's values and gradients against the same function in mpmath."""

import itertools
import math

import ml_dtypes
import mpmath
import numpy as np

import plugrad as pg


def edges(dtype):
    """Named magnitudes: `tiny` and `huge` have squares that leave the range."""
    limits = ml_dtypes.finfo(dtype.dtype)
    least, most = float(limits.smallest_normal), float(limits.max)
    return {"least": 4 * least, "tiny": least**0.7, "huge": most**0.7, "most": most / 1.5}


def grid(dtype, count):
    """`count` arrays that hold every combination of the edges, fewer of them for several."""
    named = edges(dtype)
    sizes = [0.0, named["tiny"], 1.0, 2.5, named["huge"], math.inf]
    if count == 1:
        sizes += [named["least"], 1e-3, 0.6, 0.99, 5.0, 11.0, 50.0, 400.0, named["most"]]
    values = sorted({sign * size for size in sizes for sign in (1, -1)})
    return list(np.array([*itertools.product(values, repeat=count)]).T.astype(dtype.dtype))


class Judge:
    """Holds results of `dtype` to one rounding, after a few in the precision of the computation.

    An infinite input stands for a limit, and where there is none, nothing is asked. At a kink
    any slope between the two sides is right.

    Args:
        exact: A function of mpmath's numbers that gives a list of them.
        floor: The size below which an error counts against that size, for values and slopes.
    """

    def __init__(self, exact, dtype, floor=(0, 0)):
        self.exact, self.floor, self.judged = exact, floor, 0
        self.limits = ml_dtypes.finfo(dtype.dtype)
        self.bits = max(int(self.limits.maxexp), 128)
        self.noise = 16 * min(float(self.limits.eps), 2.0**-23)
        self.rounding = 0.51 * float(self.limits.eps)

    def _at(self, point):
        try:
            values = [mpmath.mpmathify(y) for y in self.exact(*point)]
        except (ZeroDivisionError, ValueError, OverflowError):
            return None
        return values if all(type(y) is mpmath.mpf and mpmath.isfinite(y) for y in values) else None

    def _outcomes(self, point, weights):
        """The values, then the slopes of their weighted sum, each as its range or None."""
        if (values := self._at(point)) is None:
            return None
        found = [(y, y) for y in values]
        for index, x in enumerate(point):
            step = mpmath.ldexp(min(abs(x), 1) or mpmath.ldexp(1, -self.bits - 60), -70)
            slopes = []
            for shift in (step, -step):
                if moved := self._at([*point[:index], x + shift, *point[index + 1 :]]):
                    change = sum(
                        w * (a - b) for w, a, b in zip(weights, moved, values, strict=True)
                    )
                    slopes.append(change / shift)
            found.append((min(slopes), max(slopes)) if len(slopes) == 2 else None)
        return found

    def _allows(self, got, span, floor):
        largest = float(self.limits.max)
        low, high = (
            max(min(end, 2 * mpmath.mpf(largest)), -2 * mpmath.mpf(largest)) for end in span
        )
        size = max(abs(low), abs(high))
        slack = (self.noise + self.rounding) * size + self.noise * floor
        # What is computed in float32 may be flushed to zero. float16's small numbers are not.
        slack += max(float(self.limits.smallest_subnormal), 2.0 ** (3 - self.bits))
        if math.isinf(got):
            return high + slack > largest if got > 0 else low - slack < -largest
        return low - slack <= got <= high + slack

    def wrong(self, inputs, weights, values, slopes):
        """What is wrong, in words, with `values` and `slopes` at the point `inputs`."""
        with mpmath.workprec(4 * self.bits + 300):
            return list(self._wrong(inputs, weights, values, slopes))

    def _wrong(self, inputs, weights, values, slopes):
        def outcomes(far, nudges=()):
            point = [
                mpmath.ldexp(math.copysign(1 + far * i, x), self.bits + 80 * (1 + far))
                if math.isinf(x)
                else mpmath.mpf(x) * (1 + (mpmath.mpf(nudges[i]) if nudges else 0))
                for i, x in enumerate(inputs)
            ]
            return self._outcomes(point, weights)

        first = outcomes(0)
        infinite = sum(map(math.isinf, inputs))
        if infinite and any(map(math.isnan, values)) and (infinite > 1 or 0 in inputs):
            return  # Such as 0 * inf or inf / inf, whose limit depends on the way there.
        second = outcomes(1) if infinite else first
        for index, got in enumerate([*values, *slopes] if first and second else ()):
            span, other, floor = first[index], second[index], self.floor[index >= len(values)]
            if len(inputs) > 2 and index >= len(values):  # A row's gradient is judged as a whole.
                floor = max(floor, *(abs(each[0]) for each in first[len(values) :] if each))
            if got is None or not (span and other and self._allows(float(other[0]), span, 0)):
                continue
            self.judged += 1
            if self._allows(got, span, floor):
                continue
            # A few roundings of the inputs may matter far more than those of the result.
            for place, sign in itertools.product(range(len(inputs)), (1, -1)):
                near = outcomes(0, [sign * self.noise * (i == place) for i in range(len(inputs))])
                if near and near[index]:
                    span = min(span[0], near[index][0]), max(span[1], near[index][1])
            if not self._allows(got, span, floor):
                what = f"slope {index - len(values)}" if index >= len(values) else f"value {index}"
                yield f"at {inputs}, {what} is {got}, not {mpmath.nstr(first[index][0], 9)}"


def listed(tensor):
    return np.asarray(tensor, float).ravel().tolist()


def run(function, arrays, weights):
    """The function's values, and the gradients of their sum under `weights`."""
    inputs = [pg.constant(x) for x in arrays]
    with pg.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    assert output.dtype is inputs[0].dtype
    seed = np.resize(weights, output.shape).astype(output.dtype.dtype)
    return listed(output), [
        g if g is None else listed(g) for g in tape.gradient(output, inputs, seed)
    ]
