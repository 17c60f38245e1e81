"""Makes a graph ready to run, and hands its runs of nodes to the plugins that compile."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from plugrad._graph import passes
from plugrad._graph.draft import Draft, needed_outside, taken_from_outside, users_in
from plugrad._graph.graph import FUSED, Graph, Placed, Site, map_graphs, values_of
from plugrad._graph.in_place import write_in_place
from plugrad_core.engine import execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.host import registry
from plugrad_core.host.compilers import Answer, Compilers, ask_compiler
from plugrad_core.types import locations
from plugrad_core.types.dtypes import ALL_DTYPES
from plugrad_core.types.ops import Call
from plugrad_core.types.regions import Node, Region
from plugrad_core.types.values import tensor_type


class Prepared(NamedTuple):
    """A graph in ops that have kernels, and simplified.

    Attributes:
        overwrites: The carries that it writes to. The loop must hand it copies of its own.
    """

    draft: Draft
    outputs: Sequence[int]
    plans: passes.Plans
    overwrites: list[int]


def prepared(graph: Graph, carries: int, plugins: Compilers) -> Prepared:
    """A loop's body has `carries`."""
    draft, overwrites = Draft.of(graph), []
    is_decomposed = partial(_is_decomposed, plugins) if graph._fuses else _has_no_kernel
    plans, outputs = passes.Plans(draft), [*graph.outputs]
    if carries:
        outputs = passes.decompose(
            draft, outputs, lambda p: is_decomposed(p) and p.op.name != "SetRow"
        )
        outputs = passes.simplify(draft, outputs)
        carried = [*zip(graph.inputs[:carries], outputs, strict=False)]
        overwrites = write_in_place(draft, carried, outputs, plans)
    outputs = passes.decompose(draft, outputs, is_decomposed)
    outputs = passes.merge_scans(draft, passes.simplify(draft, outputs))
    passes.draw_early(draft, graph.inputs)
    used = {*taken_from_outside(draft.nodes), *outputs}
    draft.constants = {value: x for value, x in draft.constants.items() if value in used}
    return Prepared(draft, outputs, plans, overwrites)


def _has_no_kernel(plan: Plan) -> bool:
    return execution.routes_of(plan)[0].kernel is None


def _is_decomposed(plugins: Compilers, plan: Plan) -> bool:
    """A compiler that says which ops to keep gets the others as formulas, even past a kernel."""
    compiler = plugins.of(plan.device)[0]
    if compiler is None or compiler.keep is None or not _is_pure_and_here(plan):
        return _has_no_kernel(plan)
    if _takes(plugins, plan):
        return False
    # A kept op that it declines is left to its kernel, and a device may have draws of its own.
    is_left = compiler.kernel(plan.op) is not None or "random" in plan.op.traits
    return not is_left or execution.routes_of(plan)[0].kernel in (None, compiler.kernel(plan.op))


def _is_pure_and_here(plan: Plan) -> bool:
    is_here = all(each.device is plan.device for each in (*plan.inputs, *plan.outputs))
    return is_here and not (plan.op.stateful or plan.op.data_dependent)


def _takes(plugins: Compilers, plan: Plan) -> bool:
    """Whether the compiler of its device takes a call of an op that holds no graphs."""
    compiler, plugin = plugins.of(plan.device)
    if compiler is None:
        return False
    if compiler.keep is not None:  # Like a kernel, it does not serve an op that is redefined.
        serving = (info.name for info in registry.current().may_serve(plan.op.name))
        may = _is_pure_and_here(plan) and plugin in serving
    else:
        may = passes.is_built_in(plan) and (
            compiler.replaces_kernels
            or execution.routes_of(plan)[0].kernel is compiler.kernel(plan.op)
        )
    try:
        return may and compiler.takes(plan.call(plan.device))
    except Exception as error:
        error.add_note(f"Raised as plugin {plugin!r} was asked whether it takes {plan.op.name}.")
        raise


def region_of(call: Call) -> Region:
    """The region of one call of an op that holds no graphs."""
    draft = Draft(types=[tensor_type(*spec, call.device) for spec in call.inputs])
    inputs, site = range(len(call.inputs)), Site(call.device, locations.here())
    types = [tensor_type(*spec, call.device) for spec in call.outputs]
    return _region({}, draft.graph(inputs, draft.add(call.op, inputs, types, call.attrs, site)))


