"""Nested lists, tuples and dicts of values. Dicts go in the order of their sorted keys."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager, suppress
from typing import Any

from plugrad_core.extend import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.types.locks import Lock
from plugrad_core.types.shapes import TensorShape

_TENSORS = frozenset([Tensor, Variable, type(None)])
_seen_types: set[type] = set()
_lock = Lock()


class _TooDeepError(InvalidArgumentError, RecursionError):
    """Python's own error for it is the second."""


class _StructureError(InvalidArgumentError, ArgumentTypeError):
    """TensorFlow raises a `ValueError` for some mismatches and a `TypeError` for others."""


@contextmanager
def _within_the_stack() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise _TooDeepError("The structure is nested too deeply, or holds itself.") from None


def _learn(value: Any) -> bool:
    """Teach optree each subclass of a container as it turns up: it knows exact types only.

    It would keep the order of an `OrderedDict`, so that is handed back whole, to be sorted.
    """
    kind = type(value)
    if kind not in _seen_types:
        import optree

        with _lock:
            unknown = optree.register_pytree_node.get(kind, namespace="plugrad") is None
            if unknown and is_nested(value):
                optree.register_pytree_node(kind, _children, _rebuild, namespace="plugrad")
            _seen_types.add(kind)
    return kind is OrderedDict


def _children(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return list(value), (list if isinstance(value, ValuesView) else type(value), None)
    return [value[key] for key in sorted(value)], (type(value), tuple(value))


def _rebuild(metadata: Any, children: Any) -> Any:
    kind, keys = metadata
    if keys is None:
        return kind(children)
    return kind(dict.fromkeys(keys) | dict(zip(sorted(keys), children, strict=True)))


def _split(structure: Any) -> tuple[list[Any], Any]:
    import optree

    return optree.tree_flatten(structure, _learn, none_is_leaf=True, namespace="plugrad")


def _leaves(structure: Any) -> list[Any]:
    leaves = []
    for part in _split(structure)[0]:
        leaves += _leaves(dict(part)) if type(part) is OrderedDict else [part]
    return leaves


def _packed(structure: Any, leaves: Iterator[Any]) -> Any:
    parts, layout = _split(structure)
    return layout.unflatten(
        OrderedDict(_packed(dict(part), leaves)) if type(part) is OrderedDict else next(leaves)
        for part in parts
    )


def _is_flat_list(structure: Any) -> bool:
    """The usual case, for which optree need not even be imported."""
    return type(structure) in (list, tuple) and (
        _TENSORS.issuperset(map(type, structure)) or not any(map(is_nested, structure))
    )


def is_nested(seq: Any) -> bool:
    """Whether `seq` is a container, and not a leaf."""
    return isinstance(seq, list | tuple | Mapping | ValuesView) and type(seq) is not TensorShape


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves, depth first. None is a leaf."""
    if _is_flat_list(structure):
        return list(structure)
    if not is_nested(structure):
        return [structure]
    with _within_the_stack():
        return _leaves(structure)


def pack_sequence_as(
    structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False
) -> Any:
    """`structure` with the given leaves in place of its own."""
    if _is_flat_list(structure) and len(structure) == len(flat_sequence):
        return type(structure)(flat_sequence)
    count = len(flatten(structure))
    if len(flat_sequence) != count:
        raise InvalidArgumentError(f"The structure has {count} leaves; got {len(flat_sequence)}.")
    if not is_nested(structure):
        return flat_sequence[0]
    return _packed(structure, iter(flat_sequence))


def _outline(structure: Any, check_types: bool) -> Any:
    if not is_nested(structure):
        return "*"
    if isinstance(structure, Mapping):
        return {key: _outline(item, check_types) for key, item in structure.items()}
    items = [_outline(item, check_types) for item in structure]
    if check_types and not isinstance(structure, list | ValuesView):
        with suppress(AttributeError):
            return (type(structure).__name__, *structure._fields, items)
        return tuple(items)
    return items


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raise unless both are nested alike. Without `check_types`, a list may match a tuple."""
    with _within_the_stack():
        first, second = _outline(nest1, check_types), _outline(nest2, check_types)
        if first != second:
            raise _StructureError(f"The structures differ: {first!r:.200} and {second!r:.200}.")


def map_structure(
    func: Callable[..., Any],
    *structure: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    """`func` applied to the matching leaves of one or more structures."""
    if not structure:
        raise InvalidArgumentError("map_structure needs at least one structure.")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))
