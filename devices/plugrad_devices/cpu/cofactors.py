"""The derivatives of the determinant, at singular matrices too."""

import math
from functools import reduce
from itertools import combinations, permutations
from typing import Any

import numpy as np

from plugrad_devices.arrays.factorizations import adjoint


def _products_without(values: Any, count: int) -> Any:
    """For each choice of `count` positions, the product of the others; 0 if two are the same."""
    size, zero = values.shape[-1], values == 0
    grids = np.ix_(*[range(size)] * count)

    def total_of_others(terms: Any) -> Any:
        total = terms.sum(-1).reshape(-1, *[1] * count)
        return reduce(np.subtract, (terms[:, grid] for grid in grids), total)

    vanishes = total_of_others(zero.astype(int)) != 0
    for first, second in combinations(grids, 2):
        vanishes |= first == second
    return np.where(vanishes, 0, np.exp(total_of_others(np.log(np.where(zero, 1, values)))))


def _cofactors_by_svd(matrix: Any, *directions: Any) -> Any:
    """In the singular vectors' basis the matrix is diagonal, and Leibniz's formula is short.

    Each of its terms takes one row from each direction, and the other rows from the diagonal.
    """
    left, values, right = np.linalg.svd(matrix)
    turned = [adjoint(left) @ direction @ adjoint(right) for direction in directions]
    count, total = len(directions) + 1, np.zeros_like(matrix)
    weights = _products_without(values, count)
    for columns in permutations(range(count)):
        sign = (-1) ** sum(first > second for first, second in combinations(columns, 2))
        operands: list[Any] = [weights, [..., *range(count)]]
        for row, direction in enumerate(turned, 1):
            operands += [direction, [..., row, columns[row]]]
        if columns[0]:
            total += sign * np.einsum(*operands, [..., 0, columns[0]])
        else:
            np.einsum("...ii->...i", total)[...] += sign * np.einsum(*operands, [..., 0])
    orientation = np.sign(np.linalg.det(left @ right))
    return orientation[:, None, None] * (left.conj() @ total @ right.conj())


def cofactors(*arrays: Any) -> Any:
    shape = arrays[0].shape
    matrix, *directions = (x.reshape(math.prod(shape[:-2]), *shape[-2:]) for x in arrays)
    out, left = np.full_like(matrix, np.nan), np.isfinite(matrix).all((1, 2))
    if not directions:  # The inverse is ten times as fast, and copes better with uneven scales.
        determinants = np.linalg.det(matrix)
        regular = left & (abs(determinants) > 1e-290)
        out[regular] = determinants[regular, None, None] * np.linalg.inv(matrix[regular]).mT
        left &= ~np.isfinite(out).all((1, 2))
    if out.size and left.any():
        out[left] = _cofactors_by_svd(matrix[left], *(each[left] for each in directions))
    return out.reshape(shape)
