"""Nodes that are better computed with their neighbours in view."""

from collections.abc import Iterator, Mapping, Sequence

from onnx import NodeProto, helper

Opsets = Mapping[str, int]


def rewritten(nodes: Sequence[NodeProto], opsets: Opsets) -> Iterator[tuple[NodeProto, Opsets]]:
    """Each node, or what takes its place, with the opsets that it is in.

    Log(ReduceSum(Exp(x))) becomes ReduceLogSumExp(x), which keeps the digits of a small result. A
    Softmax that a Where chooses from is marked, since the gradient must then avoid its NaNs too.
    """
    standard = [node for node in nodes if not node.domain and node.input and node.output]
    makers = {(node.op_type, node.output[0]): node for node in standard}
    chosen = {name for node in standard if node.op_type == "Where" for name in node.input}
    chosen |= {x.input[0] for x in standard if x.op_type == "Cast" and x.output[0] in chosen}
    for node in nodes:
        op_type = "" if node.domain or not node.input else node.op_type
        total = makers.get(("ReduceSum", node.input[0])) if op_type == "Log" else None
        new = NodeProto(name=node.name, op_type=op_type, output=node.output)
        if total and (powers := makers.get(("Exp", total.input[0]))):
            new.op_type = "ReduceLogSumExp"
            new.input.extend([powers.input[0], *total.input[1:]])
            new.attribute.extend(total.attribute)
            yield new, {"": 18}  # From then on it takes its axes as an input too.
        elif op_type == "Softmax" and not chosen.isdisjoint(node.output):
            new.input.extend(node.input)
            new.attribute.extend([*node.attribute, helper.make_attribute("is_guarded", 1)])
            yield new, opsets
        else:
            yield node, opsets
