"""Between the nests that users' branches and loops pass, and the flat lists of `flow`."""

from collections.abc import Mapping, Sequence
from typing import Any

from plugrad._api import nest
from plugrad._graph.tensor_array import TensorArray
from plugrad._graph.tracer import Body, Output
from plugrad._graph.untraceable import Untraceable, at_this_line
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.errors import PlugradError


class _Text:
    """A leaf whose `repr` is some text."""

    def __init__(self, text: object) -> None:
        self._text = str(text)

    def __repr__(self) -> str:
        return self._text


TENSOR = _Text("a tensor")  # Marks a tensor's place in a template.


def as_tensors(structure: Any) -> Any:
    def converted(leaf: Any) -> Any:
        stays = leaf is None or isinstance(leaf, Tensor | TensorArray)
        return leaf if stays else conversion.convert(leaf)

    return nest.map_structure(converted, structure)


def split(structure: Any, variables: list[Any] | None = None) -> tuple[list[Any], Any]:
    """A tensor or None for each leaf, and a template that holds no tensor.

    Each leaf that is a variable, else None, is added to `variables`.
    """
    if variables is not None:
        variables += [x if isinstance(x, Variable) else None for x in nest.flatten(structure)]
    tensors, leaves = list[Any](), list[Any]()
    for leaf in nest.flatten(structure):
        if isinstance(leaf, TensorArray):
            if len({x.shape for x in leaf._items.values()}) > 1:
                raise Untraceable(at_this_line("carries a TensorArray of several shapes"))
            tensors.append(leaf._stacked())
            leaves.append(leaf._holding(None))
        else:
            tensors.append(leaf._operand() if isinstance(leaf, Operand) else None)
            leaves.append(TENSOR if isinstance(leaf, Operand) else leaf)
    return tensors, nest.pack_sequence_as(structure, leaves)


def joined(tensors: Sequence[Any], template: Any) -> Any:
    leaves = [
        leaf._holding(x) if isinstance(leaf, TensorArray) else leaf if x is None else x
        for x, leaf in zip(tensors, nest.flatten(template), strict=True)
    ]
    return nest.pack_sequence_as(template, leaves)


def kind_of(leaf: Any) -> str:
    """Of a template's leaf. A loop must not change it."""
    if isinstance(leaf, TensorArray):
        return f"a TensorArray of {leaf._size} {leaf.dtype}"
    return f"{leaf!r:.60}"


def reconcile(templates: Sequence[Any], names: Sequence[str], bodies: Sequence[Body]) -> None:
    """Refuse branches whose results do not agree. Numbers that differ become tensors."""

    def shown(index: int) -> str:
        results = zip(bodies[index].results, nest.flatten(templates[index]), strict=True)
        leaves = [_Text(y.type.spec if y else kind_of(leaf)) for y, leaf in results]
        return f"{names[index]} gives {nest.pack_sequence_as(templates[index], leaves)!r}"

    def refusal(index: int) -> Untraceable:
        both = f"{shown(0)}, and {shown(index)},"
        return Untraceable(at_this_line(f"has branches whose results differ: {both}"))

    for index, template in enumerate(templates):
        if _outline(template) != _outline(templates[0]):
            raise refusal(index)
    for place, leaves in enumerate(zip(*map(nest.flatten, templates), strict=True)):
        like = next((body.results[place] for body in bodies if body.results[place]), None)
        if like is None and all(leaf is leaves[0] or _same(leaf, leaves[0]) for leaf in leaves):
            continue
        for index, (body, leaf) in enumerate(zip(bodies, leaves, strict=True)):
            if isinstance(leaf, TensorArray) or isinstance(leaves[0], TensorArray):
                if kind_of(leaf) != kind_of(leaves[0]):
                    raise refusal(index)
            elif leaf is not TENSOR:
                try:
                    tensor = conversion.convert(leaf, like and like.type.dtype)
                except PlugradError:
                    raise refusal(index or 1) from None
                if tensor.dtype.kind not in "biuf":
                    raise refusal(index or 1)
                body.results[place] = Output(body.draft.constant(tensor), tensor._type)
            result, like = body.results[place], like or body.results[place]
            if result and like and result.type.spec != like.type.spec:
                raise refusal(index or 1)


def _outline(structure: Any) -> Any:
    """A list may stand for a tuple. Keys and fields count with their order."""
    if not nest.is_nested(structure):
        return None
    if isinstance(structure, Mapping):
        return [(key, _outline(value)) for key, value in structure.items()], dict
    if type(structure) in (list, tuple):
        return [*map(_outline, structure)]
    parts = structure if isinstance(structure, Sequence) else nest.flatten(structure)
    return [*map(_outline, parts)], type(structure)


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, TensorArray):
        return kind_of(first) == kind_of(second)
    return isinstance(first, int | float | complex | str) and repr(first) == repr(second)
