"""Truncated Taylor series of NumPy arrays, for the derivatives that SciPy lacks."""

# mypy: disable-error-code="no-any-return"
import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from operator import add, le
from typing import Any

import numpy as np

from plugrad_ops.special import scipy

Powers = tuple[int, ...]


@cache
def _products(
    lefts: tuple[Powers, ...], rights: tuple[Powers, ...], orders: Powers
) -> list[tuple[Powers, Powers, Powers]]:
    """The pairs of terms whose product is within `orders`, each with the product's powers."""
    pairs = ((left, right, tuple(map(add, left, right))) for left in lefts for right in rights)
    return [pair for pair in pairs if all(map(le, pair[2], orders))]


class Taylor:
    """A series in several variables: the coefficient for each of their powers up to `orders`."""

    __array_ufunc__ = None  # An array on the left leaves the operation to this class.

    def __init__(self, terms: dict[Powers, Any], orders: Powers) -> None:
        self.terms, self.orders = terms, orders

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
        for left, right, key in _products((*self.terms,), (*other.terms,), self.orders):
            term = self.terms[left] * other.terms[right]
            terms[key] = terms[key] + term if key in terms else term
        return Taylor(terms, self.orders)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Taylor":
        return self * -1

    def __sub__(self, other: Any) -> "Taylor":
        return self + other * -1

    def __rsub__(self, other: Any) -> "Taylor":
        return -self + other

    def __truediv__(self, other: Any) -> "Taylor":
        """By long division: each term of the quotient follows from the lower ones."""
        if not isinstance(other, Taylor):
            return self * (1 / other)
        keys, terms = (*product(*(range(order + 1) for order in self.orders)),), dict(self.terms)
        quotient: dict[Powers, Any] = {}
        for left, right, key in _products(keys, (*sorted(other.terms),), self.orders):
            if left not in terms:
                continue
            if key == left:
                quotient[key] = terms[key] / other.value
            else:
                terms[key] = terms.get(key, 0.0) - quotient[left] * other.terms[right]
        return Taylor(quotient, self.orders)

    def __rtruediv__(self, other: Any) -> "Taylor":
        return self._constant(other) / self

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
