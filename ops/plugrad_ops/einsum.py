"""Einstein summation as transposes, reshapes and matrix products, a pair of operands at a time."""

import math
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from plugrad_core.extend import Spec, Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import require
from plugrad_ops.precision import HALVES, in_float32
from plugrad_ops.tensors import permuted, reshape

Labels = list[str]
Term = tuple[Tensor, Labels]


def _parse(
    equation: Any, shapes: Sequence[Sequence[int]]
) -> tuple[list[Labels], Labels, dict[str, int]]:
    """Each operand's labels, the result's, and each label's size. An ellipsis becomes numbers."""
    text = re.sub(r"\s", "", equation) if isinstance(equation, str) else "?"
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"  # One way to match, so no backtracking.
    require(re.fullmatch(rf"{term}(,{term})*(->{term})?", text), f"{equation!r} is no equation.")
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    require(
        len(terms) == len(shapes), f"{equation!r} has {len(terms)} operands, not {len(shapes)}."
    )

    def expand(term: str, extra: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(-extra, 0)) if dots else ()), *after]

    operands = [
        expand(t, len(s) - len(t.replace("...", ""))) for t, s in zip(terms, shapes, strict=True)
    ]
    sizes: dict[str, int] = {}
    for term, labels, shape in zip(terms, operands, shapes, strict=True):
        require(len(labels) == len(shape), f"{term!r} does not fit the shape {tuple(shape)}.")
        for label, size in zip(labels, shape, strict=True):
            known = sizes.setdefault(label, size)
            broadcasts = not label.isalpha() and 1 in (known, size)
            require(
                known == size or broadcasts, f"axis {label!r} has both size {known} and {size}."
            )
            sizes[label] = size if known == 1 else known
    extra = sum(not label.isalpha() for label in sizes)
    if not arrow:
        right = "..." + "".join(sorted(c for c in sizes if c.isalpha() and left.count(c) == 1))
    result = expand(right, extra)
    require(
        len(set(result)) == len(result) and set(result) <= set(sizes),
        "each axis of the result must appear once, and in an operand.",
    )
    require("..." in right or not extra, "the result needs the ellipsis too.")
    return operands, result, sizes


def infer(*inputs: Spec, equation: Any) -> Spec:
    _, result, sizes = _parse(equation, [spec.shape for spec in inputs])
    return Spec(tuple(sizes[label] for label in result), inputs[0].dtype)


def _arranged(x: Tensor, labels: Labels, order: Labels) -> Tensor:
    return permuted(x, [*map(labels.index, order)])


def _simplified(x: Tensor, labels: Labels, needed: Sequence[str]) -> tuple[Tensor, Labels]:
    """Take the diagonal for each repeated label, then sum over the labels that are not needed."""
    while label := next((each for each in labels if labels.count(each) > 1), None):
        pair = [axis for axis, each in enumerate(labels) if each == label][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        x = raw.MatrixDiagPart(raw.Transpose(x, perm=others + pair))
        labels = [*(labels[axis] for axis in others), label]
    if axes := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = raw.Sum(x, axis=axes)
    return x, [label for label in labels if label in needed]


@lru_cache(maxsize=256)
def _order(equation: str, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    """The places of the operands to contract in each step. Each result joins the list's end."""
    if len(shapes) < 3:
        return [tuple(range(len(shapes)))]
    operands, result, sizes = _parse(equation, shapes)
    # NumPy has names for 52 axes. Its plan needs no values, and suits the largest axes.
    axes = sorted(sizes, key=sizes.__getitem__, reverse=True)[:52]
    arguments: list[Any] = []
    for labels in operands:
        known = [label for label in labels if label in axes]
        stand_in = np.broadcast_to(0, [max(sizes[label], 1) for label in known])
        arguments += [stand_in, [*map(axes.index, known)]]
    arguments.append([axes.index(label) for label in result if label in axes])
    path: Any = np.einsum_path(*arguments, optimize=("greedy", sys.maxsize))[0]
    return path[1:]  # type: ignore[no-any-return]


def _contracted(first: Term, second: Term, later: Labels, sizes: Mapping[str, int]) -> Term:
    """The product of two operands, summed over all labels but those needed `later`."""
    a, left = _simplified(*first, second[1] + later)
    b, right = _simplified(*second, left + later)
    batch = [label for label in left if label in right and label in later]
    inner = [label for label in left if label in right and label not in later]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]

    def matrices(x: Tensor, labels: Labels, *groups: Labels) -> Tensor:
        x = _arranged(x, labels, [label for group in (batch, *groups) for label in group])
        return reshape(
            x, *x.shape[: len(batch)], *(math.prod(map(sizes.__getitem__, g)) for g in groups)
        )

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    labels = batch + rows + columns
    return reshape(product, *(sizes[label] for label in labels)), labels


def evaluate(*inputs: Tensor, equation: str) -> Tensor:
    shapes = tuple(tuple(x.shape) for x in inputs)
    operands, result, sizes = _parse(equation, shapes)
    counts = Counter(label for labels in (*operands, result) for label in set(labels))
    one_rounding = len(inputs) == 1 or (len(inputs) == 2 and 1 not in counts.values())
    if inputs[0].dtype in HALVES and not one_rounding:
        return in_float32(evaluate)(*inputs, equation=equation)  # type: ignore[no-any-return]
    terms: list[Term] = []
    for x, labels in zip(inputs, operands, strict=True):
        shape = tuple(sizes[label] for label in labels)
        terms.append((x if x.shape == shape else raw.BroadcastTo(x, shape=shape), labels))
    for places in _order(equation, shapes):
        term, *others = [terms.pop(place) for place in sorted(places, reverse=True)][::-1]
        for index, other in enumerate(others, 1):
            later = [label for _, labels in (*terms, *others[index:]) for label in labels]
            term = _contracted(term, other, result + later, sizes)
        terms.append(term)
    return _arranged(*_simplified(*terms[0], result), result)
