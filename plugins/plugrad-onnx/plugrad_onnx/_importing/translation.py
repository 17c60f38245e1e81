"""Turns graphs into programs: finds each node's importer, and tells weights from constants."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

import plugrad as pg
from plugrad_onnx._importing import protos
from plugrad_onnx._importing.patterns import Opsets, rewritten
from plugrad_onnx._importing.program import Program, Step
from plugrad_onnx._importing.table import NEWEST, OLDEST, RULES, Rule, require
from plugrad_onnx._registry import IMPORTERS, qualified


class _Unknown(Exception):
    """A node that cannot be run. The message names its op."""


class _Node(NamedTuple):
    """A step, with the names that it uses, its bodies' too, and those that have roles."""

    op: str
    step: Step
    uses: frozenset[str]
    static: frozenset[str]
    frozen: frozenset[str]


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _schema(op_type: str, domain: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


def _is_current(schema: defs.OpSchema) -> bool:
    """Whether this version of an op is in force in some opset that the importers know."""
    if (schema.name, schema.since_version) in (("Scan", 9), ("Scatter", 9)):
        return True  # Opset 11 only allowed negative axes.
    at_oldest = _schema(schema.name, schema.domain, OLDEST)
    return (at_oldest.since_version if at_oldest else 0) <= schema.since_version <= NEWEST


def _attributes(node: NodeProto, schema: defs.OpSchema | None) -> dict[str, AttributeProto]:
    """The node's, over the schema's defaults."""
    declared = schema.attributes.items() if schema else ()
    defaults = {name: each.default_value for name, each in declared if each.default_value.type}
    return defaults | {each.name: each for each in node.attribute}


def _substitute(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    """Replaces the references to a function's attributes, in place."""
    for node in nodes:
        for each in list(node.attribute):
            name, reference = each.name, each.ref_attr_name
            if not reference:
                _substitute(each.g.node, given)
            elif reference in given:
                each.CopyFrom(given[reference])
                each.name = name
            else:
                node.attribute.remove(each)


@dataclass
class Translator:
    """Translates the graphs of one model.

    Attributes:
        trainable: Says by name which float initializers are weights. None goes by their roles.
        unties: An `Identity` of an initializer is an initializer of its own. That is how PyTorch
            writes parameters that happen to be equal, as those of new normalizations are.
        unknown: The ops that have no importer, so far.
    """

    functions: Sequence[FunctionProto] = ()
    trainable: Callable[[str], bool] | None = None
    unties: bool = False
    weights: dict[str, pg.Variable] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)
    _calls: list[FunctionProto] = field(default_factory=list)

    def checked(self, program: Program) -> Program:
        if self.unknown:
            raise pg.errors.UnimplementedError(
                f"The model has ops with no importer: {', '.join(sorted(self.unknown))}. "
                "plugrad_onnx.importer registers one."
            )
        return program

    def graph(self, graph: GraphProto, opsets: Opsets, outer: Mapping[str, bool]) -> Program:
        """`outer` has the names in scope, and whether each depends on shapes and constants alone.

        For a function's body it has the inputs too.
        """
        inputs = tuple(each.name for each in graph.input)
        outputs = tuple(each.name for each in graph.output)
        initializers, constants, nodes = dict(protos.initializers(graph)), {}, []
        known = {**outer, **dict.fromkeys(inputs, False), **dict.fromkeys(initializers, True)}
        own, passed_on = {*inputs, *initializers}, {name: i for i, name in enumerate(inputs)}
        for proto, versions in rewritten(graph.node, opsets):
            name, is_known = qualified(proto.op_type, proto.domain), True
            if missing := [each for each in proto.input if each and each not in known]:
                require(False, f"The node {_label(proto)} uses {missing[0]!r} before it is made.")
            if name == "Constant" and len(proto.attribute) == len(proto.output) == 1:
                constants[proto.output[0]] = proto.attribute[0]
            elif self.unties and name == "Identity" and {*proto.input} & initializers.keys():
                initializers[proto.output[0]] = initializers[proto.input[0]]
            else:
                try:
                    nodes.append(node := self._node(proto, versions, known))
                    is_known = name in ("Shape", "Size") or all(known[x] for x in node.uses)
                except _Unknown as error:
                    self.unknown.add(str(error))
            if name == "Identity" and proto.input and proto.input[0] in passed_on:
                passed_on |= dict.fromkeys(proto.output, passed_on[proto.input[0]])
            known |= dict.fromkeys(proto.output, is_known)
            own.update(proto.output)
        for name in filter(None, outputs):
            require(name in known, f"No node makes the output {name!r}.")
        steps, used, static, frozen = _scheduled(nodes, outputs, known)
        stored = {}
        if not self.unknown:
            for name in used & constants.keys():
                stored[name] = _constant(protos.constant_of(constants[name]), name in static)
            for name in filter(used.__contains__, initializers):
                array = protos.array_of(initializers[name])
                stored[name] = self._initializer(name, array, name in static, name in frozen)
        return Program(
            inputs,
            outputs,
            tuple(onnx.TypeProto.FromString(y.type.SerializeToString()) for y in graph.output),
            tuple(steps),
            stored,
            captures=frozenset(used - own),
            static=frozenset(static - own),
            frozen=frozenset(frozen - own),
            known=frozenset(filter(known.get, outputs)),
            passed_on={name: passed_on[name] for name in outputs if name in passed_on},
        )

    def _initializer(self, name: str, array: Any, is_static: bool, is_frozen: bool) -> Any:
        dtype = pg.as_dtype(array.dtype)
        if is_static or not (dtype.is_floating and dtype.is_differentiable):
            return _constant(array, is_static)
        if not (self.trainable(name) if self.trainable else array.ndim and not is_frozen):
            return _constant(array, False)
        while name in self.weights:  # Two bodies may use one name.
            name += "_"
        self.weights[name] = pg.Variable(array, name=name)
        return self.weights[name]

    def _node(self, node: NodeProto, opsets: Opsets, known: Mapping[str, bool]) -> _Node:
        name, domain = qualified(node.op_type, node.domain), _domain(node.domain)
        count = len(self.weights)
        bodies = {
            each.name: self.graph(each.g, opsets, known)
            for each in node.attribute
            if each.type == AttributeProto.GRAPH
        }
        opset = opsets.get(domain, 0)
        schema = _schema(node.op_type, domain, opset)
        inputs, outputs = tuple(node.input), [*node.output]
        while outputs and not outputs[-1]:
            outputs.pop()
        custom = IMPORTERS.find(name)
        rule = (
            Rule(custom) if custom else RULES.get(name) if schema and _is_current(schema) else None
        )
        if rule:
            attrs = _arguments(node, schema, rule, bodies, opset=opset, output_count=len(outputs))
            function, places = rule.function, rule.places(rule.static) & {*range(len(inputs))}
            static = {x for i, x in enumerate(inputs) if i in rule.places(rule.static + rule.read)}
            frozen = {x for i, x in enumerate(inputs) if i in rule.places(rule.frozen)}
        else:
            while len(self.weights) > count:  # The expansion translates the graphs again.
                self.weights.popitem()
            function = self._expansion(node, schema, opsets, known)
            attrs, places, static, frozen = {}, frozenset(), set(), set()
            if isinstance(function, Program):
                pairs = [*zip(function.inputs, inputs, strict=False)]
                static = {actual for formal, actual in pairs if formal in function.static}
                frozen = {actual for formal, actual in pairs if formal in function.frozen}
            if any(body.captures for body in bodies.values()):
                raise _Unknown(f"{name} with a graph that uses outer values")
            bodies = {}
        step = Step(_label(node), function, inputs, tuple(outputs), attrs, bodies, places)
        return _Node(
            name,
            step,
            frozenset(inputs).union(*(body.captures for body in bodies.values())) - {""},
            frozenset(static).union(*(body.static for body in bodies.values())) - {""},
            frozenset(frozen).union(*(body.frozen for body in bodies.values())),
        )

    def _expansion(
        self,
        node: NodeProto,
        schema: defs.OpSchema | None,
        opsets: Opsets,
        known: Mapping[str, bool],
    ) -> Callable[..., Any]:
        """The op's function body: the model's own, or the standard's."""
        name = qualified(node.op_type, node.domain)
        flags = [known.get(each, True) for each in node.input]
        for each in self.functions:
            if (qualified(each.name, each.domain), each.overload) == (name, node.overload):
                require(
                    not any(each is call for call in self._calls),
                    f"The function {name} calls itself.",
                )
                self._calls.append(each)
                program = self._function(each, node, None, opsets, flags)
                self._calls.pop()
                return program
        if schema is None:
            raise _Unknown(name)
        opset = opsets[schema.domain]
        if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
            data = schema.get_function_with_opset_version(_nearest(versions, opset))  # type: ignore[attr-defined]
            return self._function(FunctionProto.FromString(data), node, schema, opsets, flags)
        if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
            return _by_types(node, schema, _nearest(versions, opset), opsets, flags)
        raise _Unknown(f"{name} of opset {opset}" if name in RULES else name)

    def _function(
        self,
        function: FunctionProto,
        node: NodeProto,
        schema: defs.OpSchema | None,
        opsets: Opsets,
        known: Sequence[bool],
    ) -> Program:
        require(
            len(known) <= len(function.input),
            f"{function.name} takes {len(function.input)} inputs, not {len(known)}.",
        )
        # A body need not make the outputs that its node leaves out.
        pairs = zip(function.output, node.output, strict=False)
        outputs = [onnx.ValueInfoProto(name=formal if actual else "") for formal, actual in pairs]
        graph = helper.make_graph(function.node, function.name, [], outputs)
        defaults = {each.name: each for each in function.attribute_proto}
        _substitute(graph.node, defaults | _attributes(node, schema))
        scope = dict.fromkeys(function.input, True) | dict(zip(function.input, known, strict=False))
        opsets = {**opsets, **opsets_of(function)}
        if schema:  # The standard's older bodies serve the later opsets too.
            opsets[""] = max(opsets.get("", 0), OLDEST)
        program = self.graph(graph, opsets, scope)
        return replace(program, inputs=tuple(function.input))


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _by_types(
    node: NodeProto, schema: defs.OpSchema, version: int, opsets: Opsets, known: Sequence[bool]
) -> Callable[..., Any]:
    """Runs a standard op whose body depends on the types of its inputs."""
    call = node.SerializeToString()  # A node would keep its whole model alive.

    @lru_cache(maxsize=64)
    def program(*types: bytes) -> Program:
        data = schema.get_context_dependent_function_with_opset_version(version, call, [*types])  # type: ignore[attr-defined]
        function = FunctionProto.FromString(data)
        require(function.node, f"{schema.name} is not defined for these inputs and attributes.")
        translator, node = Translator(trainable=lambda name: False), NodeProto.FromString(call)
        with pg.device("cpu"):  # Its constants serve every later call.
            return translator.checked(translator._function(function, node, schema, opsets, known))

    return lambda *inputs: program(*(protos.type_of(x).SerializeToString() for x in inputs))(
        *inputs
    )


def _label(node: NodeProto) -> str:
    return f"{node.name or ', '.join(node.output)!r} ({node.op_type})"


def _constant(array: Any, on_host: bool) -> pg.Tensor:
    if not on_host:
        return pg.constant(array)
    with pg.device("cpu"):
        return pg.constant(array)


def _arguments(
    node: NodeProto,
    schema: defs.OpSchema | None,
    rule: Rule,
    bodies: Mapping[str, Program],
    **context: int,
) -> dict[str, Any]:
    """The importer's keyword arguments, apart from the bodies."""
    name, parameters = qualified(node.op_type, node.domain), rule.signature.parameters
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    defaults = {key: protos.value_of(a) for key, a in _attributes(NodeProto(), schema).items()}
    given = {a.name: protos.value_of(a) for a in node.attribute if a.name not in bodies}
    attrs = {key: value for key, value in context.items() if key in parameters}
    for key, value in (defaults | given).items():
        if takes_all or key in parameters:
            attrs[key] = value
        elif key not in defaults or value != defaults[key]:
            raise _Unknown(f"{name} with the attribute {key}")
    try:
        if schema and len(node.input) > schema.max_input:
            raise TypeError("too many inputs")
        rule.signature.bind(*node.input, **attrs, **bodies)
    except TypeError as error:
        require(False, f"The node {_label(node)} does not fit its op: {error}.")
    for formal, actual in zip(schema.inputs if schema else (), node.input, strict=False):
        is_optional = formal.option != defs.OpSchema.FormalParameterOption.Single
        require(actual or is_optional, f"The node {_label(node)} lacks its input {formal.name}.")
    return attrs


def _scheduled(
    nodes: Sequence[_Node], outputs: Sequence[str], known: Mapping[str, bool]
) -> tuple[list[Step], Set[str], Set[str], Set[str]]:
    """The steps that the outputs need, and the names that are used, static and frozen."""
    steps, used, static, frozen = list[Step](), {*outputs} - {""}, set[str](), set[str]()
    for node in reversed(nodes):
        made = node.step.outputs
        if used.isdisjoint(made):
            continue
        on_host = not static.isdisjoint(made)
        if on_host and node.op not in ("Shape", "Size"):
            static |= node.uses
        if node.op in ("Identity", "Cast") and not frozen.isdisjoint(made):
            frozen |= node.uses
        static |= {name for name in node.static if known[name]}
        frozen |= node.frozen
        steps.append(replace(node.step, on_host=on_host, last_uses=tuple(node.uses - used)))
        used |= node.uses
    return steps[::-1], used, static, frozen
