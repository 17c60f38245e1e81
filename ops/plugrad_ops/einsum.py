"""Einstein summation as transposes, reshapes and matrix products, a pair of operands at a time."""

import math
import re
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Spec, Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import require, reshape

Labels = list[str]


def _parse(
    equation: Any, shapes: Sequence[Sequence[int]]
) -> tuple[list[Labels], Labels, dict[str, int]]:
    """Each operand's labels, the result's, and each label's size. An ellipsis becomes numbers."""
    text = re.sub(r"\s", "", equation) if isinstance(equation, str) else "?"
    term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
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
    return x if labels == order else raw.Transpose(x, perm=[*map(labels.index, order)])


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


def evaluate(*inputs: Tensor, equation: str) -> Tensor:
    operands, result, sizes = _parse(equation, [x.shape for x in inputs])

    def matrices(x: Tensor, labels: Labels, batch: Labels, *groups: Labels) -> Tensor:
        x = _arranged(x, labels, [label for group in (batch, *groups) for label in group])
        return reshape(
            x, *x.shape[: len(batch)], *(math.prod(map(sizes.__getitem__, g)) for g in groups)
        )

    def needed_after(index: int) -> Labels:
        return [label for labels in (result, *operands[index + 1 :]) for label in labels]

    def whole(index: int) -> Tensor:
        shape = tuple(sizes[label] for label in operands[index])
        x = inputs[index]
        return x if x.shape == shape else raw.BroadcastTo(x, shape=shape)

    a, left = _simplified(whole(0), operands[0], needed_after(0))
    for index in range(1, len(inputs)):
        later = needed_after(index)
        b, right = _simplified(whole(index), operands[index], left + later)
        batch = [label for label in left if label in right and label in later]
        inner = [label for label in left if label in right and label not in later]
        rows = [label for label in left if label not in right]
        columns = [label for label in right if label not in left]
        product = matrices(a, left, batch, rows, inner) @ matrices(b, right, batch, inner, columns)
        left = batch + rows + columns
        a = reshape(product, *(sizes[label] for label in left))
    return _arranged(a, left, result)
