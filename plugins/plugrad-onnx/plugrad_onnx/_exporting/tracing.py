"""A function with its input signature, which gives a graph and ONNX nodes for any sizes."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.extend import Graph
from plugrad_onnx._exporting.builder import Body, Builder, Origin, Value
from plugrad_onnx._exporting.converting import convert, exported_ops, opset_of, specs_of

Axis = tuple[int, int]
"""A dynamic axis: the number of an input, and of its axis."""

Sizes = Mapping[Axis, int]


class Trace(NamedTuple):
    """`graph` gives a result for each of `names`, and then the new values of `writes`."""

    graph: Graph
    names: list[str]
    reads: Sequence[pg.Variable]
    writes: Sequence[pg.Variable]


def _names(structure: Any, stem: str) -> Iterator[str]:
    """One for each leaf, in the order of `nest.flatten`. A key stands alone at the top."""
    if not pg.nest.is_nested(structure):
        yield stem or "output"
    elif isinstance(structure, Mapping) or hasattr(structure, "_fields"):
        is_dict = isinstance(structure, Mapping)
        for key in sorted(structure) if is_dict else structure._fields:
            part = structure[key] if is_dict else getattr(structure, key)
            yield from _names(part, f"{stem}_{key}" if stem else str(key))
    else:
        for index, part in enumerate(structure):
            yield from _names(part, f"{stem or 'output'}_{index}")


def _parameters(function: Callable[..., Any], count: int) -> list[str]:
    names = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    names += ["input" if count == 1 else f"input_{i}" for i in range(len(names), count)]
    return names[:count]


class Exportable:
    """What is being exported.

    Attributes:
        specs, names: Those of the model's inputs.
        axes: The dynamic ones.
    """

    def __init__(self, function: Callable[..., Any], signature: Sequence[Any]) -> None:
        if not callable(function):
            raise pg.errors.ArgumentTypeError(
                f"export takes a function first, not {function!r:.60}."
            )
        self.specs: list[pg.TensorSpec] = pg.nest.flatten(signature)
        if not isinstance(signature, list | tuple) or not all(
            isinstance(spec, pg.TensorSpec) for spec in self.specs
        ):
            raise pg.errors.ArgumentTypeError(
                f"input_signature is a list of TensorSpecs, not {signature!r:.80}."
            )
        stems = _parameters(function, len(signature))
        made = [name for pair in zip(signature, stems, strict=True) for name in _names(*pair)]
        self.names = [spec.name or name for spec, name in zip(self.specs, made, strict=True)]
        for spec, name in zip(self.specs, self.names, strict=True):
            if spec.shape is None or spec.dtype.is_complex:
                raise pg.errors.InvalidArgumentError(
                    f"The input {name!r} needs a known number of axes and a real dtype: {spec}."
                )
        self.axes = [
            (i, axis)
            for i, spec in enumerate(self.specs)
            for axis, n in enumerate(spec.shape)
            if n is None
        ]
        self._function, self._signature = function, signature
        self._kept, self._shared = exported_ops(), dict[Any, Any]()

    def describe(self, sizes: Sizes) -> str:
        return ", ".join(
            f"{name}{[*spec.shape]}"
            for name, spec in zip(self.names, self._specs_at(sizes), strict=True)
        )

    def _specs_at(self, sizes: Sizes) -> list[pg.TensorSpec]:
        return [
            pg.TensorSpec(
                [sizes.get((i, axis), n) for axis, n in enumerate(spec.shape)], spec.dtype
            )
            for i, spec in enumerate(self.specs)
        ]

    def trace(self, sizes: Sizes) -> Trace:
        names: list[str] = []

        def flat(*inputs: pg.Tensor) -> list[pg.Tensor]:
            result = self._function(*pg.nest.pack_sequence_as(self._signature, inputs))
            named = zip(_names(result, ""), pg.nest.flatten(result), strict=True)
            tensors = [(name, pg.convert_to_tensor(y)) for name, y in named if y is not None]
            names[:] = [name for name, _ in tensors]
            return [y for _, y in tensors]

        flat.__qualname__ = getattr(self._function, "__qualname__", type(self._function).__name__)
        traced, specs = pg.function(flat, jit_compile=False), self._specs_at(sizes)
        with pg.device(pg.constant(0).device):  # In a block, variables may be on any device.
            return Trace(traced.graph(*specs), names, *traced.captures(*specs))

    def nodes(
        self, trace: Trace, groups: Sequence[Sequence[Axis]]
    ) -> tuple[Body, list[pg.Variable]]:
        """Also gives the variables whose new values follow the results.

        The model checks that the axes of each of `groups` have one size.
        """
        graph = trace.graph.lowered(self._kept)
        b = Builder(opset_of(graph), self._shared)
        with b.body(specs_of(graph, graph.inputs[: len(self.specs)])) as body:
            inputs = [*body.inputs, *(Value(b, v.dtype, variable=v) for v in trace.reads)]
            b.origin = Origin("Inputs differ in size", "")
            for group in groups:
                first, *others = (
                    b.op("Gather", b.op("Shape", inputs[i]), axis) for i, axis in group
                )
                body.checks += [b.check(~b.op("Equal", first, each)) for each in others]
            b.origin, count = Origin("The function", ""), len(trace.names)
            outputs = convert(b, graph, inputs)
            writes = [
                (v, y)
                for v, y in zip(trace.writes, outputs[count:], strict=True)
                if y not in b.streams
            ]
            body.outputs = [*outputs[:count], *(y for _, y in writes)]
            if not body.outputs:
                raise pg.errors.InvalidArgumentError(
                    "The function returns no tensor and assigns no variable, so there is no model."
                )
        body.prune(set())
        return body, [variable for variable, _ in writes]
