"""The shapes and dtypes that a function gives for symbolic tensors."""

from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, KerasVariable, StatelessScope, SymbolicScope

import plugrad as pg
from keras_plugrad.src.conversion import refuse

# Each stands for all unknown sizes in one run, and survives five halvings. A size of the result
# that differs between the runs is unknown too.
_TRIAL_SIZES = (64, 96)


def compute_output_spec(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves = tree.flatten((args, kwargs))
    symbols = {id(x): x for x in leaves if isinstance(x, KerasTensor)}
    for x in symbols.values():
        if x.sparse or x.ragged or x.dtype == "string":
            refuse("sparse" if x.sparse else "ragged" if x.ragged else "string")

    def run(size: int) -> list[Any]:
        """The leaves of the result, whose structure goes into `templates`."""

        def flat(tensors: dict[int, pg.Tensor]) -> list[Any]:
            positional, named = tree.map_structure(lambda x: tensors.get(id(x), x), (args, kwargs))
            templates.append(fn(*positional, **named))
            found = tree.flatten(templates[-1])
            return [y.value if isinstance(y, KerasVariable) else y for y in found]

        specs = {
            key: pg.TensorSpec([size if n is None else n for n in x.shape], x.dtype)
            for key, x in symbols.items()
        }
        try:
            return list(pg.eval_shape(flat, specs))
        except pg.errors.TracingError:  # It reads values, so it gets some.
            ones = {key: pg.ones(spec.shape, spec.dtype) for key, spec in specs.items()}
            return list(pg.eval_shape(flat, ones))

    templates: list[Any] = []
    is_open = any(None in x.shape for x in symbols.values())
    with StatelessScope(), SymbolicScope():
        runs = [run(size) for size in _TRIAL_SIZES[: 1 + is_open]]
    merged = [_merged(*pair) for pair in zip(runs[0], runs[-1], strict=True)]
    return tree.pack_sequence_as(templates[0], merged)


def _merged(first: Any, second: Any) -> Any:
    if not isinstance(first, pg.TensorSpec):
        return first
    sizes = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
    return KerasTensor(sizes, first.dtype.name)
