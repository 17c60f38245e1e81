"""A graph as text."""

from collections.abc import Callable, Iterator, Sequence

from plugrad._graph import state
from plugrad._graph.draft import Draft
from plugrad._graph.executable import executable
from plugrad._graph.graph import FUSED, Graph, Placed, graphs_in
from plugrad_core.frontend import conversion

_HIDDEN = ("devices", "rule")


def as_it_runs(
    graph: Graph, carries: int, labels: Sequence[str] = (), targets: Sequence[str] = ()
) -> list[str]:
    """The fused ops. `labels` name the last inputs, and the last outputs go to `targets`."""
    runs = executable(graph, carries)
    kernels = [node for node in runs.draft.nodes if not state.is_access(node)]
    ops = sum(len(node.attrs["members"]) if node.op is FUSED else 1 for node in kernels)
    return [
        f"{ops} op{'s' * (ops != 1)} in {len(kernels)} kernel{'s' * (len(kernels) != 1)}",
        *_Listing(runs.draft, True).whole(runs.inputs, runs.outputs, labels, targets),
    ]


def _as_traced(graph: Graph, carries: int = 0) -> list[str]:
    return [*_Listing(Draft.of(graph), False).whole(graph.inputs, graph.outputs, (), ())]


class _Listing:
    def __init__(self, draft: Draft, fused: bool) -> None:
        self.draft = draft
        self.inner: Callable[[Graph, int], list[str]] = as_it_runs if fused else _as_traced

    def whole(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        labels: Sequence[str],
        targets: Sequence[str],
    ) -> Iterator[str]:
        arguments, results = len(inputs) - len(labels), len(outputs) - len(targets)
        yield f"arguments {self.typed(inputs[:arguments]) or 'none'}"
        for value, label in zip(inputs[arguments:], labels, strict=True):
            yield f"{self.typed([value])} = {label}"
        for node in self.draft.nodes:
            yield from self.lines(node)
        for value, target in zip(outputs[results:], targets, strict=True):
            yield f"assign {self.name(value)} to {target}"
        yield f"return {', '.join(map(self.name, outputs[:results])) or 'nothing'}"

    def name(self, value: int) -> str:
        constant = self.draft.constants.get(value)
        number = None if constant is None else conversion.literal_value(constant)
        if number is not None:
            return f"{number:.7g}"
        return f"%{value}" if constant is None else f"constant{value}"

    def typed(self, values: Sequence[int]) -> str:
        return ", ".join(f"%{value}: {self.draft.types[value].spec}" for value in values)

    def lines(self, node: Placed) -> Iterator[str]:
        arguments, attrs = [*map(self.name, node.inputs)], node.attrs
        made = f"{self.typed(node.outputs)} = " if node.outputs else ""
        if state.is_access(node):
            variable = repr(getattr(attrs["variable"](), "name", "?"))
            yield f"{made}read {variable}" if made else f"assign {arguments[0]} to {variable}"
        elif node.op is FUSED:
            yield f"{made}fused kernel of {len(attrs['members'])} ops from {attrs['plugin']!r}:"
            yield from (f"    {line}" for each in attrs["members"] for line in self.lines(each))
        else:
            inner = {key: graphs_in({key: value}) for key, value in attrs.items()}
            arguments += [
                f"{key}={value!r:.40}"
                for key, value in attrs.items()
                if value is not node.op.attrs[key] and not inner[key] and key not in _HIDDEN
            ]
            yield f"{made}{node.op.name}({', '.join(arguments)})"
            for key, graphs in inner.items():
                carries = len(attrs["places"]) if key == "backward" else attrs.get("carries", 0)
                for index, graph in enumerate(graphs):
                    yield f"    {key}[{index}]:" if len(graphs) > 1 else f"    {key}:"
                    yield from (f"        {line}" for line in self.inner(graph, carries))


Graph._text = lambda graph: "\n".join(_as_traced(graph))
