"""`export`: from a function to a file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

import plugrad as pg
from plugrad_onnx._exporting import arrays, draws, elementwise, flow, nn, reductions  # noqa: F401
from plugrad_onnx._exporting.builder import Body, element_type
from plugrad_onnx._exporting.comparing import compare
from plugrad_onnx._exporting.converting import opset_of
from plugrad_onnx._exporting.files import written
from plugrad_onnx._exporting.merging import Merger, first_difference
from plugrad_onnx._exporting.sizes import SizeSearch
from plugrad_onnx._exporting.tracing import Exportable, Sizes


def export(
    function: Callable[..., Any], input_signature: Sequence[Any], path: str | os.PathLike[str]
) -> None:
    """Writes a function of tensors, or a layer or a model, as an ONNX file.

        plugrad_onnx.export(model, [pg.TensorSpec([None, 784], name="images")], "model.onnx")

    Variables become initializers, with their present values. One that the function assigns is also
    an optional input, and its new value is the output `new_<name>`. No variable changes here.

    Args:
        input_signature: A `TensorSpec`, or a nest of them, for each argument. A size that is None
            is a dynamic axis.
        path: It is replaced at once, or not at all. Weights over 2 GB go to a file beside it.

    Raises:
        UnimplementedError: ONNX cannot express an op, or how that depends on a dynamic axis.
        TracingError: The function has no graph, as when it reads a tensor's value.
    """
    if not isinstance(path, str | os.PathLike):
        raise pg.errors.ArgumentTypeError(f"path must be a file's name, not {path!r:.60}.")
    if os.path.isdir(path or "."):
        raise pg.errors.InvalidArgumentError(
            f"path must name a file, and {str(path)!r} is a folder."
        )
    exported = Exportable(function, input_signature)
    search = SizeSearch(exported)
    samples: list[tuple[Sizes, Body]] = []
    for sizes, trace in search.ordinary():
        body, writes = exported.nodes(trace, search.groups)
        if samples and (origin := first_difference(samples[0][1], body)):
            raise origin.refusal(
                f"the ops or their attributes for {exported.describe(sizes)} differ from those for "
                f"{exported.describe(samples[0][0])}. A loop in Python or a resize does that. Loop "
                "with pg.scan, or give that axis a fixed size"
            )
        samples.append((sizes, body))
    required, names, opset, suspects = len(samples), trace.names, opset_of(trace.graph), []
    for sizes, trace in search.small():
        body = exported.nodes(trace, search.groups)[0]
        if origin := first_difference(body, samples[0][1]):
            suspects.append((sizes, origin))
        else:
            samples.append((sizes, body))
    taken = exported.names + names
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise pg.errors.InvalidArgumentError(
            f"Each input and output needs its own name, and several are called {repeated[0]!r}."
        )
    axes = {
        tuple(sizes[i, axis] for sizes, _ in samples): f"{exported.names[i]}_{axis}"
        for (i, axis), *_ in search.groups
    }
    merger = Merger(required, axes, taken)
    model = _model(merger, [body for _, body in samples], exported.names, names, writes, opset)
    if merger.doubt:
        suspects += [(sizes, merger.doubt) for sizes, _ in samples[required:]]
    with written(model, merger.arrays, Path(path)) as temporary:
        onnx.checker.check_model(temporary, full_check=True)
        compare(temporary, exported, suspects)


def _model(
    merger: Merger,
    bodies: Sequence[Body],
    inputs: list[str],
    results: list[str],
    writes: Sequence[pg.Variable],
    opset: int,
) -> onnx.ModelProto:
    """The model, but for its initializers."""
    states = [*map(merger.variable, writes)]
    graph = merger.graph(bodies, inputs, results + [merger.fresh(f"new_{x}") for x in states])
    graph.input.extend(
        helper.make_tensor_value_info(name, element_type(each.dtype), [*each.shape])
        for name, each in zip(states, writes, strict=True)
    )
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted(merger.domains)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="plugrad"
    )
