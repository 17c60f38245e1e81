"""Truncated Taylor series of NumPy arrays, for the derivatives that SciPy lacks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add, le
from typing import Any

import numpy as np

from plugrad_ops.special import scipy

Powers = tuple[int, ...]


@dataclass(frozen=True)
class Taylor:
    """A series in several variables: the coefficient for each of their powers up to `orders`."""

    terms: dict[Powers, Any]
    orders: Powers
    __array_ufunc__ = None  # An array on the left leaves the operation to this class.

    @staticmethod
    def variables(orders: Sequence[int], *values: Any) -> list["Taylor"]:
        zero, found = (0,) * len(orders), []
        for index, value in enumerate(values):
            first = {(*zero[:index], 1, *zero[index + 1 :]): 1.0} if orders[index] else {}
            found.append(Taylor({zero: value, **first}, tuple(orders)))
        return found

    @property
    def value(self) -> Any:
        return self.terms[(0,) * len(self.orders)]

    @property
    def derivative(self) -> Any:
        """The derivative of the full `orders`."""
        return self.terms.get(self.orders, 0.0) * math.prod(map(math.factorial, self.orders))

    def _constant(self, value: Any) -> "Taylor":
        return Taylor({(0,) * len(self.orders): value}, self.orders)

    def __add__(self, other: Any) -> "Taylor":
        terms = dict(self.terms)
        for key, c in (other if isinstance(other, Taylor) else self._constant(other)).terms.items():
            terms[key] = terms[key] + c if key in terms else c
        return Taylor(terms, self.orders)

    def __mul__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor({key: c * other for key, c in self.terms.items()}, self.orders)
        terms: dict[Powers, Any] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                if all(map(le, key := tuple(map(add, left, right)), self.orders)):
                    terms[key] = terms[key] + a * b if key in terms else a * b
        return Taylor(terms, self.orders)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Taylor":
        return self * -1

    def __sub__(self, other: Any) -> "Taylor":
        return self + other * -1

    def __rsub__(self, other: Any) -> "Taylor":
        return -self + other

    def __truediv__(self, other: Any) -> "Taylor":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Taylor":
        return self.relative()._composed(lambda k: (-1) ** k, 1.0) * (other / self.value)

    def relative(self) -> "Taylor":
        """The series over its value."""
        return Taylor({key: c / self.value for key, c in self.terms.items()}, self.orders)

    def _composed(self, coefficient: Callable[[int], Any], value: float) -> "Taylor":
        """A function of the series, given its `value` and its further Taylor coefficients."""
        step = Taylor({key: c for key, c in self.terms.items() if any(key)}, self.orders)
        total, power, k = self._constant(value), step, 1
        while power.terms:
            total, power, k = total + power * coefficient(k), power * step, k + 1
        return total

    def exp_ratio(self) -> "Taylor":
        """The exponential over its value, which may be out of range."""
        return self._composed(lambda k: 1 / math.factorial(k), 1.0)

    def log(self) -> "Taylor":
        return self.relative()._composed(lambda k: -((-1) ** k) / k, 0.0) + np.log(self.value)

    def lgamma_change(self) -> "Taylor":
        """The logarithm of the gamma function, less its value."""
        return self._composed(
            lambda k: scipy().polygamma(k - 1, self.value) / math.factorial(k), 0.0
        )
