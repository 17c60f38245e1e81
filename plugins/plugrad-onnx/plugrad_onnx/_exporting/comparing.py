"""Runs a written model in onnxruntime, at the sizes for which its nodes were not verified."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.extend import Graph, Spec
from plugrad_onnx._exporting.builder import Origin
from plugrad_onnx._exporting.converting import draws, nodes_in, specs_of
from plugrad_onnx._exporting.tracing import Exportable, Sizes

_TOLERANCE = 0.01  # Of the largest result. It looks for another computation, not for rounding.


def _example(spec: Spec, rng: np.random.Generator) -> Any:
    values = (
        rng.uniform(0.25, 1.0, spec.shape)
        if spec.dtype.is_floating
        else rng.integers(2, size=spec.shape)
    )
    return np.asarray(values).astype(spec.dtype.dtype)


def _agree(found: list[Any], graph: Graph, inputs: list[Any]) -> bool:
    if [y.shape for y in found] != [y.shape for y in specs_of(graph, graph.outputs[: len(found)])]:
        return False
    if draws(graph):
        return True
    wanted = [np.asarray(y.numpy()) for y in graph(*inputs)[: len(found)]]
    floats = [y for y in wanted if y.dtype.kind == "f"]
    scale = max((float(abs(y[np.isfinite(y)]).max(initial=0)) for y in floats), default=0)
    return all(
        np.allclose(x, y, 0, _TOLERANCE * scale, equal_nan=True)
        if y.dtype.kind == "f"
        else (x == y).all()
        for x, y in zip(found, wanted, strict=True)
    )


def compare(path: Path, exported: Exportable, suspects: Iterable[tuple[Sizes, Origin]]) -> None:
    """Refuses a model that gives other results than the function, and warns if it cannot tell."""
    session, rng, unverified = None, np.random.default_rng(0), {}
    for sizes, origin in suspects:
        trace = exported.trace(sizes)
        graph, inputs = trace.graph, exported.describe(sizes)
        if any(node.op.name in ("While", "WhileGrad") for node in nodes_in(graph)):
            unverified[inputs] = "a while_loop may never end on made-up values"
            continue
        try:
            session = session or _session(path)
            arrays = [
                _example(x, rng) for x in specs_of(graph, graph.inputs[: len(exported.names)])
            ]
            found = session.run(None, dict(zip(exported.names, arrays, strict=True)))
            agree = _agree(found[: len(trace.names)] or found, graph, [*arrays, *trace.reads])
        except Exception as error:  # onnxruntime's errors share no base class.
            unverified[inputs] = f"{type(error).__name__}: {error}"
            continue
        if not agree:
            raise origin.refusal(
                f"for {inputs} the function computes something else than at larger sizes. Use no "
                "Python that depends on a dynamic axis, or give that axis a fixed size"
            )
    if unverified:
        warnings.warn(
            f"The function's trace for {' and for '.join(unverified)} is unlike those of larger "
            f"sizes, and the model could not be checked there: {[*unverified.values()][-1]}.",
            pg.errors.PlugradWarning,
            stacklevel=3,
        )


def _session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