def _region(bodies: Mapping[int, Graph], graph: Graph, lowers: bool = False) -> Region:
    """`bodies` has what stands for each graph among its nodes' attributes, by id."""
    if lowers and any(node.op.decomposition for node in graph.nodes):
        draft = Draft.of(graph)
        with scope.unseen():
            outputs = passes.decompose(draft, graph.outputs, lambda plan: True)
            graph = draft.graph(graph.inputs, passes.simplify(draft, outputs))

    def inner(body: Graph) -> Any:
        return _region(bodies, bodies[id(body)], lowers)

    def lower(_: Region) -> Region:
        return _region(bodies, graph, True)

    nodes = [Node(*n[:3], map_graphs(n.attrs, inner) if n.graphs else n.attrs) for n in graph.nodes]
    constants = {value: values_of(each).copy() for value, each in graph._constants.items()}
    return Region((*nodes,), graph.inputs, graph.outputs, {**graph.specs}, constants, lower)


def fuse(graph: Prepared, plugins: Compilers) -> None:
    """Replaces each run for which a plugin gives a kernel."""
    fuser, plans = _Fuser(graph, plugins), graph.plans

    def offered(node: Placed) -> Hashable:
        if node.has_effect or node.op is FUSED:
            return False
        plan = plans.of(node)
        # `plugrad_compile` has no way to claim dtypes, so it meets only those that it always has.
        is_known = all(type_.dtype in ALL_DTYPES for type_ in (*plan.inputs, *plan.outputs))
        return is_known and passes.is_compilable(plan) and node.site.device

    def stretch(node: Placed) -> Hashable:
        is_elementwise = node.op.family == "elementwise" or node.has("broadcast")
        device = is_elementwise and offered(node)
        return device and (device, graph.draft.types[node.outputs[0]].spec.shape)

    if fuser.plugins.take_regions:
        fuser.replace(offered, fuser.ask_all, fewest=1)
        fuser.replace(stretch, fuser.ask_all)
    # Within one kernel, what is repeated to save memory could be computed with its original.
    fuser.replace(lambda n: fuser.is_taken(n) and (n.site.device, n.site.repeat), fuser.ask_device)


class _Fuser:
    def __init__(self, graph: Prepared, plugins: Compilers) -> None:
        self._graph, self.plugins = graph, plugins
        self._bodies: dict[int, Graph] = {}
        self._offered: set[tuple[Placed, ...]] = set()

    def is_taken(self, node: Placed, graph: Prepared | None = None) -> bool:
        """Whether the compiler of its device takes it, with all that is inside it."""
        device, graph = node.site.device, graph or self._graph
        if node.has_effect or node.op is FUSED or not (compiler := self.plugins.of(device)[0]):
            return False
        plan = graph.plans.of(node)
        if not node.graphs:
            return _takes(self.plugins, plan)
        is_here = all(each.device is device for each in (*plan.inputs, *plan.outputs))
        if self.plugins.take_regions or not (is_here and compiler.takes(plan.call(device))):
            return False
        for body in node.graphs:
            inner = prepared(body, node.attrs.get("carries", 0), self.plugins)
            if not all(
                n.site.device is device and self.is_taken(n, inner) for n in inner.draft.nodes
            ):
                return False
            self._bodies[id(body)] = inner.draft.graph(body.inputs, inner.outputs)
        return True

    def ask_all(self, run: Sequence[Placed], part: Graph) -> Answer:
        def own() -> Answer:
            return self.ask_device(run, part) if all(map(self.is_taken, run)) else (None, "")

        if tuple(run) in self._offered:
            return None, ""
        self._offered.add(tuple(run))
        return self.plugins.compile(_region(self._bodies, part), run[0].site.device, own)

    def ask_device(self, run: Sequence[Placed], part: Graph) -> Answer:
        compiler, plugin = self.plugins.of(run[0].site.device)
        assert compiler is not None
        if len(run) == 1 and not run[0].graphs:
            return None, plugin
        return ask_compiler(compiler, plugin, _region(self._bodies, part)), plugin

    def replace(
        self,
        kind: Callable[[Placed], Hashable],
        ask: Callable[[Sequence[Placed], Graph], Answer],
        fewest: int = 2,
    ) -> None:
        """A run is consecutive nodes of one `kind`, other than False."""
        draft = self._graph.draft
        users = users_in(draft.nodes, self._graph.outputs)

        def replaced(run: list[Placed]) -> Iterator[Placed]:
            taken, outputs = taken_from_outside(run), needed_outside(run, users)
            inputs = [v for v in taken if v not in draft.constants or draft.types[v].shape]
            part = Draft(False, draft.types, draft.constants, run).graph(inputs, outputs)
            kernel, plugin = ask(run, part)
            attrs = {"kernel": kernel, "plugin": plugin, "members": run, "part": part}
            yield from (
                [Placed(FUSED, (*inputs,), (*outputs,), attrs).at(run[-1].site)] if kernel else run
            )

        runs = [(key, [*run]) for key, run in groupby(draft.nodes, kind)]
        draft.nodes = [
            node
            for key, run in runs
            for node in (replaced(run) if key and (len(run) >= fewest or run[0].graphs) else run)
        ]
