"""What the ops that hold graphs compute: on buffers, or unrolled into ops that a tape can see."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from plugrad._autodiff.structural import structural_op
from plugrad._graph.evaluation import evaluate
from plugrad._graph.executable import executable
from plugrad._graph.graph import Graph
from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.host import placement
from plugrad_core.types import transfers
from plugrad_core.types.values import TensorType, tensor_type
from plugrad_ops.graphs import meanings

Values = Sequence[Any]


def zeros(type_: TensorType) -> Any:
    with scope.Changed(device=type_.device):
        return dispatch.filled(0, type_)


def stacked_type(row: TensorType, length: int) -> TensorType:
    return tensor_type((length, *row.spec.shape), row.dtype, row.device)


class _OnTensors:
    def runner(self, graph: Graph) -> Callable[..., Values]:
        return lambda *inputs: evaluate(graph, inputs)

    def start(self, body: Graph, carried: Values) -> tuple[Callable[..., Values], Values]:
        """A loop's runner, and the first carries to give it."""
        return self.runner(body), [*carried]

    def item(self, value: Any, type_: TensorType) -> Any:
        return value._read(False).item()

    def rows(self, value: Any, row: TensorType, length: int) -> Values:
        return structural_op("Unpack", [value])  # type: ignore[no-any-return]

    def stacked(self, rows: Values, row: TensorType) -> Any:
        return structural_op("Pack", rows) if rows else zeros(stacked_type(row, 0))


class _OnBuffers(_OnTensors):
    def runner(self, graph: Graph) -> Callable[..., Values]:
        return executable(graph)

    def start(self, body: Graph, carried: Values) -> tuple[Callable[..., Values], Values]:
        run = executable(body, len(carried))
        return run, [x.copy() if i in run.overwrites else x for i, x in enumerate(carried)]

    def item(self, value: Any, type_: TensorType) -> Any:
        return transfers.download(type_.device, value).item()

    def rows(self, value: Any, row: TensorType, length: int) -> Values:
        whole = wrap(value, stacked_type(row, length))
        with scope.unseen(device=row.device):
            if row.device is placement.host():
                return [each._buffer for each in super().rows(whole, row, length)]
            # A device would prepare its kernels anew for each slice, since each starts elsewhere.
            indices = map(conversion.convert, range(length))
            return [dispatch.apply("Gather", (whole, index), {})._buffer for index in indices]

    def stacked(self, rows: Values, row: TensorType) -> Any:
        with scope.unseen():
            return super().stacked([wrap(each, row) for each in rows], row)._buffer


def _call(on: _OnTensors, *values: Any, graph: Graph) -> Values:
    return on.runner(graph)(*values)


def _cond(on: _OnTensors, index: Any, *values: Any, branches: Sequence[Graph]) -> Values:
    chosen = on.item(index, branches[0]._types[0])
    return on.runner(branches[chosen if 0 <= chosen < len(branches) else -1])(index, *values)


def _while(on: _OnTensors, *values: Any, body: Graph, carries: int) -> Values:
    (run, carried), rest = on.start(body, values[:carries]), values[carries:]
    while on.item(carried[0], body._types[0]):
        carried = run(*carried, *rest)
    return carried


def _scan(
    on: _OnTensors,
    *values: Any,
    body: Graph,
    carries: int,
    scanned: int,
    length: int,
    reverse: bool,
) -> Values:
    run, carried = on.start(body, values[:carries])
    end, step = carries + scanned, -1 if reverse else 1
    columns = [on.rows(values[i], body._types[i], length) for i in range(carries, end)]
    rest, results = values[end:], list[Values]()
    for index in range(length)[::step]:
        outputs = run(*carried, *[column[index] for column in columns], *rest)
        carried = outputs[:carries]
        results.append(outputs[carries:])
    types = enumerate(body._types_of(body.outputs[carries:]))
    return [*carried, *(on.stacked([row[i] for row in results[::step]], t) for i, t in types)]


def _while_grad(
    on: _OnTensors,
    *values: Any,
    body: Graph,
    carries: int,
    forward: Graph,
    backward: Graph,
    places: Sequence[int],
) -> Values:
    count, saved = len(body.inputs), list[Values]()
    run, carried = on.start(forward, values[:carries])
    while on.item(carried[0], body._types[0]):
        outputs = run(*carried, *values[carries:count])
        carried = outputs[:carries]
        saved.append(outputs[carries:])
    run, carried = on.start(backward, values[count:])
    while saved:
        carried = run(*carried, *saved.pop(), *values[carries:count])
    return carried


_OPS: dict[str, Callable[..., Values]] = {
    "Call": _call,
    "Cond": _cond,
    "While": _while,
    "Scan": _scan,
    "WhileGrad": _while_grad,
}


def _prepared(name: str, on: _OnTensors, devices: Any, **attrs: Any) -> Callable[..., Values]:
    return partial(_OPS[name], on, **attrs)


def unrolled(name: str, attrs: Mapping[str, Any], inputs: Sequence[Tensor]) -> Values:
    """The op as the ops inside it. That reads its conditions."""
    return _prepared(name, _OnTensors(), **attrs)(*inputs)


meanings.update({(name, "kernel"): partial(_prepared, name, _OnBuffers()) for name in _OPS})
